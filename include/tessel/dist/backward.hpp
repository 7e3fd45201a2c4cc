// The data-parallel backward pass: computes the loss and gradients of a batch whose rows are
// divided among the ranks.
#pragma once

#include <tessel/dist/optimizer.hpp>
#include <tessel/nn/backward.hpp>

namespace tessel::detail {

enum class gradients : bool { stay, are_sent };

/// Each rank's loss is a mean over its own targets. Weighting it by their share of all the targets
/// makes the sum over ranks the mean over the whole batch. `total` is this rank's count over all
/// the parts of that batch, or empty if there is only this part.
template <class T, class Rule, class Backend, class X, class Loss, class Target>
tensor<float, 0, Backend> shared_backward(const nn::sequential<T, Backend>& model,
                                          dist::optimizer<T, Rule, Backend>& optimizer, const X& x,
                                          const Loss& loss, const Target& target, double weight,
                                          const count_argument<Backend>& total, gradients fate) {
    prepare_backward(optimizer, model);
    auto& buckets = buckets_of(optimizer);
    const auto& ranks = buckets.ranks();
    const auto& s = ranks.stream();
    if (model.stream() != s) fail("dist::backward", "the optimizer was made for another model");
    buckets.refuse_if_sent();

    // Both small all-reduces overlap other work: that of the counts runs during the forward
    // pass, and that of the losses during the backward pass.
    const auto own = nn::count_targets(s, loss, target);
    tensor<index_t, 0, Backend> all(s, {});
    ranks.start(
        {message_of(message_kind::all_reduce, all.view(), total.empty() ? own.view() : total)});
    const auto forward = model.forward({.stream = s, .training = true}, x);
    ranks.finish();

    tensor<float, 0, Backend> scale(s, {});
    scale_by_share<Backend>(s, scale, optimizer.loss_scale(), own, all);
    tensor<float, 0, Backend> value(s, {});
    const nn::rows<T, Backend> slope(s, forward.output.shape());
    loss(s, loss_options<Backend>{.weight = weight, .gradient_scale = scale}, value.view(),
         slope.view(), forward.output.view(), target);
    scale_by_share<Backend>(s, value, value, own, all);
    ranks.start({message_of(message_kind::all_reduce, value.view(), value.view())});

    if (fate == gradients::are_sent) {
        buckets.send_during([&] { forward.backward(slope); });
        buckets.complete();
    } else {
        forward.backward(slope);
        ranks.finish();
    }
    return value;
}

} // namespace tessel::detail

namespace tessel::dist {

/// As `nn::backward`, for a batch of which each rank has some rows, or none. The loss that all
/// ranks get, and the gradients that the next step uses, are those of the whole batch: `loss` must
/// be a mean over rows. Gradients are summed across the ranks while the pass still runs.
template <class T, class Rule, class Backend, viewable X, class Loss, viewable Target>
tensor<float, 0, Backend> backward(const nn::sequential<T, Backend>& model,
                                   optimizer<T, Rule, Backend>& optimizer, const X& x,
                                   const Loss& loss, const Target& target, double weight = 1) {
    return detail::shared_backward(model, optimizer, x, loss, detail::read_only(target), weight, {},
                                   detail::gradients::are_sent);
}

/// The same for the last part of a larger batch. `total` is what `nn::count_targets` gave for this
/// rank's rows of all the parts; the ranks' totals are added up here.
template <class T, class Rule, class Backend, viewable X, class Loss, viewable Target>
tensor<float, 0, Backend> backward(const nn::sequential<T, Backend>& model,
                                   optimizer<T, Rule, Backend>& optimizer, const X& x,
                                   const Loss& loss, const Target& target,
                                   const detail::count_argument<Backend>& total) {
    detail::check_count("dist::backward", total);
    return detail::shared_backward(model, optimizer, x, loss, detail::read_only(target), 1, total,
                                   detail::gradients::are_sent);
}

/// The same without sending the gradients, for all but the last part.
template <class T, class Rule, class Backend, viewable X, class Loss, viewable Target>
tensor<float, 0, Backend> accumulate(const nn::sequential<T, Backend>& model,
                                     optimizer<T, Rule, Backend>& optimizer, const X& x,
                                     const Loss& loss, const Target& target,
                                     const detail::count_argument<Backend>& total) {
    detail::check_count("dist::accumulate", total);
    return detail::shared_backward(model, optimizer, x, loss, detail::read_only(target), 1, total,
                                   detail::gradients::stay);
}

/// The same for `weight` times the mean loss of this part alone.
template <class T, class Rule, class Backend, viewable X, class Loss, viewable Target>
tensor<float, 0, Backend> accumulate(const nn::sequential<T, Backend>& model,
                                     optimizer<T, Rule, Backend>& optimizer, const X& x,
                                     const Loss& loss, const Target& target, double weight) {
    return detail::shared_backward(model, optimizer, x, loss, detail::read_only(target), weight, {},
                                   detail::gradients::stay);
}

} // namespace tessel::dist
