// From a batch to the gradients of a model's parameters.
#pragma once

#include <tessel/nn/optimizer.hpp>
#include <tessel/ops/loss.hpp>

namespace tessel::nn {

// A loss is a functor `(s, loss_options, loss, gradient, output, target)`, as your own can be.

struct cross_entropy {
    index_t ignore_index = -100;
    double label_smoothing = 0;

    template <class Backend, class... Views>
    void operator()(const basic_stream<Backend>& s, loss_options<Backend> options,
                    const Views&... views) const {
        options.ignore_index = ignore_index;
        options.label_smoothing = label_smoothing;
        tessel::cross_entropy(s, views..., options);
    }
};

struct mse {
    template <class Backend, class... Views>
    void operator()(const basic_stream<Backend>& s, const loss_options<Backend>& options,
                    const Views&... views) const {
        tessel::mse(s, views..., options);
    }
};

struct bce_with_logits {
    template <class Backend, class... Views>
    void operator()(const basic_stream<Backend>& s, const loss_options<Backend>& options,
                    const Views&... views) const {
        tessel::bce_with_logits(s, views..., options);
    }
};

/// Runs `model` on x in training mode, and adds the gradients of `weight` times the loss to its
/// parameters', scaled as `optimizer` expects. Gives that loss, on the device. To accumulate over n
/// batches, call it for each with a weight of 1 / n, then step once. If it fails part of the way
/// back, it zeroes the gradients, as they hold a part of this batch.
template <class T, class Rule, class Backend, viewable X, class Loss, viewable Target>
tensor<float, 0, Backend> backward(const sequential<T, Backend>& model,
                                   const optimizer<T, Rule, Backend>& optimizer, const X& x,
                                   const Loss& loss, const Target& target, double weight = 1) {
    const auto& s = model.stream();
    const auto [output, propagate, path] = model.forward({.stream = s, .training = true}, x);
    tensor<float, 0, Backend> value(s, {});
    const rows<T, Backend> slope(s, output.shape());
    loss(s, loss_options<Backend>{.weight = weight, .gradient_scale = optimizer.loss_scale()},
         value.view(), slope.view(), output.view(), detail::read_only(target));
    try {
        propagate(slope);
    } catch (...) {
        optimizer.zero_gradients();
        throw;
    }
    return value;
}

} // namespace tessel::nn
