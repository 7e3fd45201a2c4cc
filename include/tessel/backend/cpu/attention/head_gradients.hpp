// The gradients of attention for one key head, whose operands are already in float.
//
// Strips of query rows go through the keys a block at a time. Each block's weights are recomputed
// from the log-sum-exp, so the matrix of scores is never stored. As in the forward pass, the query
// rows lie across the SIMD lanes. With the names of `attention_backward_problem`:
//
//   scores [keys][rows] = k q^T       dv [keys][size] += weights dy
//   slopes [keys][rows] = v dy^T      dk [keys][size] += ds q         dq^T [size][rows] += k^T ds
#pragma once

#include <tessel/backend/cpu/attention/block_multiplier.hpp>
#include <tessel/backend/cpu/attention/score_masks.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// A strip of query rows against a block of keys.
struct gradient_block {
    alignas(cache_line) float weights[block_keys * strip_lanes]; // at first the scores
    alignas(cache_line) float slopes[block_keys * strip_lanes];  // v dy^T, and then ds
    alignas(cache_line) float words[3][block_keys * strip_lanes / 2];
    alignas(cache_line) float offset[strip_lanes] = {}; // the log-sum-exp, in units of log 2
    alignas(cache_line) float delta[strip_lanes] = {};
    alignas(cache_line) int visible[strip_lanes] = {};
    prefetch_list* upcoming;
};

/// Turns scores into weights, and slopes into ds. `to_log2` is what `add_bias` gave.
struct softmax_gradient_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(gradient_block& b, int keys, float to_log2, float scale) {
        for (int key = 0; key < keys; ++key) {
            float* const weights = b.weights + key * strip_lanes;
            float* const slopes = b.slopes + key * strip_lanes;
            TESSEL_INDEPENDENT
            for (int i = 0; i < strip_lanes; ++i) {
                // Beside a huge bias, rounding can lift a score above the log-sum-exp.
                const float excess = weights[i] * to_log2 - b.offset[i];
                const float weight = weight_of(select(excess > 0, 0.0F, excess));
                weights[i] = select(key < b.visible[i], weight, 0.0F);
                slopes[i] = weights[i] * (slopes[i] - b.delta[i]) * scale;
            }
        }
    }
};

/// The dot product of each of the `strip_lanes` rows of `a` with that of `b`.
struct row_dots_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* dots, const float* a, const float* b, index_t width) {
        constexpr int n = lanes<Isa, float>;
        for (int row = 0; row < strip_lanes; ++row, a += width, b += width) {
            vec<Isa, float> sums{};
            for (index_t i = 0; i < width; i += n) {
                vec<Isa, float> x;
                vec<Isa, float> y;
                load<Isa>(x, a + i);
                load<Isa>(y, b + i);
                sums += x * y;
            }
            dots[row] = horizontal_sum<float, n>(sums);
        }
    }
};

/// One key head's operands and gradients. It knows nothing of the element type: its owner fills and
/// empties the public buffers, whose rows have `width` floats.
class head_gradients {
public:
    float *k, *v;           // [padded keys]
    float *dk, *dv;         // [padded keys]
    float *q, *dy, *y, *dq; // [strip_lanes]

    /// The floats of `scratch` and of `sums`, which holds dk and dv.
    static index_t scratch_floats(const attention_shape& p, const word_unit* unit) {
        return 2 * head_floats(p) + 3 * block_multiplier(unit).space_for(head_floats(p)) +
               9 * strip_lanes * width_of(p) + score_masks::scratch_floats(p);
    }
    static index_t sum_floats(const attention_shape& p) { return 2 * head_floats(p); }

    static index_t width_of(const attention_shape& p) { return round_up(p.head_size, strip_lanes); }

    head_gradients(const attention_shape& p, const word_unit* unit, float* scratch, float* sums)
        : dk(sums), dv(sums + head_floats(p)), p_(p), products_(unit), width_(width_of(p)) {
        const auto take = [&](index_t floats) { return std::exchange(scratch, scratch + floats); };
        for (float** head : {&k, &v}) *head = take(head_floats(p));
        for (float** strip : {&q, &dy, &y, &dq, &q_t_, &dy_t_, &dq_t_})
            *strip = take(strip_lanes * width_);
        strip_words_ = take(2 * strip_lanes * width_);
        mask_scratch_ = take(score_masks::scratch_floats(p));
        key_words_ = scratch;
        std::fill_n(sums, sum_floats(p), 0.0F);
    }

