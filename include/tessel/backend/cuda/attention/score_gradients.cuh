// The elementwise middle of attention's backward pass. In the registers of one warp, it turns the
// scores q k^T into the weights, and the products dy v^T into the gradient of the scores.
#pragma once

#include <tessel/backend/cuda/attention/gradient_products.cuh>
#include <tessel/backend/cuda/attention/online_softmax.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// What the backward pass needs to know of a query.
struct alignas(8) query_statistics {
    float offset; // what the softmax subtracts from the scores
    float delta;  // sum(dy y)
};

/// The keys that the queries of one sequence may attend to.
struct visible_keys {
    int keys;
    int diagonal; // how many the first query would see of endless keys

    __device__ visible_keys(const attention_shape& p, index_t pair)
        : keys(static_cast<int>(maximum(p.keys(pair), index_t{0}))),
          diagonal(p.causal == causal_corner::none       ? keys
                   : p.causal == causal_corner::top_left ? 1
                                                         : keys - static_cast<int>(p.queries) + 1) {
    }

    __device__ int of(int query) const { return ::min(query + diagonal, keys); }
    __device__ int first_query_of(int key) const { return ::max(key + 1 - diagonal, 0); }
};

/// One warp's tile of the scores of a head. Its 16 rows are keys if `OwnsKeys`, and else queries.
template <bool OwnsKeys>
struct score_gradients {
    static constexpr int tile_queries = OwnsKeys ? streamed_rows : 16;
    static constexpr int tile_keys = OwnsKeys ? 16 : streamed_rows;
    static constexpr int lane_elements = streamed_rows / 2;
    using score_tile = accumulator[streamed_rows / 16];

    const attention_shape& p;
    visible_keys visible;
    unsigned batch, head;
    int first_query, first_key;

    __device__ bool is_hidden() const {
        return first_query >= p.queries || first_key >= visible.of(first_query + tile_queries - 1);
    }

    /// `statistics` are those of the head. The gradient of the scores still lacks their scale.
    __device__ void compute(score_tile& weights, score_tile& slopes,
                            const query_statistics* statistics) const {
        pack<float, lane_elements> added = {};
        if (p.has_bias()) added = biases(*this);
        if (first_key + tile_keys > visible.of(first_query)) {
#pragma unroll
            for (int i = 0; i < lane_elements; ++i) {
                if (first_key + key_of(i) >= visible.of(first_query + query_of(i)))
                    added.items[i] = -infinity<float>;
            }
        }
        statistics += first_query;
#pragma unroll
        for (int i = 0; i < lane_elements; ++i) {
            const float score = element(weights, i) * p.scale + added.items[i];
            // Beside a huge bias, rounding can leave a score above the log-sum-exp.
            element(weights, i) =
                fast_exp2(fminf(score - statistics[query_of(i)].offset, 0) * log2_e);
        }
        if (!p.has_dropout()) {
#pragma unroll
            for (int i = 0; i < lane_elements; ++i)
                element(slopes, i) =
                    element(weights, i) * (element(slopes, i) - statistics[query_of(i)].delta);
            return;
        }
        const unsigned kept = kept_bits(*this);
#pragma unroll
        for (int i = 0; i < lane_elements; ++i) {
            const float factor = (kept >> i & 1) != 0 ? p.dropout.kept_scale : 0;
            element(slopes, i) =
                element(weights, i) * (factor * element(slopes, i) - statistics[query_of(i)].delta);
            element(weights, i) *= factor;
        }
    }

private:
    __device__ static unsigned lane() { return threadIdx.x % warp_size; }

    /// This lane's `i`-th element, and where it lies from the tile's corner.
    __device__ static float& element(score_tile& tile, int i) {
        float2& pair = pair_of(tile, i / 2 % 2, i / 4);
        return i % 2 == 0 ? pair.x : pair.y;
    }
    __device__ static int row_of(int i) { return lane() / 4 + i / 2 % 2 * 8; }
    __device__ static int column_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }
    __device__ static int query_of(int i) { return OwnsKeys ? column_of(i) : row_of(i); }
    __device__ static int key_of(int i) { return OwnsKeys ? row_of(i) : column_of(i); }

    // Most tiles need neither of the next two. They are not inlined, which lets the kernels of all
    // types and widths share them, and keeps the main loops short.

    /// What the mask and the bias add to each scaled score.
    __device__ __noinline__ static pack<float, lane_elements> biases(const score_gradients tile) {
        const attention_shape& p = tile.p;
        pack<float, lane_elements> added = {};
        // Elements past the last query or key read those at the edge, and do not count.
        const int last_query = static_cast<int>(p.queries) - 1 - tile.first_query;
        const int last_key = tile.visible.keys - 1 - tile.first_key;
        const auto combine = [&](const auto rows, const auto& f) {
            if (rows.data == nullptr) return;
            const auto* const corner =
                rows.at(tile.batch, tile.head, tile.first_query) + tile.first_key * rows.key_stride;
#pragma unroll
            for (int i = 0; i < lane_elements; ++i) {
                const float term = f(corner[::min(query_of(i), last_query) * rows.token_stride +
                                            ::min(key_of(i), last_key) * rows.key_stride]);
                if (added.items[i] == 0) added.items[i] = term;
            }
        };
        combine(p.mask, [](bool sees) { return sees ? 0 : -infinity<float>; });
        combine(p.bias, [](float x) { return row_bias<float>::limited(x); });
        return added;
    }

    /// A bit for each element that dropout keeps. Each lane draws for 16 keys of one query, and the
    /// lanes then exchange their bits, so that no call of Philox is made twice.
    __device__ __noinline__ static unsigned kept_bits(const score_gradients tile) {
        const attention_shape& p = tile.p;
        constexpr int query_lanes = tile_keys / 16;
        const auto group = static_cast<unsigned>(p.group);
        const index_t query = tile.first_query + lane() / query_lanes;
        const index_t draw = p.first_draw(tile.batch * p.key_heads + tile.head / group,
                                          query * group + tile.head % group) +
                             tile.first_key + lane() % query_lanes * 16;
        const random_key source = p.dropout.key();
        unsigned drawn = 0;
#pragma unroll 1
        for (int call = 0; call < 4; ++call) {
            const random_words words = words_of(source, draw / 4 + call);
#pragma unroll
            for (int i = 0; i < 4; ++i)
                drawn |= unsigned{p.dropout.factor(words.word[i]) != 0} << (4 * call + i);
        }
        unsigned kept = 0;
#pragma unroll
        for (int i = 0; i < lane_elements; ++i) {
            const unsigned bits =
                __shfl_sync(~0U, drawn, query_of(i) * query_lanes + key_of(i) / 16);
            kept |= (bits >> key_of(i) % 16 & 1) << i;
        }
        return kept;
    }
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
