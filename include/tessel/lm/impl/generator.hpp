// The definitions behind <tessel/lm/generator.hpp>.
#pragma once

#include <tessel/lm/generator.hpp>
#include <tessel/lm/impl/cache.hpp>

#include <algorithm>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// The cache takes room for at most this many new tokens ahead, since most texts end long before
/// their limit.
inline constexpr index_t tokens_ahead = 256;

inline index_t shared_length(std::span<const int> a, std::span<const int> b) {
    return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

} // namespace tessel::detail::language::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

TESSEL_LM_ONCE generator::generator(const decoder& model, const generator_options& options)
    : model_(model), cache_(model, {options.batch, options.context, options.cache_type}),
      sampler_(model.stream(), options.batch, model.config().vocabulary),
      rows_(static_cast<std::size_t>(options.batch)) {}

TESSEL_LM_ONCE index_t generator::add(std::vector<int> prompt, const generation_options& options) {
    const index_t length = std::ssize(prompt);
    if (length == 0) detail::fail("generate", "the prompt has no tokens");
    if (length > cache_.context())
        detail::fail("generate", "the prompt has ", length, " tokens, but the context is ",
                     cache_.context());
    detail::language::check_tokens("generate", prompt, model_.config().vocabulary);
    detail::check_generation_options(options);
    if (!options.stop.empty())
        detail::fail("generate",
                     "lm::generator has no text to find stop strings in; use lm::session");
    const index_t most = cache_.context() + 1; // enough that the context ends the sequence first
    const index_t last_length = length + std::min(options.max_tokens.value_or(most), most);
    waiting_.push_back({added_, std::move(prompt), options, last_length});
    if (!options.end_tokens) waiting_.back().options.end_tokens = model_.config().end_tokens;
    return added_++;
}

TESSEL_LM_ONCE void generator::cancel(index_t sequence) {
    if (sequence < 0 || sequence >= added_)
        detail::fail("cancel", "there is no sequence ", sequence, "; there have been ", added_);
    const auto is_it = [sequence](const sequence_state& one) { return one.number == sequence; };
    std::erase_if(waiting_, is_it);
    const index_t row =
        std::find_if(rows_.begin(), rows_.begin() + running_, is_it) - rows_.begin();
    if (row < running_) retire(row);
}

TESSEL_LM_ONCE std::vector<generated_token> generator::step() {
    if (!busy()) return {};
    const bool admits = !waiting_.empty() && running_ < std::ssize(rows_);
    cache_.check_weights(/*compares_checksums=*/admits);
    replace_stale_keys();
    return admits ? admit() : decode();
}

TESSEL_LM_ONCE void generator::replace_stale_keys() {
    for (index_t row = 0; row < std::ssize(rows_); ++row) {
        if (cache_.extent_of(row).is_stale) cache_.shorten(row, 0);
        if (row >= running_) continue;
        const std::span<const int> tokens(rows_[static_cast<std::size_t>(row)].tokens);
        const auto held = static_cast<std::size_t>(cache_.length(row));
        if (held + 1 < tokens.size())
            cache_.extend(row, tokens.first(tokens.size() - 1).subspan(held), 0);
    }
}

TESSEL_LM_ONCE std::vector<generated_token> generator::admit() {
    using namespace detail::language;
    const sequence_state& next = waiting_.front();
    const std::span<const int> prompt(next.tokens);
    // The last token is always read, for its logits.
    const auto reusable_in = [&](index_t row) {
        const std::vector<int>& held = rows_[static_cast<std::size_t>(row)].tokens;
        return std::min<index_t>(
            {shared_length(held, prompt), cache_.length(row), std::ssize(prompt) - 1});
    };
    // Of the rows that save the most work, the one that holds the least loses the least.
    const auto merit_of = [&](index_t row) {
        return std::pair(reusable_in(row), -cache_.length(row));
    };
    index_t best = running_;
    for (index_t row = running_ + 1; row < std::ssize(rows_); ++row) {
        if (merit_of(row) > merit_of(best)) best = row;
    }
    // Room for all the prompts that are about to join saves moving the cache for each.
    const index_t joining = std::min<index_t>(std::ssize(waiting_), std::ssize(rows_) - running_);
    index_t longest = 0;
    for (auto one = waiting_.begin(); one != waiting_.begin() + joining; ++one)
        longest = std::max(longest,
                           std::min(one->last_length - 1, std::ssize(one->tokens) + tokens_ahead));
    cache_.reserve(std::max(best + 1, running_ + joining), longest);
    const index_t row = running_;
    exchange(row, best);

    const index_t reused = cache_.shorten(row, reusable_in(row));
    sequence_state& state = rows_[static_cast<std::size_t>(row)] = next;
    state.reused = reused;
    const ndarray logits = cache_.extend(row, prompt.subspan(static_cast<std::size_t>(reused)), 1);
    sampler_.start(row, state.options, prompt);
    sampler_.draw(logits, row);
    waiting_.pop_front();
    ++running_;
    return collect(row, logits);
}

TESSEL_LM_ONCE std::vector<generated_token> generator::decode() {
    const ndarray last_tokens = detail::slice_along(sampler_.tokens(), 0, 0, running_);
    const auto draw = [&](const ndarray& logits) { sampler_.draw(logits); };
    return collect(0, cache_.step(last_tokens, sampler_.is_greedy(0, running_) ? 0 : 1, draw));
}

/// Waits for the tokens of the rows that have just been drawn, and retires those that have ended.
TESSEL_LM_ONCE std::vector<generated_token> generator::collect(index_t first_row,
                                                               const ndarray& logits) {
    std::vector<generated_token> drawn;
    for (const auto& [token, log_probability] : sampler_.choices(first_row, logits.extent(0))) {
        const index_t i = std::ssize(drawn);
        sequence_state& state = rows_[static_cast<std::size_t>(first_row + i)];
        state.tokens.push_back(token);
        const std::vector<int>& ends = state.options.end_tokens.value();
        const index_t length = std::ssize(state.tokens);
        const finish_reason finish = std::count(ends.begin(), ends.end(), token) > 0
                                         ? finish_reason::end_token
                                     : length >= state.last_length ? finish_reason::max_tokens
                                     : length > cache_.context()   ? finish_reason::context_full
                                                                   : finish_reason::none;
        drawn.push_back({state.number, token, log_probability, finish, state.reused, logits[i]});
    }
    // Retiring moves the last row, so the last ones go first.
    for (index_t i = std::ssize(drawn) - 1; i >= 0; --i) {
        if (drawn[static_cast<std::size_t>(i)].finish != finish_reason::none) retire(first_row + i);
    }
    return drawn;
}

TESSEL_LM_ONCE void generator::exchange(index_t row, index_t other) {
    if (row == other) return;
    cache_.exchange(row, other);
    sampler_.swap(row, other);
    std::swap(rows_[static_cast<std::size_t>(row)], rows_[static_cast<std::size_t>(other)]);
}

TESSEL_LM_ONCE void generator::retire(index_t row) {
    exchange(row, running_ - 1);
    --running_;
}

} // namespace tessel::lm::inline TESSEL_ARRAYS
