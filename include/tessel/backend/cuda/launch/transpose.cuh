// A tiled transpose. A block reads a 64 x 64 tile along the source's contiguous axis into shared
// memory, and writes it out along the target's, so both reads and writes are coalesced. The tile
// size has not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/core/layout.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int transpose_tile = 64;
inline constexpr int transpose_warps = 8;

struct transpose_layout {
    index_t batches, rows, columns; // of the target
    index_t to_batch_stride, to_row_stride;
    index_t from_batch_stride, from_column_stride;
};

/// Calls `body(line, position, element)` for this thread's part of a tile whose lines are
/// contiguous and start `stride` apart.
template <class Word, class Body>
__device__ void each_in_tile(Word* tile, index_t stride, int lines, int length, const Body& body) {
    Word* line_start = tile + threadIdx.y * stride + threadIdx.x;
#pragma unroll
    for (int i = 0; i < transpose_tile; i += transpose_warps) {
#pragma unroll
        for (int j = 0; j < transpose_tile; j += warp_size) {
            const int line = i + threadIdx.y;
            const int position = j + threadIdx.x;
            if (line < lines && position < length) body(line, position, line_start[j]);
        }
        line_start += transpose_warps * stride;
    }
}

template <class Word>
__global__ void __launch_bounds__(warp_size* transpose_warps)
    transpose_kernel(Word* __restrict__ to, const Word* __restrict__ from, transpose_layout l) {
    // To avoid bank conflicts, each cell is at least as wide as a bank, and each row has one cell
    // of padding so that a column falls in different banks.
    using cell = std::conditional_t<sizeof(Word) < 4, unsigned, Word>;
    __shared__ cell tile[transpose_tile][transpose_tile + 1];
    const auto within_tile = [](index_t left) {
        return left < transpose_tile ? static_cast<int>(left) : transpose_tile;
    };
    const index_t column = index_t{blockIdx.x} * transpose_tile;
    const int columns = within_tile(l.columns - column);
    for (index_t batch = blockIdx.z; batch < l.batches; batch += gridDim.z) {
        for (index_t row = blockIdx.y * transpose_tile; row < l.rows;
             row += gridDim.y * transpose_tile) {
            const int rows = within_tile(l.rows - row);
            each_in_tile(from + batch * l.from_batch_stride + column * l.from_column_stride + row,
                         l.from_column_stride, columns, rows,
                         [&](int j, int i, const Word& element) { tile[j][i] = element; });
            __syncthreads();
            each_in_tile(to + batch * l.to_batch_stride + row * l.to_row_stride + column,
                         l.to_row_stride, rows, columns, [&](int i, int j, Word& element) {
                             element = static_cast<Word>(tile[j][i]);
                         });
            __syncthreads();
        }
    }
}

/// For views of rank 2 or 3 that `arrange_as_transpose` has accepted.
template <class Word>
void copy_transposed(queue& q, const any_view& to, const any_view& from) {
    const axis_layout rows = to.axes[to.rank - 2];
    const transpose_layout l{to.rank == 3 ? to.axes[0].extent : 1,
                             rows.extent,
                             to.inner().extent,
                             to.axes[0].stride,
                             rows.stride,
                             from.axes[0].stride,
                             from.inner().stride};
    const auto capped = [](index_t blocks) {
        return static_cast<unsigned>(std::min<index_t>(blocks, 65535));
    };
    const dim3 grid(static_cast<unsigned>(ceil_div(l.columns, transpose_tile)),
                    capped(ceil_div(l.rows, transpose_tile)), capped(l.batches));
    launch_kernel(q, transpose_kernel<Word>, grid, {warp_size, transpose_warps}, 0,
                  reinterpret_cast<Word*>(to.data), reinterpret_cast<const Word*>(from.data), l);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
