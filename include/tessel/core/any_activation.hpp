// An activation that is chosen at run time.
#pragma once

#include <tessel/core/activation.hpp>

#include <concepts>

namespace tessel {
namespace detail {

/// The position of `T` among `Listed`, or -1.
template <class T, class... Listed>
constexpr int position_among() {
    int position = 0;
    const bool found = ((std::same_as<T, Listed> || (++position, false)) || ...);
    return found ? position : -1;
}

template <class F>
inline constexpr int activation_number =
    position_among<F, identity, relu, leaky_relu, sigmoid, tanh_activation, silu, gelu, gelu_tanh,
                   softplus>();

template <class F>
concept built_in_activation = activation_number<F> >= 0;

} // namespace detail

/// Holds any of the library's own activations, and is a functor as they are.
class any_activation {
public:
    any_activation() = default;

    template <detail::built_in_activation F>
    any_activation(const F& function) : number_(detail::activation_number<F>) {
        if constexpr (std::same_as<F, leaky_relu>) negative_slope_ = function.negative_slope;
    }

    template <detail::built_in_activation F>
    TESSEL_INLINE bool holds() const {
        return number_ == detail::activation_number<F>;
    }

    /// The functor, given that this holds an `F`.
    template <detail::built_in_activation F>
    TESSEL_INLINE F get() const {
        if constexpr (std::same_as<F, leaky_relu>) {
            return {negative_slope_};
        } else {
            return {};
        }
    }

    /// Calls `visitor` with the functor that this holds.
    TESSEL_FORWARDS_CALL
    template <class Visitor>
    TESSEL_INLINE auto visit(const Visitor& visitor) const {
        using detail::activation_number;
        switch (number_) {
        case activation_number<relu>: return visitor(relu{});
        case activation_number<leaky_relu>: return visitor(leaky_relu{negative_slope_});
        case activation_number<sigmoid>: return visitor(sigmoid{});
        case activation_number<tanh_activation>: return visitor(tanh_activation{});
        case activation_number<silu>: return visitor(silu{});
        case activation_number<gelu>: return visitor(gelu{});
        case activation_number<gelu_tanh>: return visitor(gelu_tanh{});
        case activation_number<softplus>: return visitor(softplus{});
        default: return visitor(identity{});
        }
    }

    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return visit([x](const auto& f) -> T { return f(x); });
    }

    template <class T>
    TESSEL_INLINE T slope(T x) const {
        return visit([x](const auto& f) -> T { return f.slope(x); });
    }

    bool operator==(const any_activation&) const = default;

private:
    index_t number_ =
        0; // as wide as the slope, so that no padding makes equal values' bytes differ
    double negative_slope_ = 0;
};

namespace detail {

/// Whether `function` is a `Wanted`, or holds one.
template <class Wanted, class F>
constexpr bool is_activation(const F& function) {
    if constexpr (std::same_as<F, any_activation>) {
        return function.template holds<Wanted>();
    } else {
        return std::same_as<F, Wanted>;
    }
}

/// Calls `body` with the form of `function` that suits the back end's kernels. A switch inside a
/// loop would stop the CPU from vectorising it, so there it comes before the loop. On a GPU all the
/// threads take the same branch, so one kernel serves every activation.
template <class Backend, class F, class Body>
auto specialize_activation(const F& function, const Body& body) {
    if constexpr (std::same_as<Backend, cpu> && std::same_as<F, any_activation>) {
        return function.visit(body);
    } else {
        return body(function);
    }
}

} // namespace detail
} // namespace tessel
