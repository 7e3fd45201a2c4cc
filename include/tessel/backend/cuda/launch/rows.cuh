// Runs row kernels, such as softmax and the norms, on the GPU. A team of threads works on each row:
// part of a warp for a short row, a whole warp, or a whole block for a long one. Its members take
// interleaved columns, so loads are coalesced. They reduce with warp shuffles, and across warps
// through shared memory.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>

#include <algorithm>
#include <bit>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int row_block_threads = 256;

/// A butterfly shuffle for any type: returns `value` from the lane numbered `lane ^ distance`.
template <class T>
__device__ T shuffle_xor(unsigned members, T value, int distance) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (unsigned& word : words) word = __shfl_xor_sync(members, word, distance);
    memcpy(&value, words, sizeof value);
    return value;
}

class row_team {
public:
    __device__ row_team(index_t columns, int size)
        : columns_(columns), size_(size), member_(threadIdx.x & (size - 1)) {}

    /// A team for only the first `columns` of the row.
    __device__ row_team first(index_t columns) const {
        return {columns < columns_ ? columns : columns_, size_};
    }

    template <class Body>
    __device__ void each(const Body& body) const {
        for (index_t column = member_; column < columns_; column += size_) body(column);
    }

    template <class Body>
    __device__ void once(const Body& body) const {
        if (member_ == 0) body();
    }

    /// Combines `term(column)` over the row, in any order. `neutral` is the identity of `op`.
    template <class T, class Op, class Term>
    __device__ T reduce(T neutral, const Op& op, const Term& term) const {
        // A long row is summed in two levels, first within stretches and then across them. That
        // keeps the rounding error far smaller than one running sum would.
        constexpr int stretch = 256;
        T total = neutral;
        for (index_t column = member_; column < columns_;) {
            T recent = neutral;
            for (int i = 0; i < stretch && column < columns_; ++i, column += size_) {
                recent = op(recent, term(column));
            }
            total = op(total, recent);
        }
        const int lanes = size_ < warp_size ? size_ : warp_size;
        const unsigned members = ~0U >> (warp_size - lanes) << (threadIdx.x % warp_size & -lanes);
        for (int distance = lanes / 2; distance > 0; distance /= 2) {
            total = op(total, shuffle_xor(members, total, distance));
        }
        return size_ > warp_size ? across_warps(total, op) : total;
    }

private:
    template <class T, class Op>
    __device__ static T across_warps(T total, const Op& op) {
        constexpr int warps = row_block_threads / warp_size;
        __shared__ alignas(T) unsigned char storage[warps * sizeof(T)];
        T* const of_warp = reinterpret_cast<T*>(storage);
        if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size] = total;
        __syncthreads();
        total = of_warp[0];
        for (int warp = 1; warp < warps; ++warp) total = op(total, of_warp[warp]);
        __syncthreads();
        return total;
    }

    index_t columns_;
    int size_;
    int member_;
};

template <class F>
__global__ void __launch_bounds__(row_block_threads)
    rows_kernel(index_t rows, index_t columns, int log2_team_size, const F f) {
    const row_team team(columns, 1 << log2_team_size);
#pragma unroll 1
    for (index_t row = global_thread() >> log2_team_size; row < rows;
         row += grid_threads() >> log2_team_size) {
        f(team, row);
    }
}

/// Calls `f(team, row)` for each row.
template <class F>
void for_each_row(queue& q, index_t rows, index_t columns, const F& f) {
    const auto lanes = static_cast<unsigned>(std::clamp<index_t>(columns, 1, warp_size));
    // With few rows, a warp for each would leave most of the device idle, so blocks are used from a
    // shorter length on. These thresholds have not been measured on a GPU.
    const bool by_block = columns >= (rows <= 1024 ? row_block_threads : 4 * row_block_threads);
    const unsigned team_size = by_block ? row_block_threads : std::bit_ceil(lanes);
    launch_kernel(q, rows_kernel<F>, grid_size(q, ceil_div(rows, row_block_threads / team_size)),
                  row_block_threads, 0, rows, columns, std::countr_zero(team_size), f);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
