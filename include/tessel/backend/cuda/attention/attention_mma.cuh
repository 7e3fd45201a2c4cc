// Flash attention on Tensor Cores, in the style of FlashAttention-2, for 16-bit floats and floats.
//
// A block keeps its queries in shared memory, and stages one tile of keys and one of values beside
// them. Each warp owns 16 or 32 query rows, and keeps their scores and output sums in registers.
// With 32, each fragment of keys or values that it loads serves two mma. The scores Q K^T go
// through the online softmax and are then the left operand of the product with V, without leaving
// registers. Copies overlap the arithmetic: a tile of values loads while the scores are computed,
// and the next tile of keys loads while the values are added.
//
// An mma cuts floats to TF32. Where the caller has not allowed that, each float is split into a
// TF32 value and a remainder, and three products give nearly float's accuracy (3xTF32).
#pragma once

#include <tessel/backend/cuda/attention/head_tile.cuh>
#include <tessel/backend/cuda/attention/online_softmax.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// The state of one warp. `Split` selects 3xTF32.
template <class K, class Tile, bool Split>
class mma_attention {
public:
    using tile = head_tile<K, Tile::width>;

    /// The queries come last, so that a problem with few of them needs less memory.
    static std::size_t shared_bytes(index_t rows) {
        return (2 * Tile::keys + std::min<index_t>(round_up(rows, Tile::warp_rows), Tile::rows)) *
               tile::pitch;
    }

    __device__ mma_attention(const attention_grid<K>& grid, const attention_task& task)
        : rows_(grid, task) {}

    __device__ void run(const attention_grid<K>& grid, const attention_task& task,
                        chunked_heads chunked) {
        // From here on, keys are counted from the start of the task.
        const auto count = static_cast<int>(task.end - task.begin);
        const auto fetch = [&](const tile& to, const K* first, index_t stride, int key) {
            to.template fetch<Tile::keys, Tile::threads>(first + key * stride, stride, count - key,
                                                         static_cast<int>(grid.head_size),
                                                         chunked.keys_and_values);
        };
        const K* const keys = grid.first_key(grid.k, task.pair) + task.begin * grid.k.token_stride;
        const K* const values =
            grid.first_key(grid.v, task.pair) + task.begin * grid.v.token_stride;
        if (count > 0) fetch(key_tile_, keys, grid.k.token_stride, 0);

        const int last_row = rows::first_row() + Tile::warp_rows - 1;
        const int warp_end = rows::first_row() < task.rows ? grid.visible_in(task, last_row) : 0;
        if (warp_end > 0) load_queries(grid, task, chunked.queries);

#pragma unroll 1
        for (int key = 0; key < count; key += Tile::keys) {
            score_tile scores = {};
            cp_async_wait();
            __syncthreads();
            fetch(value_tile_, values, grid.v.token_stride, key);
            if (key < warp_end) score(scores);
            cp_async_wait();
            __syncthreads();
            if (key + Tile::keys < count)
                fetch(key_tile_, keys, grid.k.token_stride, key + Tile::keys);
            if (key >= warp_end) continue;
            rows_.weigh(scores, grid, task, key);
            rows_.rescale_sums();
            add_values(scores);
        }
        rows_.write(grid, task);
    }

private:
    static_assert(attention_grid<K>::split_unit % Tile::keys == 0,
                  "a split ends with a whole tile");
    static_assert(!Split || (std::same_as<K, float> && Tile::warp_rows == 16));

    using rows = online_softmax<K, Tile>;
    using score_tile = typename rows::score_tile;
    static constexpr int row_tiles = rows::row_tiles;

    __device__ static unsigned lane() { return rows::lane(); }

    /// Eight lanes take each of the warp's rows, which avoids bank conflicts.
    __device__ void load_queries(const attention_grid<K>& grid, const attention_task& task,
                                 bool in_chunks) const {
#pragma unroll 1
        for (int r = lane() / 8; r < Tile::warp_rows; r += 4) {
            const query_reader<K> query(grid, task, rows::first_row() + r);
#pragma unroll 1
            for (int chunk = lane() % 8; chunk < tile::row_chunks; chunk += 8)
                query.fetch(query_tile_.at(r, chunk * tile::chunk_elements), chunk, in_chunks);
        }
    }

    __device__ void score(score_tile& scores) const
        requires(!Split)
    {
#pragma unroll
        for (int j = 0; j < tile::row_chunks / 2; ++j) {
            fragment queries[row_tiles];
#pragma unroll
            for (int t = 0; t < row_tiles; ++t)
                queries[t] = ldmatrix(query_tile_.down(lane(), t, j));
#pragma unroll
            for (int i = 0; i < Tile::keys / 16; ++i) {
                const fragment keys = ldmatrix(key_tile_.across(lane(), i, j));
#pragma unroll
                for (int t = 0; t < row_tiles; ++t) multiply_add<K>(scores[t][i], queries[t], keys);
            }
        }
    }

    /// An mma rounds its sums toward zero, so the small products are summed apart from the large.
    __device__ void score(score_tile& scores) const
        requires Split
    {
        accumulator large[Tile::keys / 16] = {};
        accumulator small[Tile::keys / 16] = {};
#pragma unroll 4
        for (int j = 0; j < tile::row_chunks / 2; ++j) {
            const split_fragment queries(ldmatrix(query_tile_.down(lane(), 0, j)));
#pragma unroll
            for (int i = 0; i < Tile::keys / 16; ++i) {
                const fragment keys = ldmatrix(key_tile_.across(lane(), i, j));
                multiply_add<float>(small[i], queries.low, keys);
                multiply_add<float>(large[i], queries.high, keys);
                multiply_add<float>(small[i], queries.high, beyond_tf32(keys));
            }
        }
#pragma unroll
        for (int i = 0; i < Tile::keys / 16; ++i) add_split_sums(scores[0][i], large[i], small[i]);
    }

