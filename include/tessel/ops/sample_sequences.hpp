// Choosing the next token of several sequences that each have their own settings and history. Both
// lie on the device, so one graph serves whichever sequences are in the batch. lm/sampling.hpp
// keeps them.
#pragma once

#include <tessel/ops/detail/sample_sequences_kernels.hpp>

namespace tessel::op {

/// Each row is a sequence. The op marks the drawn token as seen, and advances the random key.
struct sample_sequences {
    static constexpr const char* name = "sample_sequences";
    static constexpr std::array outputs{
        operand("the tokens").of_rank(1), operand("the log-probabilities").of_rank(1),
        operand("the sequences").of_rank(1), operand("the seen tokens").of_rank(2)};
    static constexpr std::array inputs{operand("the logits").of_rank(2)};
    using types = type_list<float>;
    template <class T>
    using signatures = signature<any_integer, float, detail::sequence_sampling, std::uint8_t, T>;

    /// Takes the likeliest tokens whatever the temperatures, in two launches instead of ten.
    bool is_greedy = false;

    static void validate(const spec& tokens, const spec& log_probabilities, const spec& sequences,
                         const spec& seen, const spec& logits) {
        detail::check_arg_best(name, tokens, logits, -1);
        detail::check_same_shape(name, "the tokens, the log-probabilities and the sequences",
                                 tokens, log_probabilities, sequences);
        detail::check_same_shape(name, "the logits and the seen tokens", logits, seen);
        if (logits.extent(1) > detail::highest<int>)
            fail(name, "the vocabulary of ", logits.shape(), " is too large");
    }

    bool operator==(const sample_sequences&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, class T>
void run(const op::sample_sequences& op, const basic_stream<Backend>& s,
         const typed_view<any_integer>& tokens, const typed_view<float>& log_probabilities,
         const typed_view<sequence_sampling>& sequences, const typed_view<std::uint8_t>& seen,
         const typed_view<const T>& logits) {
    auto& q = queue_of(s);
    const index_t rows = logits.extent(0);
    const index_t vocabulary = logits.extent(1);
    // Top-k is fast while k is at most the number of pieces, and the usual k is 20 to 50.
    const index_t length = std::min<index_t>(256, vocabulary);
    const index_t pieces = ceil_div(vocabulary, length);

    const auto from = as_rows(s, logits);
    const auto to = as_flat(s, log_probabilities);
    const auto settings = as_flat(s, sequences, true);
    const auto marks = as_flat(s, seen, true);
    buffer<sample_state, Backend> states(s, rows);
    buffer<float, Backend> scratch(s, rows * (2 * vocabulary + 4 * pieces));
    float* unused = scratch.data();
    const auto take = [&](index_t columns) {
        return row_pointers<float>{std::exchange(unused, unused + rows * columns), columns};
    };
    const auto in_pieces = [&](row_pointers<const float> x) {
        return logit_pieces<float>{x,
                                   vocabulary,
                                   length,
                                   pieces,
                                   1 / logit_shrink,
                                   take(pieces),
                                   take(pieces),
                                   states.data()};
    };
    const row_pointers<float> copy = take(vocabulary);
    const sequence_batch batch{.raw = in_pieces(from.rows()),
                               .penalized = in_pieces({copy.data, copy.stride}),
                               .copy = copy,
                               .candidates = take(vocabulary),
                               .sequences = settings.elements(),
                               .seen = {marks.elements(), vocabulary},
                               .tokens = tokens,
                               .log_probabilities = to.elements(),
                               .is_greedy = op.is_greedy};
    const auto each_piece = [&](sequence_piece_step::kind step) {
        stream_rows(q, rows * pieces, length, sequence_piece_step{batch, step});
    };
    const index_t width = std::max(length, pieces);

    each_piece(sequence_piece_step::survey);
    if (!op.is_greedy) {
        stream_rows(q, rows, width, sequence_top_k_step{batch, false});
        each_piece(sequence_piece_step::gather);
        stream_rows(q, rows, width, sequence_top_k_step{batch, true});
        each_piece(sequence_piece_step::weigh_top_k);
        for (int pass = 0; pass < 2; ++pass) {
            stream_rows(q, rows, width, sequence_draw_step{batch, false});
            each_piece(sequence_piece_step::weigh_again);
        }
    }
    stream_rows(q, rows, width, sequence_draw_step{batch, true});
    to.commit();
    settings.commit();
    marks.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, sample_sequences);
