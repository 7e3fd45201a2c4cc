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

    bool operator==(const sample_options&) const = default;
};

} // namespace tessel

namespace tessel::op {

struct sample {
    static constexpr const char* name = "sample";
    static constexpr std::array outputs{operand("the tokens").of_rank(1)};
    static constexpr std::array inputs{operand("the logits").of_rank(2),
                                       operand("the step").of_rank(0)};
    using types = float_types;
    template <class T>
    using signatures = signature<any_integer, T, any_integer>;

    random_key key = {};
    sample_options options = {};

    static spec infer(const spec& logits, const spec&) { return {dtype::i64, {logits.extent(0)}}; }

    void validate(const spec& tokens, const spec& logits, const spec& step) const {
        if (tokens.extent(0) != logits.extent(0))
            fail(name, "the logits are ", logits.shape(), " but the tokens are ", tokens.shape());
        if (!(options.temperature >= 0) || !is_finite(options.temperature))
            fail(name, "the temperature must be finite and 0 or more, not ", options.temperature);
        if (options.top_k < 0) fail(name, "top_k must be 0 or more, not ", options.top_k);
        if (!(options.top_p > 0 && options.top_p <= 1))
            fail(name, "top_p must be above 0 and at most 1, not ", options.top_p);
        if (step.count == 0)
            fail(name, "the step has no memory; make it with a stream and the shape {}");
        const index_t vocabulary = logits.extent(1);
        if (options.temperature != 0 && tokens.count > 0 &&
            (vocabulary == 0 || vocabulary > detail::highest<int>))
            fail(name, "the vocabulary of ", logits.shape(), " is empty or too large");
        detail::check_arg_best(name, tokens, logits, -1);
    }

    bool operator==(const sample&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// A categorical distribution over a row of weights from 0 to 1. Top-k and top-p both come down to
/// a floor below which weights do not count. It is found by bisection, so nothing is sorted.
template <class Team>
struct categorical {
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

    /// Inverts the cumulative distribution at `uniform`, by bisection. A half with no weight is
    /// never entered, whatever the rounding of the sums.
    TESSEL_INLINE index_t draw(float floor, float uniform) const {
        index_t begin = 0;
        for (index_t end = count; end - begin > 1;) {
            const index_t middle = begin + (end - begin) / 2;
            const float left = mass(floor, begin, middle);
            const float right = mass(floor, middle, end);
            if (end - begin == count) uniform *= left + right;
            if (uniform < left || right == 0) {
                end = middle;
            } else {
                begin = middle;
                uniform -= left;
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
    float inverse_temperature;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const In* const from = logits[row];
        float* const to = weights[row];
        const auto logit = [=](index_t j) { return static_cast<float>(from[j]); };
        const index_t best = first_best<larger>(team, logit);
        if (const float row_max = logit(best); is_finite(row_max)) {
            team.each([&](index_t j) { to[j] = exp((logit(j) - row_max) * inverse_temperature); });
        } else {
            team.each([=](index_t j) { to[j] = j == best ? 1 : 0; });
        }
    }
};

struct draw_row {
    integer_vector tokens;
    row_pointers<const float> weights;
    index_t count;
    random_key key;
    integer_vector step;
    sample_options options;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const index_t token = choose(categorical<Team>{team, weights[row], count}, row);
        team.once([&] { tokens.set(row, token); });
    }

    /// A token outside the top p is refused, along with all that are no likelier, and the draw is
    /// repeated. That leaves the others' odds as they were, and mostly takes one round.
    template <class Team>
    TESSEL_INLINE index_t choose(const categorical<Team>& distribution, index_t row) const {
        const bool has_top_k = options.top_k > 0 && options.top_k < count;
        float floor = has_top_k ? distribution.floor_of_top(options.top_k) : 0;
        const float nucleus =
            options.top_p < 1 ? options.top_p * distribution.mass(floor, 0, count) : 0;
        const random_key now{key.seed, key.sequence + static_cast<std::uint64_t>(step[0])};
        for (index_t uniform = row << 32;; ++uniform) {
            const index_t token = distribution.draw(floor, now.uniform(uniform));
            if (options.top_p == 1 || distribution.weights[token] == 1) return token;
            floor = from_bits(to_bits(distribution.weights[token]) + 1);
            if (distribution.mass(floor, 0, count) < nucleus) return token;
        }
    }
};

template <class Backend, class T>
void run(const op::sample& op, const basic_stream<Backend>& s,
         const typed_view<any_integer>& tokens, const typed_view<const T>& logits,
         const typed_view<const any_integer>& step) {
    if (op.options.temperature == 0) return call(op::argmax{}, s, tokens, logits);
    const index_t rows = logits.extent(0);
    const index_t count = logits.extent(1);
    const auto from = as_rows(s, logits);
    tensor<float, 2, Backend> weights(s, {rows, count});
    const float inverse_temperature = minimum(1 / op.options.temperature, 0x1p127F);
    for_each_row(queue_of(s), rows, count,
                 weigh_row<T>{{weights.data(), count}, from.rows(), inverse_temperature});
    for_each_row(queue_of(s), rows, count,
                 draw_row{tokens, {weights.data(), count}, count, op.key, step, op.options});
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, sample);

namespace tessel::inline TESSEL_BUILD {

/// Draws `tokens` [rows] from the softmax of `logits` [rows, vocabulary]. The integer scalar
/// `step`, which is on the device, is added to the key's sequence, so that a graph draws anew when
/// it changes: pass `cache.length()`. A logit of -inf is never drawn. A row with NaN, +inf or only
/// -inf gives what `argmax` does.
template <class Backend, writable Tokens, viewable Logits, viewable Step>
void sample(const basic_stream<Backend>& s, Tokens&& tokens, const Logits& logits, random_key key,
            const Step& step, const sample_options& options = {}) {
    static_assert(rank_v<Tokens> == 1 && rank_v<const Logits> == 2 && rank_v<const Step> == 0 &&
                      std::integral<value_t<const Step>>,
                  "the tokens are a vector, the logits a matrix, and the step an integer scalar");
    detail::call(op::sample{key, options}, s, detail::integers(s, tokens), logits,
                 detail::integers(s, step));
}

TESSEL_EXPLAIN_MISUSE(sample, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
