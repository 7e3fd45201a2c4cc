// Activation functions, as functors for `dense` and `map`. Each takes float or double, keeps NaN,
// and gives its derivative at x as `slope(x)`.
#pragma once

#include <tessel/core/math.hpp>

// Lets an activation take an `ndarray`, whose header defines `activate`.
#define TESSEL_ACTIVATES_ARRAYS                                                                    \
    template <detail::array_handle Array>                                                          \
    auto operator()(const Array& x) const {                                                        \
        return activate(*this, x);                                                                 \
    }

namespace tessel {

struct identity {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(const T& x) const {
        return x;
    }
    template <class T>
    TESSEL_INLINE T slope(T) const {
        return 1;
    }
};

struct relu {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return select(x < 0, T(0), x);
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        return select(x <= 0, T(0), T(1));
    }
};

struct leaky_relu {
    double negative_slope = 0.01;

    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return x * slope(x);
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        return select(x > 0, T(1), static_cast<T>(negative_slope));
    }
};

struct sigmoid {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        // Not 1 / (1 + exp(-x)): under -ffast-math, dividing by infinity gives NaN.
        const T e = exp(-abs(x));
        return select(x < 0, e, 1) / (1 + e);
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        const T e = exp(-abs(x));
        return e / ((1 + e) * (1 + e));
    }
};

/// The hyperbolic tangent. `tanh` is the function.
struct tanh_activation {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return tanh(x);
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        return 4 * sigmoid{}.slope(2 * x);
    }
};

/// x sigmoid(x), also called swish.
struct silu {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return x * sigmoid{}(x);
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        const T gate = sigmoid{}(x);
        return gate * (1 + x * (1 - gate));
    }
};

/// The exact GELU, which is PyTorch's default.
struct gelu {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return x * normal_cdf(x);
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        return normal_cdf(x) + x * T(0.3989422804014327) * exp(T(-0.5) * x * x);
    }

private:
    template <class T>
    TESSEL_INLINE static T normal_cdf(T x) {
        return T(0.5) * erfc(x * T(-0.7071067811865476));
    }
};

/// GELU's tanh approximation, computed as the equal x sigmoid(a x + b x^3).
struct gelu_tanh {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return x * sigmoid{}(cubic(x));
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        const T gate = sigmoid{}(cubic(x));
        // This is 0 long before x * x overflows, so it is the first factor.
        const T bend = gate * (1 - gate) * x;
        return gate + bend * T(a) + detail::reassociation_barrier(bend * x) * x * T(3 * b);
    }

private:
    static constexpr double a = 1.5957691216057308; // 2 sqrt(2 / pi)
    static constexpr double b = a * 0.044715;

    template <class T>
    TESSEL_INLINE static T cubic(T x) {
        return x * (T(a) + T(b) * x * x);
    }
};

/// log(1 + exp(x))
struct softplus {
    TESSEL_ACTIVATES_ARRAYS
    template <detail::not_array T>
    TESSEL_INLINE T operator()(T x) const {
        return relu{}(x) + log1p(exp(-abs(x)));
    }
    template <class T>
    TESSEL_INLINE T slope(T x) const {
        return sigmoid{}(x);
    }
};

} // namespace tessel
