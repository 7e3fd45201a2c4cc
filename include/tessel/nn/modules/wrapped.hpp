// An `nn::sequential` as a module.
#pragma once

#include <tessel/nn/module.hpp>
#include <tessel/nn/sequential.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A forward pass of layers, on arrays.
struct layers_pass {
    ndarray output;
    std::function<ndarray(const ndarray& dy)> backward;
};

using layers_function =
    std::function<layers_pass(const ndarray& x, bool training, bool needs_input_gradient)>;

/// Runs the layers of `owner`, and records them as one node if a gradient will pass through them.
ndarray call_layers(const nn::module& owner, const layers_function& forward, const ndarray& x);

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::modules::inline TESSEL_ARRAYS {

/// Takes floats [batch, in] through the layers, with their fused kernels, as one node of the graph.
/// Only `nn::backward` can differentiate it.
class wrapped : public nn::module {
public:
    /// The layers must have the model's type and stream.
    template <class T>
    wrapped(const nn::scope& where, nn::sequential<T> layers) : module(where) {
        if (dtype_of<T> != type() || layers.stream() != stream())
            detail::fail("wrapped", "the layers must be on the model's stream, and in ", type());
        const auto held = std::make_shared<const nn::sequential<T>>(std::move(layers));
        set_description("nn::sequential");
        add_part([held](detail::module_contents& all, const std::string& prefix) {
            nn::inventory<T> own;
            held->describe(own, prefix);
            all.append(own);
        });
        forward_ = [held](const ndarray& x, bool trains, bool needs_input_gradient) {
            const tessel::stream& s = x.stream();
            auto pass = held->forward({s, trains, needs_input_gradient}, x.as<const T, 2>());
            return detail::layers_pass{{s, pass.output},
                                       [s, back = std::move(pass.backward)](const ndarray& dy) {
                                           const auto dx = back(dy.as<const T, 2>());
                                           return dx.empty() ? ndarray() : ndarray(s, dx);
                                       }};
        };
    }

    ndarray operator()(const ndarray& x) const { return detail::call_layers(*this, forward_, x); }

private:
    detail::layers_function forward_;
};

} // namespace tessel::modules::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/wrapped.hpp>
#endif
