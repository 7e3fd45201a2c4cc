// Sums down the columns of a matrix, as the gradients of biases and norms need. A block takes 32
// columns of one chunk of rows. Each warp reads those columns side by side, so loads are coalesced,
// and sums every 16th row. The warps' sums are then added in shared memory, in a fixed order.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/column_sums.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int column_warps = 16;
/// A thread reads this many rows before it uses any, to keep enough bytes in flight.
inline constexpr int column_batch = 8;

template <class Sums, class Term, class Store>
__global__ void __launch_bounds__(warp_size* column_warps)
    column_sums_kernel(index_t chunks, index_t rows, index_t columns, Term term, Store store) {
    __shared__ typename Sums::value_type of_warp[Sums::count][column_warps][warp_size];
    const index_t j = index_t{blockIdx.x} * warp_size + threadIdx.x;
    for (index_t chunk = blockIdx.y; chunk < chunks; chunk += gridDim.y) {
        const index_t begin = chunk * column_chunk_rows;
        const index_t end = rows - begin < column_chunk_rows ? rows : begin + column_chunk_rows;
        Sums sums{};
        const auto add = [&](const Sums& terms) {
            for (int k = 0; k < Sums::count; ++k) sums.of[k] += terms.of[k];
        };
        index_t i = j < columns ? begin + threadIdx.y : end;
        for (; i + (column_batch - 1) * column_warps < end; i += column_batch * column_warps) {
            decltype(term.read(i, j)) inputs[column_batch];
#pragma unroll
            for (int b = 0; b < column_batch; ++b) inputs[b] = term.read(i + b * column_warps, j);
#pragma unroll
            for (int b = 0; b < column_batch; ++b) add(term(i + b * column_warps, j, inputs[b]));
        }
#pragma unroll 1
        for (; i < end; i += column_warps) add(term(i, j, term.read(i, j)));
        for (int k = 0; k < Sums::count; ++k) of_warp[k][threadIdx.y][threadIdx.x] = sums.of[k];
        __syncthreads();
        if (threadIdx.y == 0 && j < columns) {
            for (int warp = 1; warp < column_warps; ++warp) {
                for (int k = 0; k < Sums::count; ++k) sums.of[k] += of_warp[k][warp][threadIdx.x];
            }
            store(chunk, j, sums);
        }
        __syncthreads();
    }
}

/// Calls `store(chunk, j, sums)` with the sums of the terms over each chunk of rows.
template <class Sums, class Term, class Store>
void sum_column_chunks(queue& q, index_t chunks, index_t rows, index_t columns, const Term& term,
                       const Store& store) {
    const dim3 grid(static_cast<unsigned>(ceil_div(columns, warp_size)),
                    static_cast<unsigned>(std::min<index_t>(chunks, 65535)));
    launch_kernel(q, column_sums_kernel<Sums, Term, Store>, grid, {warp_size, column_warps}, 0,
                  chunks, rows, columns, term, store);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