    __device__ void add_values(const score_tile& weights)
        requires narrow_float<K>
    {
#pragma unroll
        for (int i = 0; i < Tile::keys / 16; ++i) {
            fragment rounded[row_tiles];
#pragma unroll
            for (int t = 0; t < row_tiles; ++t)
                rounded[t] = pack_fragment<K>(weights[t][i], identity{});
#pragma unroll
            for (int j = 0; j < Tile::width / 16; ++j) {
                const fragment values = ldmatrix_transposed(value_tile_.down(lane(), i, j));
#pragma unroll
                for (int t = 0; t < row_tiles; ++t)
                    multiply_add<K>(rows_.sums[t][j], rounded[t], values);
            }
        }
    }

    // A TF32 mma takes keys m and m + 4 of eight from lane m of a quad, which has the weights of
    // keys 2 m and 2 m + 1. The order of a sum's terms is free, so the lane passes those two, and
    // reads their values to match.

    /// The weights of the `i`-th eight keys, for the `t`-th 16 rows.
    __device__ static fragment float_weights(const score_tile& weights, int t, int i) {
        const float2 top = rows::pair_at(weights, 2 * t, i);
        const float2 bottom = rows::pair_at(weights, 2 * t + 1, i);
        return {to_bits(top.x), to_bits(bottom.x), to_bits(top.y), to_bits(bottom.y)};
    }

    /// The values of those keys, in the `j`-th 16 columns.
    __device__ fragment float_values(int i, int j) const {
        const auto* const first =
            &shared_at<std::uint32_t>(value_tile_.at(rows::column(), lane() / 4)) +
            8 * i * tile::pitch / 4 + 16 * j;
        const auto* const second = first + tile::pitch / 4;
        return {first[0], second[0], first[8], second[8]};
    }

    __device__ void add_values(const score_tile& weights)
        requires(std::same_as<K, float> && !Split)
    {
#pragma unroll
        for (int i = 0; i < Tile::keys / 8; ++i) {
            fragment rounded[row_tiles];
#pragma unroll
            for (int t = 0; t < row_tiles; ++t)
                rounded[t] = split_fragment(float_weights(weights, t, i)).high;
#pragma unroll
            for (int j = 0; j < Tile::width / 16; ++j) {
                const fragment values = float_values(i, j);
#pragma unroll
                for (int t = 0; t < row_tiles; ++t)
                    multiply_add<float>(rows_.sums[t][j], rounded[t], values);
            }
        }
    }

    /// Each tile is summed on its own, as rounding toward zero would add up over thousands of keys.
    __device__ void add_values(const score_tile& weights)
        requires Split
    {
        split_fragment split[Tile::keys / 8];
#pragma unroll
        for (int i = 0; i < Tile::keys / 8; ++i)
            split[i] = split_fragment(float_weights(weights, 0, i));
#pragma unroll
        for (int j = 0; j < Tile::width / 16; ++j) {
            accumulator large = {};
            accumulator small = {};
#pragma unroll
            for (int i = 0; i < Tile::keys / 8; ++i) {
                const fragment values = float_values(i, j);
                multiply_add<float>(small, split[i].low, values);
                multiply_add<float>(large, split[i].high, values);
                multiply_add<float>(small, split[i].high, beyond_tf32(values));
            }
            add_split_sums(rows_.sums[0][j], large, small);
        }
    }

    tile key_tile_{dynamic_shared()};
    tile value_tile_{key_tile_.at(Tile::keys, 0)};
    tile query_tile_{value_tile_.at(Tile::keys + rows::first_row(), 0)}; // this warp's rows
    rows rows_;
};

template <class K, class Tile, bool Split>
__global__ void __launch_bounds__(Tile::threads, 2)
    mma_attention_kernel(const attention_grid<K> grid, const chunked_heads chunked) {
    if constexpr (compiled_with_mma<K>) {
        if (const attention_task task = grid.task(blockIdx.x); task.rows > 0)
            mma_attention<K, Tile, Split>(grid, task).run(grid, task, chunked);
    }
}

/// Whether the device has enough shared memory for this many query rows, and the kernel has an mma
/// instruction for `K`.
template <class K, class Tile, bool Split = false>
bool admit_attention_tile(queue& q, index_t rows) {
    return mma_attention<K, Tile, Split>::shared_bytes(rows) <= q.context().info.max_shared_bytes &&
           admit_mma_kernel<mma_attention_kernel<K, Tile, Split>, K>(q);
}

/// Returns false, with nothing queued, if the problem or the device does not suit the tile.
template <class Tile, bool Split = false, class Q, class K>
bool attend_with_mma(queue& q, const attention_problem<Q, K>& p) {
    if (p.head_size > Tile::width || p.capacity > most_tensor_core_keys ||
        !admit_attention_tile<K, Tile, Split>(q, p.rows()))
        return false;
    const bool in_pairs = rows_align_to(p.y, p.head_size, 2 * sizeof(Q));
    attention_grid<K> grid(p, Tile::rows);
    grid.split_to_fill(q.context().info.processors);
    launch_attention(q, mma_attention_kernel<K, Tile, Split>, grid, Tile::threads,
                     mma_attention<K, Tile, Split>::shared_bytes(p.rows()),
                     /*always_merges=*/!in_pairs, chunked_heads(p));
    return true;
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
