// What the definitions of the modules share.
#pragma once

#include <tessel/nn/impl/pass_context.hpp>
#include <tessel/nn/module.hpp>

#include <cmath>

namespace tessel::detail::inline TESSEL_ARRAYS {

using optional_parameter = std::optional<nn::any_parameter>;

inline index_t positive_size(const char* layer, const char* name, index_t size) {
    if (size < 1) fail(layer, name, " must be positive, not ", size);
    return size;
}

inline double probability_for(const char* layer, double probability) {
    if (!(probability >= 0 && probability <= 1))
        fail(layer, "the probability of dropout must be from 0 to 1, not ", probability);
    return probability;
}

/// PyTorch's bound on the initial weights of most layers.
inline double bound_for(index_t fan_in) { return 1 / std::sqrt(static_cast<double>(fan_in)); }

/// A new parameter in [-bound, bound).
inline nn::any_parameter add_uniform(nn::module& owner, const std::string& name,
                                     const array_shape& shape, double bound) {
    return owner.add_parameter(name, uniform(owner.stream(), shape, owner.next_key(),
                                             {-bound, bound, compute_type(owner.type())}));
}

inline optional_parameter add_filled_if(bool wanted, nn::module& owner, const std::string& name,
                                        const array_shape& shape, double constant,
                                        const state_settings& settings = {}) {
    if (!wanted) return std::nullopt;
    return owner.add_parameter(name, full(owner.stream(), shape, constant, dtype::f32), settings);
}

/// Biases and the weights of norms take part in full precision, whatever the compute type.
inline ndarray master_of(const optional_parameter& p) { return p ? p->master() : ndarray(); }

/// Floats are converted to the model's type where they meet its weights.
inline ndarray as_input(const char* layer, const ndarray& x, dtype type) {
    if (!is_float(x.type()))
        fail(layer, "it takes floats, but x is ", x.type(), " ", x.shape(), "; use ts::astype");
    return as_type(x, type);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
