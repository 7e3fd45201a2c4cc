// Functions of complex numbers, for kernels on either back end. The inverse functions and `tanh`
// follow Kahan, "Branch cuts for complex elementary functions" (1987), so the sign of a zero
// chooses the side of a cut. Results for infinite or NaN parts may differ from those of C's Annex
// G.
#pragma once

#include <tessel/core/math.hpp>

#include <cmath>

// They call the standard library, and are long, so one copy of each serves all their callers.
// The first parameter is there so that `ts::sqrt<float>` still names only the real function.
#define TESSEL_COMPLEX_FUNCTION                                                                    \
    template <int = 0, class T>                                                                    \
    TESSEL_HD TESSEL_OUTLINE basic_complex<T>

namespace tessel {

template <int = 0, class T>
TESSEL_INLINE T abs(basic_complex<T> z) {
    return std::hypot(z.real(), z.imag());
}

TESSEL_COMPLEX_FUNCTION exp(basic_complex<T> z) {
    const T radius = std::exp(z.real());
    if (z.imag() == 0) return {radius, z.imag()};
    return {radius * std::cos(z.imag()), radius * std::sin(z.imag())};
}

TESSEL_COMPLEX_FUNCTION log(basic_complex<T> z) {
    const T high = maximum(abs(z.real()), abs(z.imag()));
    const T low = minimum(abs(z.real()), abs(z.imag()));
    // Close to the unit circle, the logarithm would magnify the rounding of the radius.
    const T of_radius = high > T(0.5) && high < 2
                            ? T(0.5) * std::log1p((high - 1) * (high + 1) + low * low)
                            : std::log(abs(z));
    return {of_radius, std::atan2(z.imag(), z.real())};
}

TESSEL_COMPLEX_FUNCTION sqrt(basic_complex<T> z) {
    const T x = z.real();
    const T y = z.imag();
    if (abs(y) == detail::infinity<T>) return {abs(y), y};
    const T larger = std::sqrt(T(0.5) * abs(x) + T(0.5) * abs(z));
    const T smaller = larger == 0 ? 0 : abs(y) / (2 * larger);
    return {x < 0 ? smaller : larger, detail::with_sign_of(x < 0 ? larger : smaller, y)};
}

TESSEL_COMPLEX_FUNCTION sin(basic_complex<T> z) {
    return {std::sin(z.real()) * std::cosh(z.imag()), std::cos(z.real()) * std::sinh(z.imag())};
}

TESSEL_COMPLEX_FUNCTION cos(basic_complex<T> z) {
    return {std::cos(z.real()) * std::cosh(z.imag()), -std::sin(z.real()) * std::sinh(z.imag())};
}

TESSEL_COMPLEX_FUNCTION tanh(basic_complex<T> z) {
    const T t = std::tan(z.imag());
    const T beta = 1 + t * t;
    if (abs(z.real()) > 20) { // the real part has reached 1, and the square below could overflow
        return {detail::with_sign_of(T(1), z.real()), 4 * t / beta * std::exp(-2 * abs(z.real()))};
    }
    const T s = std::sinh(z.real());
    const T scale = 1 + beta * s * s;
    return {beta * std::sqrt(1 + s * s) * s / scale, t / scale};
}

} // namespace tessel

