// The kernels of an optimizer's step. `sum_gradient_squares` starts the gradient norm. `plan_step`
// finishes it, and decides the clipping, the loss scale and each group's learning rate.
// `update_weights` then applies the rule and zeroes the gradients. All state that changes between
// steps is on the device, so a step needs no wait and can be captured in a graph.
#pragma once

#include <tessel/backend/shared/sum_range.hpp>
#include <tessel/core/operators.hpp>
#include <tessel/nn/update_rules.hpp>

#include <algorithm>

namespace tessel::detail {

inline constexpr index_t update_chunk = 1024;

/// The length of the chunk that starts at `first`, in elements that stop at `end`.
inline int chunk_length(index_t first, index_t end) {
    return static_cast<int>(std::min(update_chunk, end - first));
}

/// Up to `update_chunk` elements of one parameter. A list of these lets one launch update all the
/// parameters (a multi-tensor apply).
template <class T>
struct parameter_chunk {
    compute_t<T>* master;
    T* compute_copy;
    compute_t<T>* gradient;
    compute_t<T>* moments[2];
    int length;
    int group = 0;
};

/// What all the groups of an optimizer share.
struct optimizer_state {
    index_t steps;
    index_t good_steps; // since the loss scale last changed
    float loss_scale;
    float gradient_norm;
    // `plan_step` sets these for `update_weights`.
    bool skipped;
    double gradient_factor;
};

/// The update of weights of the type `M`, which is float or double.
template <class M, class Rule>
TESSEL_INLINE auto update_at(const Rule& rule, index_t step, double rate) {
    if constexpr (std::same_as<M, float>) {
        return rule.at(step, rate);
    } else {
        return rule.template at<M>(step, rate);
    }
}

template <class Rule, class M>
struct group_state {
    Rule rule;
    nn::schedule schedule;
    decltype(update_at<M>(Rule{}, 1, 1)) update = {}; // `plan_step` sets it for `update_weights`
};

template <class T>
struct sum_gradient_squares {
    double* squares; // the square of a norm that fits a float may not
    const parameter_chunk<T>* chunks;
    const float* loss_scale;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t index) const {
        const compute_t<T>* const gradient = chunks[index].gradient;
        const float unscale = 1 / *loss_scale;
        const auto sum = sum_in_range<compute_t<T>, true>(
            team.first(chunks[index].length), [=](index_t j) { return gradient[j] * unscale; });
        team.once([&] { squares[index] = double{sum.total} / sum.scale / sum.scale; });
    }
};

struct sum_into_first {
    double* values;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        const double total = team.reduce(0.0, plus{}, [this](index_t j) { return values[j]; });
        team.once([&] { values[0] = total; });
    }
};

template <class Rule, class M>
struct plan_step {
    optimizer_state* state;
    group_state<Rule, M>* groups;
    index_t group_count;
    const double* squares; // one for each chunk, or none if the norm is not needed
    M max_norm;
    bool scales_loss;
    nn::loss_scaling scaling;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        const double total = team.reduce(0.0, plus{}, [this](index_t j) { return squares[j]; });
        team.once([&] { plan(*state, static_cast<M>(sqrt(total))); });
    }

private:
    TESSEL_INLINE void plan(optimizer_state& s, M norm) const {
        s.gradient_norm = static_cast<float>(norm);
        s.gradient_factor =
            (max_norm > 0 ? minimum(max_norm / (norm + M(1e-6)), 1) : 1) / s.loss_scale;
        s.skipped = scales_loss && !is_finite(norm);
        if (s.skipped) {
            // The scale has a floor, because once it reached 0 it could never grow again.
            s.loss_scale = maximum(s.loss_scale * scaling.backoff, 0x1p-14F);
            s.good_steps = 0;
            return;
        }
        for (group_state<Rule, M>* g = groups; g != groups + group_count; ++g)
            g->update =
                update_at<M>(g->rule, s.steps + 1, g->rule.learning_rate * g->schedule(s.steps));
        ++s.steps;
        if (scales_loss && ++s.good_steps >= scaling.growth_interval) {
            if (is_finite(s.loss_scale * scaling.growth)) s.loss_scale *= scaling.growth;
            s.good_steps = 0;
        }
    }
};

template <class T, class Rule>
struct update_weights {
    const parameter_chunk<T>* chunks;
    const optimizer_state* state;
    const group_state<Rule, compute_t<T>>* groups;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& whole, index_t index) const {
        const parameter_chunk<T> c = chunks[index];
        const Team team = whole.first(c.length);
        if (state->skipped) return team.each([=](index_t j) { c.gradient[j] = 0; });
        const auto update = groups[c.group].update;
        const auto factor = static_cast<compute_t<T>>(state->gradient_factor);
        team.each([=](index_t j) {
            const compute_t<T> weight =
                update(c.master[j], c.gradient[j] * factor, c.moments[0] + j, c.moments[1] + j);
            c.master[j] = weight;
            if constexpr (narrow_float<T>) put(c.compute_copy[j], weight);
            c.gradient[j] = 0;
        });
    }
};

} // namespace tessel::detail
