// A transpose through shared memory, so that both the reads and the writes are coalesced.
#pragma once

#include <tessel/backend/cuda/launch.cuh>
#include <tessel/core/region.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int transpose_tile = 32;
inline constexpr int transpose_warps = 4;

struct transpose_layout {
    index_t batches, rows, columns; // of the target
    index_t to_batch_stride, to_row_stride;
    index_t from_batch_stride, from_column_stride;
};

template <class Word>
__global__ void __launch_bounds__(transpose_tile* transpose_warps)
    transpose_kernel(Word* __restrict__ to, const Word* __restrict__ from, transpose_layout l) {
    // A cell is at least a bank wide, and the spare column spreads a column over all the banks.
    using cell = std::conditional_t<sizeof(Word) < 4, unsigned, Word>;
    __shared__ cell tile[transpose_tile][transpose_tile + 1];
    const index_t across = ceil_div(l.columns, transpose_tile);
    const index_t tiles = ceil_div(l.rows, transpose_tile) * across;
    for (index_t index = blockIdx.x; index < l.batches * tiles; index += gridDim.x) {
        const index_t batch = index / tiles;
        const index_t row = index % tiles / across * transpose_tile;
        const index_t column = index % across * transpose_tile;
#pragma unroll
        for (int step = 0; step < transpose_tile; step += transpose_warps) {
            const int j = step + threadIdx.y;
            if (column + j < l.columns && row + threadIdx.x < l.rows) {
                tile[j][threadIdx.x] = from[batch * l.from_batch_stride +
                                            (column + j) * l.from_column_stride + row + threadIdx.x];
            }
        }
        __syncthreads();
#pragma unroll
        for (int step = 0; step < transpose_tile; step += transpose_warps) {
            const int i = step + threadIdx.y;
            if (row + i < l.rows && column + threadIdx.x < l.columns) {
                to[batch * l.to_batch_stride + (row + i) * l.to_row_stride + column + threadIdx.x] =
                    static_cast<Word>(tile[threadIdx.x][i]);
            }
        }
        __syncthreads();
    }
}

/// For regions of rank 2 or 3 that `arrange_as_transpose` has accepted.
template <class Word> void copy_transposed(queue& q, const region& to, const region& from) {
    const axis_layout rows = to.axes[to.rank - 2];
    const transpose_layout l{to.rank == 3 ? to.axes[0].extent : 1,
                             rows.extent,
                             to.inner().extent,
                             to.axes[0].stride,
                             rows.stride,
                             from.axes[0].stride,
                             from.inner().stride};
    const index_t tiles =
        l.batches * ceil_div(l.rows, transpose_tile) * ceil_div(l.columns, transpose_tile);
    launch_kernel(q, transpose_kernel<Word>, grid_size(q, tiles), {transpose_tile, transpose_warps},
                  0, reinterpret_cast<Word*>(to.data), reinterpret_cast<const Word*>(from.data), l);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
