// From a loss that is written with arrays to the gradients of parameters.
#pragma once

#include <tessel/ndarray/gradients.hpp>
#include <tessel/nn/module.hpp>
#include <tessel/nn/optimizer.hpp>

#include <functional>

namespace tessel::detail::inline TESSEL_ARRAYS {

using loss_function = std::function<ndarray()>;

struct pass_options {
    ndarray weight = {};     ///< multiplies the loss and its gradients; by default 1
    ndarray loss_scale = {}; ///< multiplies the gradients alone
    /// See `pass_listener`.
    std::function<void(const node& reader, index_t pending)> listener = nullptr;
};

/// Calls `loss`, adds to the gradients of `parameters`, and gives the weighted loss.
ndarray run_training_pass(const std::vector<nn::any_parameter>& parameters,
                          const loss_function& loss, const pass_options& options);

/// A number, or an array of one, as an array with no axes.
ndarray one_number(const stream& s, const char* role, const array_or_scalar& x);

/// The `weight` of `pass_options`, which is no array for the number 1.
ndarray as_weight(const stream& s, const array_or_scalar& weight);

/// The same pass for an optimizer's parameters, with its loss scale.
template <class Optimizer>
ndarray run_training_pass(const Optimizer& optimizer, const loss_function& loss,
                          const array_or_scalar& weight, pass_options options) {
    const auto parameters = prepare_backward(optimizer);
    const stream& s = stream_of(parameters.front());
    options.weight = as_weight(s, weight);
    if (scales_loss(optimizer)) options.loss_scale = ndarray(s, optimizer.loss_scale());
    return run_training_pass({parameters.begin(), parameters.end()}, loss, options);
}

using segment_function = std::function<arrays(const arrays&)>;

arrays call_recomputed(const segment_function& f, const arrays& inputs);

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::nn::inline TESSEL_ARRAYS {

/// Calls `loss()`, which gives one float, and adds the gradients of `weight` times that to those of
/// the optimizer's parameters, with its loss scale. All other parameters are constants. It gives
/// the weighted loss, on the device. If it fails part of the way back, it zeroes the gradients.
template <class T, class Rule>
ndarray backward(const optimizer<T, Rule>& optimizer, const detail::loss_function& loss,
                 const array_or_scalar& weight = 1) {
    return detail::run_training_pass(optimizer, loss, weight, {});
}

/// The same for all the trainable parameters of a model, without loss scaling.
ndarray backward(const module& model, const detail::loss_function& loss,
                 const array_or_scalar& weight = 1);

/// Activation checkpointing. It gives `f(inputs...)`, which is an array or a vector of them, but
/// keeps only the inputs for the backward pass, and calls a copy of `f` again there. `f` may hold
/// modules and constants. Every other array that needs a gradient must be an input.
template <class F, std::derived_from<ndarray>... Arrays>
auto recompute(F f, const Arrays&... inputs) {
    const auto flat = [f = std::move(f)](const detail::arrays& given) {
        return [&]<std::size_t... Index>(std::index_sequence<Index...>) -> detail::arrays {
            return detail::as_list(f(given[Index]...));
        }(std::index_sequence_for<Arrays...>{});
    };
    detail::arrays results = detail::call_recomputed(flat, {inputs...});
    if constexpr (std::convertible_to<std::invoke_result_t<const F&, const Arrays&...>, ndarray>) {
        return results[0];
    } else {
        return results;
    }
}

} // namespace tessel::nn::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/training.hpp>
#endif
