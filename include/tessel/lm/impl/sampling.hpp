// The definitions of lm/sampling.hpp.
#pragma once

#include <tessel/lm/sampling.hpp>
#include <tessel/ops/sample_sequences.hpp>

#include <cmath>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE token_sampler::token_sampler(const stream& s, index_t rows, index_t vocabulary)
    : stream_(s), is_greedy_(static_cast<std::size_t>(rows), true),
      sequences_(upload(s, std::vector<sequence_sampling>(is_greedy_.size()))),
      seen_(zeros<std::uint8_t>(s, {rows, vocabulary})), choices_(zeros<int>(s, {2, rows})),
      tokens_(s, reshape(slice(choices_, 0, 0, 1), {rows})) {}

TESSEL_LM_ONCE void token_sampler::start(index_t row, const lm::generation_options& options,
                                         std::span<const int> tokens) {
    check_generation_options(options);
    const index_t vocabulary = seen_.extent(1);
    std::vector<std::uint8_t> seen(static_cast<std::size_t>(vocabulary));
    for (const int token : tokens) {
        if (token < 0 || token >= vocabulary)
            fail("generate", "the token ", token, " is not in the vocabulary of ", vocabulary);
        seen[static_cast<std::size_t>(token)] = 1;
    }
    const float min_p = options.min_p.value_or(0);
    const std::array settings{
        sequence_sampling{.key = {options.seed, tokens.size()},
                          .top_k = options.top_k.value_or(0),
                          .temperature = options.temperature.value_or(0),
                          .top_p = options.top_p.value_or(1),
                          .log_min_p = min_p > 0 ? std::log(min_p) : -infinity<float>,
                          .repetition_penalty = options.repetition_penalty.value_or(1),
                          .gives_log_probability = options.log_probabilities}};
    copy(stream_, slice(sequences_, 0, row, row + 1), host_view(settings));
    copy(stream_, slice(seen_, 0, row, row + 1), host_view(seen, {1, vocabulary}));
    is_greedy_[static_cast<std::size_t>(row)] = settings[0].temperature == 0;
}

TESSEL_LM_ONCE void token_sampler::swap(index_t row, index_t other) {
    if (row == other) return;
    const auto swap_in = [&](auto& all, int axis) {
        const auto first = slice(all, axis, row, row + 1);
        const auto second = slice(all, axis, other, other + 1);
        const auto kept = clone(stream_, first);
        copy(stream_, first, second);
        copy(stream_, second, kept);
    };
    swap_in(sequences_, 0);
    swap_in(seen_, 0);
    swap_in(choices_, 1);
    std::iter_swap(is_greedy_.begin() + row, is_greedy_.begin() + other);
}

TESSEL_LM_ONCE bool token_sampler::is_greedy(index_t first_row, index_t count) const {
    const auto first = is_greedy_.begin() + first_row;
    return std::count(first, first + count, true) == count;
}

TESSEL_LM_ONCE void token_sampler::draw(const ndarray& logits, index_t first_row) {
    const index_t count = logits.extent(0);
    const auto choices = slice(choices_, 1, first_row, first_row + count);
    any_view log_probabilities = reshape(slice(choices, 0, 1, 2), {count});
    log_probabilities.type = dtype::f32;
    dispatch(op::sample_sequences{is_greedy(first_row, count)}, stream_,
             {reshape(slice(choices, 0, 0, 1), {count}), log_probabilities,
              slice(sequences_, 0, first_row, first_row + count),
              slice(seen_, 0, first_row, first_row + count)},
             {logits.elements()});
}

TESSEL_LM_ONCE std::vector<token_choice> token_sampler::choices(index_t first_row,
                                                                index_t count) const {
    const std::vector<int> all = download(stream_, choices_);
    std::vector<token_choice> chosen;
    for (auto row = static_cast<std::size_t>(first_row); std::ssize(chosen) < count; ++row)
        chosen.push_back({all[row], __builtin_bit_cast(float, all.at(all.size() / 2 + row))});
    return chosen;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
