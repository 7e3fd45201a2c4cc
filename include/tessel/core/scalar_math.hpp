// The real functions of the scalar table that <tessel/core/math.hpp> does not have. They are built
// from those that it has, without branches, so they vectorise too and are within a few ulp. Only
// `pow`, `next_after` and the floored divisions work on one element at a time.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/core/dtype.hpp>

#include <cmath>
#include <concepts>
#include <type_traits>

namespace tessel::detail::scalar {

// These have overloads here, which would hide them.
using tessel::abs;
using tessel::cos;
using tessel::exp;
using tessel::log;
using tessel::log1p;
using tessel::sin;
using tessel::sqrt;
using tessel::tanh;

inline constexpr double pi = 3.141592653589793;
inline constexpr double ln2 = 0.6931471805599453;
inline constexpr double log2_of_e = 1.4426950408889634;
inline constexpr double log10_of_e = 0.4342944819032518;

template <class T>
inline constexpr int fraction_bits = sizeof(T) == 4 ? 23 : 52;

/// `x` in a type whose arithmetic wraps around, where a signed integer's would be undefined.
template <class T>
TESSEL_INLINE auto wrapping(T x) {
    if constexpr (std::signed_integral<T>) {
        return static_cast<std::make_unsigned_t<T>>(x);
    } else {
        return x;
    }
}

template <class T>
TESSEL_INLINE T magnitude(T x) {
    if constexpr (std::signed_integral<T>) {
        return static_cast<T>(x < 0 ? 0 - wrapping(x) : wrapping(x));
    } else if constexpr (std::integral<T>) {
        return x;
    } else {
        return abs(x);
    }
}

template <class T>
TESSEL_INLINE T sign(T x) {
    if constexpr (std::is_unsigned_v<T>) {
        return x != 0 ? 1 : 0;
    } else {
        return select(x > 0, T(1), select(x < 0, T(-1), x));
    }
}

template <std::floating_point T>
TESSEL_INLINE bool has_sign_bit(T x) {
    return with_sign_of(T(1), x) < 0;
}

template <std::floating_point T>
TESSEL_INLINE bool has_only_finite(T x) {
    return is_finite(x);
}

template <std::floating_point T>
TESSEL_INLINE bool has_infinity(T x) {
    return to_bits(abs(x)) == to_bits(infinity<T>);
}

/// As in NumPy, a count that is negative or too large shifts every bit out.
template <std::integral T>
TESSEL_INLINE T shift_left(T x, T count) {
    constexpr unsigned width = 8 * sizeof(T);
    return static_cast<T>(select(wrapping(count) < width, wrapping(x) << (count & (width - 1)), 0));
}

template <std::integral T>
TESSEL_INLINE T shift_right(T x, T count) {
    constexpr unsigned width = 8 * sizeof(T);
    const T sign_fill = std::is_signed_v<T> ? x >> (width - 1) : 0;
    return select(wrapping(count) < width, x >> (count & (width - 1)), sign_fill);
}

template <std::floating_point T>
TESSEL_INLINE T round_to_even(T x) {
    // From this size on, floats have no bits after the point, so adding it rounds them away.
    constexpr auto shifter = static_cast<T>(bits_t<T>{1} << fraction_bits<T>);
    const T rounded = abs(reassociation_barrier(abs(x) + shifter) - shifter);
    return select(abs(x) < shifter, with_sign_of(rounded, x), x);
}

template <std::floating_point T>
TESSEL_INLINE T round_down(T x) {
    const T rounded = round_to_even(x);
    return select(rounded > x, rounded - 1, rounded);
}

template <class T>
struct division {
    T quotient;
    T remainder;
};

/// Python's `divmod`. As in NumPy, integers divided by 0 give 0.
template <std::integral T>
TESSEL_INLINE division<T> floored_division(T a, T b) {
    if (b == 0) return {0, 0};
    if constexpr (std::is_signed_v<T>) {
        if (b == -1) return {static_cast<T>(0 - wrapping(a)), 0}; // the lowest integer would trap
        if (a % b != 0 && (a < 0) != (b < 0)) return {a / b - 1, a % b + b};
    }
    return {a / b, a % b};
}

template <std::floating_point T>
TESSEL_HD TESSEL_OUTLINE division<T> floored_division(T a, T b) {
    const T rest = std::fmod(a, b);
    if (b == 0) return {a / b, rest};
    const bool overshot = rest != 0 && (rest < 0) != (b < 0);
    const T quotient = round_to_even((a - rest) / b - (overshot ? 1 : 0));
    return {quotient != 0 ? quotient : with_sign_of(T(0), a / b), overshot ? rest + b
                                                                  : rest != 0
                                                                      ? rest
                                                                      : with_sign_of(T(0), b)};
}

/// By repeated squaring. A negative exponent gives the integer part of the exact result.
template <std::integral T>
TESSEL_INLINE T pow(T base, T exponent) {
    if constexpr (std::is_signed_v<T>) {
        if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    auto power = wrapping(base);
    decltype(power) result = 1;
    for (auto rest = wrapping(exponent); rest != 0; rest >>= 1, power *= power) {
        if ((rest & 1) != 0) result *= power;
    }
    return static_cast<T>(result);
}

template <std::floating_point T>
TESSEL_HD TESSEL_OUTLINE T pow(T base, T exponent) {
    return std::pow(base, exponent);
}

/// The neighbour of `from` among the numbers of the type `Stored`.
template <class Stored, class T>
TESSEL_INLINE T neighbour(T from, T toward) {
    using word = unsigned_of_size<sizeof(Stored)>;
    const auto bits =
        __builtin_bit_cast(word, Stored(from == 0 ? with_sign_of(T(0), toward) : from));
    const bool outward = from == 0 || (from < toward) == (from > 0);
    return T(__builtin_bit_cast(Stored, static_cast<word>(outward ? bits + 1 : bits - 1)));
}

template <std::floating_point T>
TESSEL_INLINE T next_after(T from, T toward, dtype type) {
    if (is_nan(from) || is_nan(toward)) return from + toward;
    if (from == toward) return toward;
    if constexpr (sizeof(T) == 4) {
        if (type == dtype::f16) return neighbour<half>(from, toward);
        if (type == dtype::bf16) return neighbour<bfloat16>(from, toward);
    }
    return neighbour<T>(from, toward);
}

/// 1 + x / k (1 + x / (k + 1) (...)), up to the divisor `Last`: a part of the exponential series.
template <int K, int Last, class T>
TESSEL_INLINE T exponential_series(T x) {
    if constexpr (K > Last) {
        return 1;
    } else {
        return 1 + x * T(1.0 / K) * exponential_series<K + 1, Last>(x);
    }
}

template <std::floating_point T>
TESSEL_INLINE T expm1(T x) {
    constexpr int terms = sizeof(T) == 4 ? 9 : 16;
    return select(abs(x) < T(0.625), x * exponential_series<2, terms>(x), exp(x) - 1);
}

/// exp(a) / 2, which is finite a little beyond where exp(a) is.
template <class T>
TESSEL_INLINE T half_exponential(T a) {
    const T root = exp(T(0.5) * a);
    return reassociation_barrier(T(0.5) * root) * root;
}

/// 1 + z / (k (k + 1)) (1 + z / ((k + 2) (k + 3)) (...)): sinh(x) / x for z = x^2 and k = 2.
template <int K, int Last, class T>
TESSEL_INLINE T sinh_series(T z) {
    if constexpr (K > Last) {
        return 1;
    } else {
        return 1 + z * T(1.0 / (K * (K + 1))) * sinh_series<K + 2, Last>(z);
    }
}

template <std::floating_point T>
TESSEL_INLINE T sinh(T x) {
    constexpr int degree = sizeof(T) == 4 ? 11 : 19;
    const T rising = half_exponential(abs(x));
    return select(abs(x) < 1, x * sinh_series<2, degree>(x * x),
                  with_sign_of(rising - T(0.25) / rising, x));
}

template <std::floating_point T>
TESSEL_INLINE T cosh(T x) {
    const T rising = half_exponential(abs(x));
    return rising + T(0.25) / rising;
}

// Beyond this, x^2 + 1 is x^2 even in double, and the square might overflow.
inline constexpr double negligible_one = 0x1p28;

template <std::floating_point T>
TESSEL_INLINE T asinh(T x) {
    const T a = abs(x);
    const bool huge = a > T(negligible_one);
    const T excess = select(huge, a - 1, a + a * a / (1 + sqrt(1 + a * a)));
    return with_sign_of(log1p(excess) + select(huge, T(ln2), 0), x);
}

template <std::floating_point T>
TESSEL_INLINE T acosh(T x) {
    const T t = x - 1;
    const bool huge = x > T(negligible_one);
    const T result = log1p(select(huge, t, t + sqrt(t * (t + 2)))) + select(huge, T(ln2), 0);
    return select(x < 1, not_a_number<T>, result);
}

template <std::floating_point T>
TESSEL_INLINE T atanh(T x) {
    return with_sign_of(T(0.5) * log1p(2 * abs(x) / (1 - abs(x))), x);
}

/// log(x) as exponent * ln 2 + rest, so that other bases give whole numbers for their own powers.
template <class T>
struct split_logarithm {
    T exponent;
    T rest;

    TESSEL_INLINE explicit split_logarithm(T x) {
        constexpr int point = fraction_bits<T>;
        const normalised<T> input(x);
        const bits_t<T> offset = to_bits(input.value) - to_bits(T(0.7071067811865476));
        const auto power = static_cast<std::make_signed_t<bits_t<T>>>(offset) >> point;
        const auto fraction = from_bits<T>(to_bits(input.value) - (offset >> point << point));
        const bool is_regular = (x > 0) & (x < infinity<T>);
        exponent = T(static_cast<std::int32_t>(power)) -
                   select(input.scaled, T(sizeof(T) == 4 ? 24 : 54), 0);
        rest = log(select(is_regular, fraction, x));
    }
};

template <std::floating_point T>
TESSEL_INLINE T log2(T x) {
    const split_logarithm<T> parts(x);
    return parts.exponent + parts.rest * T(log2_of_e);
}

template <std::floating_point T>
TESSEL_INLINE T log10(T x) {
    // log10(2) in two parts. The first has so few bits that its product with an exponent is exact.
    constexpr double head = 0x1.344p-2;
    constexpr double tail = 0x1.3509f79fef312p-18;
    const split_logarithm<T> parts(x);
    return parts.exponent * T(head) + (parts.exponent * T(tail) + parts.rest * T(log10_of_e));
}

template <std::floating_point T>
TESSEL_INLINE T logaddexp(T a, T b) {
    const T distance = select(a == b, T(0), abs(a - b)); // equal infinities have no difference
    return maximum(a, b) + log1p(exp(-distance));
}

template <std::floating_point T>
TESSEL_INLINE T hypot(T a, T b) {
    // Scaling by a power of two keeps the squares in range, and loses nothing.
    constexpr auto limit = T(sizeof(T) == 4 ? 0x1p50 : 0x1p500);
    constexpr auto factor = T(sizeof(T) == 4 ? 0x1p90 : 0x1p600);
    const T larger = maximum(abs(a), abs(b));
    const T scale = select(larger > limit, 1 / factor, select(larger < 1 / limit, factor, 1));
    const T x = reassociation_barrier(a * scale);
    const T y = reassociation_barrier(b * scale);
    const bool is_infinite = select(abs(a) == infinity<T>, abs(a), abs(b)) == infinity<T>;
    return select(is_infinite, infinity<T>, sqrt(x * x + y * y) / scale);
}

template <std::floating_point T>
TESSEL_INLINE T tan(T x) {
    return sin(x) / cos(x);
}

/// 1 / k - z (1 / (k + 2) - z (...)): atan(x) / x for z = x^2 and k = 1.
template <int K, int Last, class T>
TESSEL_INLINE T arctangent_series(T z) {
    if constexpr (K == Last) {
        return T(1.0 / K);
    } else {
        return T(1.0 / K) - z * arctangent_series<K + 2, Last>(z);
    }
}

template <std::floating_point T>
TESSEL_INLINE T atan2(T y, T x) {
    constexpr int degree = sizeof(T) == 4 ? 17 : 39;
    const T low = minimum(abs(x), abs(y));
    const T high = maximum(abs(x), abs(y));
    const T slope = select(high == 0, T(0), select(low == high, T(1), low / high));
    // Turning by an eighth of a circle leaves a slope of at most tan(pi / 8).
    const bool turns = slope > T(0.41421356237309503);
    const T t = select(turns, (slope - 1) / (slope + 1), slope);
    const T in_octant = select(turns, T(pi / 4), 0) + t * arctangent_series<1, degree>(t * t);
    const T in_quadrant = select(abs(y) > abs(x), T(pi / 2) - in_octant, in_octant);
    return with_sign_of(select(has_sign_bit(x), T(pi) - in_quadrant, in_quadrant), y);
}

template <std::floating_point T>
TESSEL_INLINE T atan(T x) {
    return atan2(x, T(1));
}

template <std::floating_point T>
TESSEL_INLINE T asin(T x) {
    return atan2(x, sqrt((1 - x) * (1 + x)));
}

template <std::floating_point T>
TESSEL_INLINE T acos(T x) {
    return atan2(sqrt((1 - x) * (1 + x)), x);
}

} // namespace tessel::detail::scalar
