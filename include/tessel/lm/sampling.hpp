// Draws the next token of each sequence in a batch.
#pragma once

#include <tessel/lm/generation_options.hpp>
#include <tessel/ndarray/array.hpp>
#include <tessel/ops/detail/sequence_sampling.hpp>
#include <tessel/runtime/tensor.hpp>

#include <span>

namespace tessel::detail::inline TESSEL_ARRAYS {

struct token_choice {
    int token;
    float log_probability; ///< 0 unless the sequence's options ask for it
};

/// Keeps the settings and the history of a batch's rows on the device.
class token_sampler {
public:
    token_sampler(const stream& s, index_t rows, index_t vocabulary);

    /// Gives a row to a sequence that holds `tokens` so far. Call it again after a rewind.
    void start(index_t row, const lm::generation_options& options, std::span<const int> tokens);

    /// Exchanges two rows' sequences, with their last choices.
    void swap(index_t row, index_t other);

    /// Whether all these rows are greedy. A graph of `draw` serves any options, unless it was
    /// captured while this was true: such a graph has fewer launches, and serves only greedy rows.
    bool is_greedy(index_t first_row, index_t count) const;

    /// Draws for the rows from `first_row` on, from the float `logits` [count, vocabulary].
    void draw(const ndarray& logits, index_t first_row = 0);

    /// The last choice of each row, as int32 [rows] on the device.
    const ndarray& tokens() const { return tokens_; }

    /// Waits for the last draw.
    std::vector<token_choice> choices(index_t first_row, index_t count) const;

private:
    stream stream_;
    std::vector<bool> is_greedy_;
    buffer<sequence_sampling> sequences_;
    tensor<std::uint8_t, 2> seen_;
    tensor<int, 2> choices_; // a row of tokens, and one of the bits of their log-probabilities
    ndarray tokens_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/sampling.hpp>
#endif
