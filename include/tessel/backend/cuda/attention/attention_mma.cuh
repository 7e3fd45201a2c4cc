// Flash attention on Tensor Cores, in the style of FlashAttention-2.
//
// Each warp owns 16 query rows, and keeps their queries, scores and output sums in registers. The
// block stages keys and values in shared memory, 64 at a time. The scores Q K^T go through the
// online softmax and are then the left operand of the product with V, without leaving registers.
// Copies overlap the arithmetic: a tile of values loads while the scores are computed, and the next
// tile of keys loads while the values are added.
#pragma once

#include <tessel/backend/cuda/attention/attention_grid.cuh>
#include <tessel/backend/cuda/mma/shared_tile.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// The state of one warp, for heads of up to `Width` elements. Each lane holds parts of two rows
/// that are eight apart, and `side` selects between them.
template <class K, int Width>
class mma_attention {
public:
    static constexpr int tile_rows = 16 * attention_warps;
    static constexpr int tile_keys = 64;
    static constexpr int tile_bytes = shared_tile::bytes(tile_keys, Width);

    template <class Q>
    __device__ void run(const attention_grid<Q, K>& grid, const attention_task& task,
                        global_matrix<const K> keys, global_matrix<const K> values) {
        const auto size = static_cast<int>(grid.head_size);
        keys.data = grid.first_key(grid.k, task.pair);
        values.data = grid.first_key(grid.v, task.pair);
        const auto fetch = [&](const shared_tile& tile, const global_matrix<const K>& from,
                               index_t key) {
            if (key >= task.end) return;
            if (from.in_chunks && size == Width && task.end - key >= tile_keys)
                return fetch_whole(tile, from, key);
            const auto count = static_cast<int>(minimum(task.end - key, tile_keys));
            tile.fetch({threadIdx.x, attention_threads}, from, {key, count, 0, size});
        };
        fetch(key_tile_, keys, task.begin);
        clear_unfetched_columns(size);
        load_queries(grid, task);

        const index_t visible[2] = {grid.visible(task.first_row + row(0), task.keys),
                                    grid.visible(task.first_row + row(1), task.keys)};
        const index_t warp_end = first_row() < task.rows
                                     ? grid.visible(task.first_row + first_row() + 15, task.keys)
                                     : 0;
        for (index_t key = task.begin; key < task.end; key += tile_keys) {
            accumulator scores[key_steps] = {};
            cp_async_wait();
            __syncthreads();
            fetch(value_tile_, values, key);
            if (key < warp_end) score(scores);
            cp_async_wait();
            __syncthreads();
            fetch(key_tile_, keys, key + tile_keys);
            if (key >= warp_end) continue;
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const auto seen = static_cast<int>(clamp(visible[side] - key, 0, tile_keys));
                update_softmax(scores, side, grid.scale * log2_e, seen);
            }
            add_values(scores);
        }
        write(grid, task);
    }

private:
    static constexpr int key_steps = tile_keys / 16;
    static constexpr int head_steps = Width / 16;

    __device__ static unsigned lane() { return threadIdx.x % warp_size; }
    __device__ static int first_row() { return threadIdx.x / warp_size * 16; }
    __device__ static int row(int side) { return first_row() + side * 8 + lane() / 4; }

    /// The first column of this lane's pair within the `eighth`-th group of eight columns.
    __device__ static int column(int eighth) { return eighth * 8 + lane() % 4 * 2; }

    template <class Fragment>
    __device__ static auto& pair_at(Fragment* fragments, int side, int eighth) {
        return fragments[eighth / 2].pairs[eighth % 2 * 2 + side];
    }

    /// A faster `shared_tile::fetch` for a full, aligned tile, where every offset is a constant.
    __device__ static void fetch_whole(const shared_tile& tile, const global_matrix<const K>& from,
                                       index_t key) {
        const unsigned first_chunk = threadIdx.x % 4;
#pragma unroll
        for (int i = 0; i < tile_keys; i += attention_threads / 4) {
            const unsigned own_row = i + threadIdx.x / 4;
            const K* const source = from.data + (key + own_row) * from.row_stride + 8 * first_chunk;
#pragma unroll
            for (int j = 0; j < Width / 8; j += 4)
                cp_async_chunk(tile.chunk(own_row, first_chunk + j), source + 8 * j);
        }
    }

    /// Zeroes the columns between the head size and `Width`, which `fetch` never writes.
    __device__ void clear_unfetched_columns(int size) const {
        const shared_tile tile{threadIdx.x < tile_keys ? key_tile_.start : value_tile_.start,
                               tile_keys};
        static_assert(attention_threads == 2 * tile_keys);
#pragma unroll 1
        for (int chunk = round_up_to_16(size) / 8; chunk < Width / 8; ++chunk)
            shared_at<uint4>(tile.chunk(threadIdx.x % tile_keys, chunk)) = {};
    }

    template <class Q>
    __device__ void load_queries(const attention_grid<Q, K>& grid, const attention_task& task) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const Q* const query = grid.query_row(
                grid.q, task.pair, task.first_row + minimum(row(side), task.rows - 1));
            const int size = row(side) < task.rows ? static_cast<int>(grid.head_size) : 0;
            const auto element = [&](int i) { return i < size ? static_cast<float>(query[i]) : 0; };