    /// Call this once the first `keys` rows of k and v are filled.
    void prepare_keys(index_t keys) {
        keys_ = keys;
        const index_t padded = round_up(keys, block_keys);
        for (float* head : {k, v}) std::fill(head + keys * width_, head + padded * width_, 0.0F);
        const index_t words = products_.space_for(padded * width_);
        // The space of k's words serves as the spare for its transpose first.
        k_t_ = products_.left_transposed(key_words_, key_words_ + words, k, padded, width_);
        k_ = products_.left(key_words_ + words, k, padded, width_);
        v_ = products_.left(key_words_ + 2 * words, v, padded, width_);
    }

    /// Computes dq from q, dy and y, which hold the rows of `tile`, and adds to dk and dv.
    void add_strip(const query_tile& tile, const float* log_sum_exp, prefetch_list& upcoming) {
        gradient_block b;
        b.upcoming = &upcoming;
        index_t visible[strip_lanes];
        tile.for_each_row([&](index_t row, index_t token, index_t number) {
            visible[row] = p_.visible_to(token, keys_);
            b.offset[row] = score_offset(log_sum_exp[number]) * log2_e;
        });
        best_kernel<row_dots_kernel>()(b.delta, dy, y, width_);
        const strip_factors strip = prepare_strip();
        score_masks masks(tile, strip_lanes, mask_scratch_);
        const index_t end = visible[tile.rows - 1];
        if (end == 0) std::fill_n(dq_t_, width_ * strip_lanes, 0.0F);
        for (index_t key = 0; key < end; key += block_keys) {
            const auto keys = static_cast<int>(std::min<index_t>(block_keys, end - key));
            for (int row = 0; row < tile.rows; ++row)
                b.visible[row] = static_cast<int>(std::clamp<index_t>(visible[row] - key, 0, keys));
            add_block(b, strip, masks, key, keys);
        }
        transpose_floats(dq, width_, dq_t_, width_, strip_lanes);
    }

private:
    /// A strip's operands as right factors.
    struct strip_factors {
        block_factor q, dy, q_t, dy_t;
    };

    static index_t head_floats(const attention_shape& p) {
        return round_up(p.capacity, block_keys) * width_of(p);
    }

    strip_factors prepare_strip() const {
        transpose_floats(q_t_, strip_lanes, q, strip_lanes, width_);
        transpose_floats(dy_t_, strip_lanes, dy, strip_lanes, width_);
        const row_run<float> spaces{strip_words_, strip_lanes * width_ / 2};
        return {products_.right(spaces[0], q, strip_lanes, width_),
                products_.right(spaces[1], dy, strip_lanes, width_),
                products_.right(spaces[2], q_t_, width_, strip_lanes),
                products_.right(spaces[3], dy_t_, width_, strip_lanes)};
    }

    void add_block(gradient_block& b, const strip_factors& strip, score_masks& masks, index_t key,
                   int keys) const {
        const index_t height = round_up(keys, products_.unit());
        const auto from_key = [&](const block_factor& x) {
            return block_factor{x.data + key * x.stride, x.stride};
        };
        const auto multiply = [&](const block_product& p) { products_.multiply(p, *b.upcoming); };
        multiply({{b.weights, strip_lanes},
                  false,
                  from_key(k_),
                  strip.q_t,
                  height,
                  strip_lanes,
                  width_});
        multiply({{b.slopes, strip_lanes},
                  false,
                  from_key(v_),
                  strip.dy_t,
                  height,
                  strip_lanes,
                  width_});

        const float to_log2 = masks.add_bias(b.weights, key, keys);
        masks.draw(key, keys);
        masks.drop(b.slopes);
        best_kernel<softmax_gradient_kernel>()(b, static_cast<int>(height), to_log2, p_.scale);
        masks.drop(b.weights);

        const block_factor weights = products_.left(b.words[0], b.weights, height, strip_lanes);
        const block_factor ds_left = products_.left(b.words[1], b.slopes, height, strip_lanes);
        const block_factor ds_right = products_.right(b.words[2], b.slopes, height, strip_lanes);
        const block_factor k_t = products_.from_depth(k_t_, key);
        multiply(
            {{dv + key * width_, width_}, true, weights, strip.dy, height, width_, strip_lanes});
        multiply(
            {{dk + key * width_, width_}, true, ds_left, strip.q, height, width_, strip_lanes});
        multiply({{dq_t_, strip_lanes}, key > 0, k_t, ds_right, width_, strip_lanes, height});
    }

    const attention_shape& p_;
    block_multiplier products_;
    index_t width_;
    index_t keys_ = 0;
    float *q_t_, *dy_t_, *dq_t_; // [width][strip_lanes]
    float *strip_words_, *mask_scratch_, *key_words_;
    block_factor k_ = {}, v_ = {}, k_t_ = {};
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