namespace tessel::detail::scalar {

template <class T>
TESSEL_INLINE basic_complex<T> times_i(basic_complex<T> z) {
    return {-z.imag(), z.real()};
}

template <class T>
TESSEL_INLINE basic_complex<T> over_i(basic_complex<T> z) {
    return {z.imag(), -z.real()};
}

/// z + x. Adding the complex number x + 0i would lose the sign of a zero imaginary part.
template <class T>
TESSEL_INLINE basic_complex<T> shifted(basic_complex<T> z, int x) {
    return {z.real() + T(x), z.imag()};
}

template <class T>
TESSEL_INLINE T magnitude(basic_complex<T> z) {
    return abs(z);
}

template <class T>
TESSEL_INLINE basic_complex<T> sign(basic_complex<T> z) {
    const T radius = abs(z);
    return radius == 0 ? z : basic_complex<T>(z.real() / radius, z.imag() / radius);
}

template <class T>
TESSEL_INLINE bool has_only_finite(basic_complex<T> z) {
    return is_finite(z.real()) && is_finite(z.imag());
}

template <class T>
TESSEL_INLINE bool has_infinity(basic_complex<T> z) {
    return abs(z.real()) == infinity<T> || abs(z.imag()) == infinity<T>;
}

template <class T>
TESSEL_INLINE basic_complex<T> round_to_even(basic_complex<T> z) {
    return {std::rint(z.real()), std::rint(z.imag())};
}

template <class T>
TESSEL_INLINE basic_complex<T> sinh(basic_complex<T> z) {
    return over_i(sin(times_i(z)));
}

template <class T>
TESSEL_INLINE basic_complex<T> cosh(basic_complex<T> z) {
    return cos(times_i(z));
}

template <class T>
TESSEL_INLINE basic_complex<T> tan(basic_complex<T> z) {
    return over_i(tanh(times_i(z)));
}

TESSEL_COMPLEX_FUNCTION asin(basic_complex<T> z) {
    const basic_complex<T> product = sqrt(shifted(-z, 1)) * sqrt(shifted(z, 1));
    const basic_complex<T> mixed = conj(sqrt(shifted(-z, 1))) * sqrt(shifted(z, 1));
    return {std::atan2(z.real(), product.real()), std::asinh(mixed.imag())};
}

TESSEL_COMPLEX_FUNCTION acosh(basic_complex<T> z) {
    const basic_complex<T> below = sqrt(shifted(z, -1));
    const basic_complex<T> above = sqrt(shifted(z, 1));
    return {std::asinh((conj(below) * above).real()), 2 * std::atan2(below.imag(), above.real())};
}

TESSEL_COMPLEX_FUNCTION atanh(basic_complex<T> z) {
    const T x = abs(z.real());
    const T y = z.imag();
    return {with_sign_of(T(0.25) * std::log1p(4 * x / ((1 - x) * (1 - x) + y * y)), z.real()),
            T(0.5) * std::atan2(2 * y, (1 - x) * (1 + x) - y * y)};
}

template <class T>
TESSEL_INLINE basic_complex<T> acos(basic_complex<T> z) {
    const basic_complex<T> w = acosh(z);
    return {abs(w.imag()), -with_sign_of(w.real(), z.imag())};
}

template <class T>
TESSEL_INLINE basic_complex<T> asinh(basic_complex<T> z) {
    return over_i(asin(times_i(z)));
}

template <class T>
TESSEL_INLINE basic_complex<T> atan(basic_complex<T> z) {
    return over_i(atanh(times_i(z)));
}

/// exp(2w) - 1 = 2 exp(w) sinh(w), in which nothing cancels.
TESSEL_COMPLEX_FUNCTION expm1(basic_complex<T> z) {
    if (!(abs(z.real()) < 1)) return shifted(exp(z), -1);
    const basic_complex<T> w(z.real() / 2, z.imag() / 2);
    return 2 * exp(w) * sinh(w);
}

/// log(1 + z) = 2 atanh(z / (2 + z)), which keeps the low bits of a small z.
TESSEL_COMPLEX_FUNCTION log1p(basic_complex<T> z) {
    return abs(z) < T(0.5) ? 2 * atanh(z / shifted(z, 2)) : log(shifted(z, 1));
}

template <class T>
TESSEL_INLINE basic_complex<T> logarithm_to(double base, basic_complex<T> z) {
    const auto scale = static_cast<T>(1 / std::log(base));
    const basic_complex<T> natural = log(z);
    return {natural.real() * scale, natural.imag() * scale};
}

template <class T>
TESSEL_INLINE basic_complex<T> log2(basic_complex<T> z) {
    return logarithm_to(2, z);
}

template <class T>
TESSEL_INLINE basic_complex<T> log10(basic_complex<T> z) {
    return logarithm_to(10, z);
}

TESSEL_COMPLEX_FUNCTION pow(basic_complex<T> base, basic_complex<T> exponent) {
    if (exponent == 0) return 1;
    if (base == 0) {
        return exponent.real() > 0 ? 0 : basic_complex<T>(not_a_number<T>, not_a_number<T>);
    }
    return exp(exponent * log(base));
}

} // namespace tessel::detail::scalar

#undef TESSEL_COMPLEX_FUNCTION