#pragma unroll
            for (int i = 0; i < Width / 8; ++i)
                pair_at(queries_, side, i) =
                    pack_pair<K>({element(column(i)), element(column(i) + 1)}, identity{});
        }
    }

    __device__ void score(accumulator (&scores)[key_steps]) const {
#pragma unroll
        for (int j = 0; j < head_steps; ++j) {
#pragma unroll
            for (int i = 0; i < key_steps; ++i)
                multiply_add<K>(scores[i], queries_[j], ldmatrix(key_tile_.across(lane(), i, j)));
        }
    }

    /// One step of the online softmax for one of the lane's rows. The first `seen` scores become
    /// weights, the masked rest become zeros, and the running sums are rescaled to the new maximum.
    __device__ void update_softmax(accumulator (&scores)[key_steps], int side, float scale,
                                   int seen) {
#pragma unroll
        for (int i = 0; i < tile_keys / 8; ++i) {
            float2& pair = pair_at(scores, side, i);
            pair = {pair.x * scale, pair.y * scale};
        }
        if (seen < tile_keys) {
#pragma unroll
            for (int i = 0; i < tile_keys / 8; ++i) {
                if (column(i) >= seen) pair_at(scores, side, i).x = -infinity<float>;
                if (column(i) + 1 >= seen) pair_at(scores, side, i).y = -infinity<float>;
            }
        }
        float row_max = row_max_[side];
#pragma unroll
        for (int i = 0; i < tile_keys / 8; ++i)
            row_max = fmaxf(row_max, fmaxf(pair_at(scores, side, i).x, pair_at(scores, side, i).y));
        row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 1));
        row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 2));

        const float rescale = fast_exp2(row_max_[side] - row_max);
        row_max_[side] = row_max;
        row_sum_[side] *= rescale;
#pragma unroll
        for (int i = 0; i < tile_keys / 8; ++i) {
            float2& pair = pair_at(scores, side, i);
            pair = {fast_exp2(pair.x - row_max), fast_exp2(pair.y - row_max)};
            row_sum_[side] += pair.x + pair.y;
        }
#pragma unroll
        for (int i = 0; i < Width / 8; ++i) {
            float2& pair = pair_at(sums_, side, i);
            pair = {pair.x * rescale, pair.y * rescale};
        }
    }

    __device__ void add_values(const accumulator (&weights)[key_steps]) {
#pragma unroll
        for (int i = 0; i < key_steps; ++i) {
            const fragment rounded = pack_fragment<K>(weights[i], identity{});
#pragma unroll
            for (int j = 0; j < head_steps; ++j)
                multiply_add<K>(sums_[j], rounded,
                                ldmatrix_transposed(value_tile_.down(lane(), i, j)));
        }
    }

    template <class Q>
    __device__ void write(const attention_grid<Q, K>& grid, const attention_task& task) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            row_sum_[side] += __shfl_xor_sync(~0U, row_sum_[side], 1);
            row_sum_[side] += __shfl_xor_sync(~0U, row_sum_[side], 2);
            if (row(side) >= task.rows) continue;
            const attention_output<Q> output(grid, task, row(side), row_max_[side], row_sum_[side]);
#pragma unroll
            for (int i = 0; i < Width / 8; ++i) {
                output.write(column(i), pair_at(sums_, side, i).x);
                output.write(column(i) + 1, pair_at(sums_, side, i).y);
            }
        }
    }

    shared_tile key_tile_{dynamic_shared(), tile_keys};
    shared_tile value_tile_{dynamic_shared() + tile_bytes, tile_keys};
    fragment queries_[head_steps];
    accumulator sums_[head_steps] = {};
    float row_max_[2] = {initial_row_max, initial_row_max};
    float row_sum_[2] = {}; // the sum of weights, over this lane's columns only
};

template <class Q, class K, int Width>
__global__ void __launch_bounds__(attention_threads)
    mma_attention_kernel(const attention_grid<Q, K> grid, const global_matrix<const K> keys,
                         const global_matrix<const K> values) {
    if constexpr (compiled_with_mma<K>) {
        mma_attention<K, Width> warp;
        if (const attention_task task = grid.task(); task.rows > 0)
            warp.run(grid, task, keys, values);
    }
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
