// Applies the mask, the bias and dropout to a block of scores, in both attention passes.
//
// Each is first gathered as floats [rows][block_keys], because that is its order in memory, and
// then transposed if the scores have their rows in the SIMD lanes.
#pragma once

#include <tessel/backend/cpu/attention/attention_block.hpp>
#include <tessel/backend/cpu/attention/query_tile.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Writes what is added to the scores of `keys` keys from `key` on, in units of log 2. It sets
/// `found` if any of that is not zero.
struct gather_bias_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* to, const row_bias<float>* rows, int count,
                                       index_t key, int keys, bool* found) {
        std::uint32_t seen[lane_count] = {};
        for (int row = 0; row < count; ++row, to += block_keys) {
            const row_bias<float> from = rows[row];
            if ((from.mask == nullptr || from.mask_stride == 1) &&
                (from.bias == nullptr || from.bias_stride == 1)) {
                gather_adjacent(to, from, key, keys);
            } else {
                for (int j = 0; j < keys; ++j) to[j] = from[key + j] * log2_e;
            }
            for (int j = 0; j < block_keys; j += lane_count) {
                for (int i = 0; i < lane_count; ++i) seen[i] |= to_bits(to[j + i]);
            }
        }
        *found = std::any_of(seen, seen + lane_count, [](std::uint32_t x) { return x << 1 != 0; });
    }

private:
    TESSEL_HOST_INLINE static void gather_adjacent(float* to, const row_bias<float>& from,
                                                   index_t key, int keys) {
        if (from.bias == nullptr) {
            for (int j = 0; j < block_keys; ++j) to[j] = 0;
        } else {
            const float* const bias = from.bias + key;
            each_in_lanes(0, keys,
                          [=](int j) { to[j] = row_bias<float>::limited(bias[j]) * log2_e; });
        }
        if (from.mask == nullptr) return;
        const auto* const mask = reinterpret_cast<const unsigned char*>(from.mask) + key;
        const auto apply = [=](int j) { to[j] = select(mask[j] != 0, to[j], -infinity<float>); };
        if (keys < block_keys) return each_in_lanes(0, keys, apply);
        TESSEL_INDEPENDENT
        for (int j = 0; j < block_keys; ++j) apply(j); // a whole vector of bytes at a time
    }
};

/// Writes dropout's factors for a block of keys. `draws` has each row's `first_draw`.
struct draw_factors_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* to, const weight_dropout<float>* given,
                                       const index_t* draws, int rows, index_t first_key) {
        const weight_dropout<float> dropout = *given;
        const random_key key = dropout.key();
        for (int row = 0; row < rows; ++row, to += block_keys) {
            const index_t first = (draws[row] + first_key) / 4;
            TESSEL_INDEPENDENT
            for (int i = 0; i < block_keys / 4; ++i) {
                const random_words drawn = words_of(key, first + i);
                const auto set = [&](int k) { to[4 * i + k] = dropout.factor(drawn.word[k]); };
                set(0), set(1), set(2), set(3);
            }
        }
    }
};

/// x = scale x + terms, or x = x terms, for a multiple of `lane_count` elements.
template <bool Adds>
struct combine_terms_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* x, const float* terms, index_t count, float scale) {
        for (; count > 0; count -= lane_count, x += lane_count, terms += lane_count) {
            TESSEL_INDEPENDENT
            for (int i = 0; i < lane_count; ++i)
                x[i] = Adds ? x[i] * scale + terms[i] : x[i] * terms[i];
        }
    }
};

/// The masks of one tile of queries.
class score_masks {
public:
    /// Says that the scores are [rows][block_keys].
    static constexpr index_t row_major = 0;

    static index_t scratch_floats(const attention_shape& shape) {
        return shape.has_bias() || shape.has_dropout() ? 2 * block_floats : 0;
    }

    /// Unless `key_stride` is `row_major`, the scores are [block_keys][key_stride].
    score_masks(const query_tile& tile, index_t key_stride, float* scratch)
        : shape_(tile.shape), rows_(tile.rows), key_stride_(key_stride), gathered_(scratch) {
        std::fill_n(scratch, scratch_floats(shape_), 0.0F);
        if (shape_.has_bias()) find_bias(tile);
        if (shape_.has_dropout()) {
            const index_t draws_per_row = round_up(shape_.capacity, 4);
            tile.for_each_row([&](index_t row, index_t, index_t number) {
                draws_[row] = number * draws_per_row;
            });
        }
    }

    /// Adds the bias to the raw scores of a block. It gives the factor that they must then be
    /// multiplied by to be in units of log 2.
    float add_bias(float* scores, index_t key, int keys) {
        const float scale = shape_.scale * log2_e;
        if (!shape_.has_bias()) return scale;
        bool found = false;
        best_kernel<gather_bias_kernel>()(gathered_, biases_, is_shared_ ? 1 : rows_, key, keys,
                                          &found);
        if (!found) return scale; // as in most blocks of a padding mask
        for (int row = 1; is_shared_ && row < rows_; ++row)
            std::copy_n(gathered_, block_keys, gathered_ + row * block_keys);
        lay_out(keys);
        best_kernel<combine_terms_kernel<true>>()(scores, terms_, count_, scale);
        return 1;
    }

    /// Decides which weights of a block `drop` drops. It must come after `add_bias`.
    void draw(index_t key, int keys) {
        if (!shape_.has_dropout()) return;
        best_kernel<draw_factors_kernel>()(gathered_, &shape_.dropout, draws_, rows_, key);
        lay_out(keys);
    }

    void drop(float* block) const {
        if (shape_.has_dropout())
            best_kernel<combine_terms_kernel<false>>()(block, terms_, count_, 1);
    }

private:
    static constexpr index_t block_floats = index_t{block_rows} * block_keys;

    void find_bias(const query_tile& tile) {
        tile.for_each_head([&](int row, index_t tokens) {
            const row_bias<float> first = shape_.bias_of(tile.pair, tile.first_row + row);
            for (index_t i = 0; i < tokens; ++i) {
                row_bias<float>& own = biases_[row + i * shape_.group] = first;
                own.mask += i * shape_.mask.token_stride;
                own.bias += i * shape_.bias.token_stride;
                is_shared_ = is_shared_ && own.mask == biases_->mask && own.bias == biases_->bias;
            }
        });
    }

    void lay_out(int keys) {
        terms_ = key_stride_ == row_major ? gathered_ : gathered_ + block_floats;
        count_ = key_stride_ == row_major ? index_t{rows_} * block_keys : keys * key_stride_;
        if (key_stride_ != row_major)
            transpose_floats(terms_, key_stride_, gathered_, round_up(rows_, lane_count),
                             block_keys);
    }

    const attention_shape& shape_;
    int rows_;
    index_t key_stride_;
    float* gathered_;
    float* terms_ = nullptr; // what was last gathered, in the layout of the scores
    index_t count_ = 0;
    bool is_shared_ = true; // whether all the rows have the same bias
    row_bias<float> biases_[block_rows];
    index_t draws_[block_rows];
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
