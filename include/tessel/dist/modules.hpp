// Data-parallel training of modules. Include <tessel/modules.hpp> too.
#pragma once

#include <tessel/core/push_macros.inc>

#include <tessel/dist/backward.hpp>
#include <tessel/dist/checkpoint.hpp>
#include <tessel/ndarray/manipulation.hpp>
#include <tessel/ndarray/operators.hpp>
#include <tessel/ndarray/types.hpp>
#include <tessel/nn/training.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Each rank's loss is a mean over its own `count` targets. Weighting it by their share of all the
/// targets makes the sum over ranks the mean over the whole batch.
template <class T, class Rule>
ndarray shared_pass(dist::optimizer<T, Rule>& optimizer, const loss_function& loss,
                    const array_or_scalar& count, double weight, gradients fate) {
    auto& buckets = buckets_of(optimizer);
    buckets.refuse_if_sent();
    const auto& ranks = buckets.ranks();
    const auto sum_over_ranks = [&](const ndarray& own) {
        ndarray total = tessel::clone(own);
        dist::all_reduce(ranks, total.as<float, 0>(), total.as<const float, 0>());
        return total;
    };
    const ndarray own = astype(one_number(ranks.stream(), "count", count), dtype::f32);
    const ndarray share = own / sum_over_ranks(own) * weight;

    pass_options options;
    if (fate == gradients::are_sent) {
        options.listener = [&](const node&, index_t pending) {
            buckets.send_parameters_from(pending);
        };
    }
    const ndarray value = run_training_pass(local_part(optimizer), loss, share, options);
    if (fate == gradients::are_sent) buckets.complete();
    // The mean over no targets is NaN.
    return sum_over_ranks(where(own > 0, astype(value, dtype::f32), 0));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::dist::inline TESSEL_ARRAYS {

/// As `nn::backward`, for a batch of which each rank has a part. `loss()` is the mean over this
/// rank's `count` targets, which is a number or an array of one. The loss that all ranks get, and
/// the gradients that the next step uses, are `weight` times those of the whole batch. Gradients
/// are summed across the ranks while the pass still runs.
template <class T, class Rule>
ndarray backward(optimizer<T, Rule>& optimizer, const detail::loss_function& loss,
                 const array_or_scalar& count, double weight = 1) {
    return detail::shared_pass(optimizer, loss, count, weight, detail::gradients::are_sent);
}

/// The same without sending the gradients, for all but the last batch of a step.
template <class T, class Rule>
ndarray accumulate(optimizer<T, Rule>& optimizer, const detail::loss_function& loss,
                   const array_or_scalar& count, double weight) {
    return detail::shared_pass(optimizer, loss, count, weight, detail::gradients::stay);
}

} // namespace tessel::dist::inline TESSEL_ARRAYS

#include <tessel/core/pop_macros.inc>
