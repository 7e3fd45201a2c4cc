// Choosing tokens from logits, without sorting and without leaving the device.
#pragma once

#include <tessel/core/random.hpp>
#include <tessel/ops/argmax.hpp>

namespace tessel {

struct sample_options {
    /// Divides the logits. 0 is greedy: the first of the likeliest tokens.
    float temperature = 1;
    /// Keeps this many of the likeliest tokens, and any that tie with the last. 0 keeps all.
    index_t top_k = 0;
    /// Of those, keeps the fewest likeliest that have this share of their probability, and any
    /// ties.
    float top_p = 1;
};

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

/// A row of weights from 0 to 1, of which those at or above a floor are in the draw.
template <class Team>
struct lottery {
    const Team& team;
    const float* weights;
    index_t count;

    TESSEL_INLINE float mass(float floor, index_t begin, index_t end) const {
        const float* const part = weights + begin;
        return team.first(end - begin).reduce(0.0F, plus{}, [=](index_t j) {
            return select(part[j] >= floor, part[j], 0.0F);
        });
    }

    /// A floor that keeps the `k` largest. Positive floats are ordered as their bits are.
    TESSEL_INLINE float floor_of_top(index_t k) const {
        std::uint32_t enough = 0;
        for (std::uint32_t too_few = to_bits(1.0F) + 1; too_few - enough > 1;) {
            const std::uint32_t middle = enough + (too_few - enough) / 2;
            const float floor = from_bits(middle);
            const int kept =
                team.reduce(0, plus{}, [&](index_t j) { return weights[j] >= floor ? 1 : 0; });
            if (kept == k) return floor;
            (kept > k ? enough : too_few) = middle;
        }
        return from_bits(enough);
    }

    /// The token at the share `ticket` of the weight in the draw. No rounding leads into an empty
    /// half.
    TESSEL_INLINE index_t draw(float floor, float ticket) const {
        index_t begin = 0;
        for (index_t end = count; end - begin > 1;) {
            const index_t middle = begin + (end - begin) / 2;
            const float left = mass(floor, begin, middle);
            const float right = mass(floor, middle, end);
            if (end - begin == count) ticket *= left + right;
            if (ticket < left || right == 0) {
                end = middle;
            } else {
                begin = middle;
                ticket -= left;
            }
        }
        return begin;
    }
};

/// Turns logits into weights of which the largest is 1.
template <class In>
struct weigh_row {
    row_pointers<float> weights;
    row_pointers<const In> logits;
    float sharpness;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const In* const from = logits[row];
        float* const to = weights[row];
        const auto logit = [=](index_t j) { return static_cast<float>(from[j]); };
        const index_t best = first_best<larger>(team, logit);
        if (const float peak = logit(best); is_finite(peak)) {
            team.each([&](index_t j) { to[j] = exp((logit(j) - peak) * sharpness); });
        } else {
            team.each([=](index_t j) { to[j] = j == best ? 1 : 0; });
        }
    }
};

template <class Token, class Step>
struct draw_row {
    Token* tokens;
    row_pointers<const float> weights;
    index_t count;
    random_key key;
    const Step* step;
    sample_options options;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const index_t token = choose(lottery<Team>{team, weights[row], count}, row);
        team.once([&] { tokens[row] = static_cast<Token>(token); });
    }

    /// A token outside the top p is refused, along with all that are no likelier, and the draw is
    /// repeated. That leaves the others' odds as they were, and mostly takes one round.
    template <class Team>
    TESSEL_INLINE index_t choose(const lottery<Team>& odds, index_t row) const {
        const bool has_top_k = options.top_k > 0 && options.top_k < count;
        float floor = has_top_k ? odds.floor_of_top(options.top_k) : 0;
        const float nucleus = options.top_p < 1 ? options.top_p * odds.mass(floor, 0, count) : 0;
        const random_key now{key.seed, key.sequence + static_cast<std::uint64_t>(*step)};
        for (index_t ticket = row << 32;; ++ticket) {
            const index_t token = odds.draw(floor, now.uniform(ticket));
            if (options.top_p == 1 || odds.weights[token] == 1) return token;
            floor = from_bits(to_bits(odds.weights[token]) + 1);
            if (odds.mass(floor, 0, count) < nucleus) return token;
        }
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Draws `tokens` [rows] from the softmax of `logits` [rows, vocabulary]. The integer scalar
/// `step`, which is on the device, is added to the key's sequence, so that a graph draws anew when
/// it changes: pass `cache.length()`. A logit of -inf is never drawn. A row with NaN, +inf or only
/// -inf gives what `argmax` does.
template <class Backend, writable Tokens, viewable Logits, viewable Step>
void sample(const basic_stream<Backend>& s, Tokens&& tokens, const Logits& logits, random_key key,
            const Step& step, const sample_options& options = {}) {
    using namespace detail;
    require_kernels<Backend>();
    static_assert(rank_v<Tokens> == 1 && rank_v<const Logits> == 2 && rank_v<const Step> == 0 &&
                      std::integral<value_t<const Step>>,
                  "the tokens are a vector, the logits a matrix, and the step an integer scalar");
    const auto [rows, count] = logits.shape().values;
    if (tokens.extent(0) != rows)
        fail("sample", "the logits are ", logits.shape(), " but the tokens are ", tokens.shape());
    if (!(options.temperature >= 0) || !is_finite(options.temperature))
        fail("sample", "the temperature must be finite and 0 or more, not ", options.temperature);
    if (options.top_k < 0) fail("sample", "top_k must be 0 or more, not ", options.top_k);
    if (!(options.top_p > 0 && options.top_p <= 1))
        fail("sample", "top_p must be above 0 and at most 1, not ", options.top_p);
    if (step.empty())
        fail("sample", "the step has no memory; make it with a stream and the shape {}");
    if (options.temperature == 0)
        return checked_arg_best<larger>(s, "sample", tokens.view(), read_only(logits), -1);
    check_output("sample", tokens.view(), {logits.view(), step.view()}, in_place::refused);
    if (rows == 0) return;
    if (count == 0 || count > highest<int>)
        fail("sample", "the vocabulary of ", logits.shape(), " is empty or too large");
    check_index_type<value_t<Tokens>>("sample", count);

    const op_scope scope(s, "sample", tokens.view(), logits.view(), step.view());
    const auto from = as_rows(s, read_only(logits));
    const auto to = as_flat(s, tokens.view());
    tensor<float, 2, Backend> weights(s, {rows, count});
    const float sharpness = minimum(1 / options.temperature, 0x1p127F);
    for_each_row(scope.queue(), rows, count,
                 weigh_row<value_t<const Logits>>{{weights.data(), count}, from.rows(), sharpness});
    for_each_row(scope.queue(), rows, count,
                 draw_row<value_t<Tokens>, value_t<const Step>>{
                     to.view().data(), {weights.data(), count}, count, key, step.data(), options});
    to.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
