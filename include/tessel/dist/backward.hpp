// The data-parallel backward pass: computes the loss and gradients of a batch whose rows are
// divided among the ranks.
#pragma once

#include <tessel/dist/optimizer.hpp>
#include <tessel/nn/backward.hpp>

namespace tessel::detail {

/// Each rank's loss is a mean over its own rows. Weighting it by the rank's fraction of all rows
/// makes the sum over ranks the mean over the whole batch.
struct batch_share {
    index_t own_rows;
    index_t all_rows;
    float gradient_scale;

    TESSEL_INLINE float fraction() const {
        return static_cast<float>(own_rows) / static_cast<float>(all_rows);
    }
};

struct scale_by_share {
    batch_share* share;
    const float* loss_scale;

    TESSEL_INLINE void operator()(index_t) const {
        share->gradient_scale = *loss_scale * share->fraction();
    }
};

struct weigh_loss {
    float* loss;
    const batch_share* share;

    TESSEL_INLINE void operator()(index_t) const {
        // A rank with no rows has a mean of NaN. It contributes 0, unless no rank has any rows.
        *loss = share->own_rows == 0 && share->all_rows > 0 ? 0 : *loss * share->fraction();
    }
};

template <class Backend, class Loss, class Target>
void count_rows(const basic_stream<Backend>& s, const tensor_view<index_t, 0, Backend>& count,
                const Loss& loss, const Target& target) {
    if constexpr (std::derived_from<Loss, nn::cross_entropy>) {
        const op_scope scope(s, "count labels", count, target);
        const auto labels = as_vector(s, typed(target));
        for_each_row(scope.queue(), 1, target.size(),
                     count_labels{count.data(), labels, loss.ignore_index});
    } else {
        fill(s, count, target.extent(0));
    }
}

enum class gradients : bool { stay, are_sent };

template <class T, class Rule, class Backend, class X, class Loss, class Target>
tensor<float, 0, Backend> shared_backward(const nn::sequential<T, Backend>& model,
                                          dist::optimizer<T, Rule, Backend>& optimizer, const X& x,
                                          const Loss& loss, const Target& target, double weight,
                                          gradients fate) {
    auto& buckets = buckets_of(optimizer);
    const auto& ranks = buckets.ranks();
    const auto& s = ranks.stream();
    if (model.stream() != s) fail("dist::backward", "the optimizer was made for another model");
    if (buckets.any_sent()) {
        fail("dist::backward", "the gradients have been sent, so a step must come next; use "
                               "dist::accumulate for all but the last batch of a step");
    }

    // Both small all-reduces overlap other work: that of the row counts runs during the forward
    // pass, and that of the losses during the backward pass.
    tensor<batch_share, 0, Backend> share(s, {});
    const auto field = [&](auto member) { return member_of(share.view(), member); };
    count_rows(s, field(&batch_share::own_rows), loss, target);
    ranks.start({message_of(message_kind::all_reduce, field(&batch_share::all_rows),
                            field(&batch_share::own_rows))});
    const auto forward = model.forward({.stream = s, .training = true}, x);
    ranks.finish();

    keep_alive(s, optimizer.loss_scale());
    for_each(s, 1, scale_by_share{share.data(), optimizer.loss_scale().data()});
    tensor<float, 0, Backend> value(s, {});
    const nn::rows<T, Backend> slope(s, forward.output.shape());
    loss(s,
         loss_options<Backend>{.weight = weight,
                               .gradient_scale = field(&batch_share::gradient_scale)},
         value.view(), slope.view(), forward.output.view(), target);
    for_each(s, 1, weigh_loss{value.data(), share.data()});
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
    return detail::shared_backward(model, optimizer, x, loss, detail::read_only(target), weight,
                                   detail::gradients::are_sent);
}

/// The same without sending the gradients, for all but the last of several batches in one step.
template <class T, class Rule, class Backend, viewable X, class Loss, viewable Target>
tensor<float, 0, Backend> accumulate(const nn::sequential<T, Backend>& model,
                                     optimizer<T, Rule, Backend>& optimizer, const X& x,
                                     const Loss& loss, const Target& target, double weight) {
    return detail::shared_backward(model, optimizer, x, loss, detail::read_only(target), weight,
                                   detail::gradients::stay);
}

} // namespace tessel::dist
