// Comparisons and roundings without branches, and the other pieces that the math functions are
// built from. <tessel/core/math.hpp> brings them in.
#pragma once

#include <tessel/core/element.hpp>

#include <cstdint>

namespace tessel {

// These three inspect the bits, so that they still work under -ffast-math.
template <std::floating_point T>
TESSEL_INLINE T abs(T x) {
    return detail::from_bits<T>(detail::to_bits(x) & (~detail::bits_t<T>{0} >> 1));
}

template <detail::not_array T>
TESSEL_INLINE bool is_nan([[maybe_unused]] T x) {
    if constexpr (real<T> || float8<T>) {
        return detail::to_bits(abs(compute_t<T>(x))) >
               detail::to_bits(detail::infinity<compute_t<T>>);
    } else if constexpr (complex_number<T>) {
        return is_nan(x.real()) || is_nan(x.imag());
    } else {
        return false;
    }
}

template <real T>
TESSEL_INLINE bool is_finite(T x) {
    return detail::to_bits(abs(compute_t<T>(x))) < detail::to_bits(detail::infinity<compute_t<T>>);
}

/// The smaller of two values, or NaN if either is NaN.
template <detail::not_array A, detail::not_array B, class T = detail::chosen_t<A, B>>
TESSEL_INLINE T minimum(A a, B b) {
    return select(static_cast<bool>((T(a) < T(b)) | is_nan(a)), T(a), T(b));
}

/// The larger of two values, or NaN if either is NaN.
template <detail::not_array A, detail::not_array B, class T = detail::chosen_t<A, B>>
TESSEL_INLINE T maximum(A a, B b) {
    return select(static_cast<bool>((T(a) > T(b)) | is_nan(a)), T(a), T(b));
}

template <detail::not_array X, detail::not_array Low, detail::not_array High,
          class T = detail::chosen_t<detail::chosen_t<X, Low>, High>>
TESSEL_INLINE T clamp(X x, Low low, High high) {
    return select(T(x) < T(low), T(low), select(T(x) > T(high), T(high), T(x)));
}

namespace detail {

/// c0 + c1 x + c2 x^2 + ...
template <class T, class... Higher>
TESSEL_INLINE T polynomial(T x, T c0, Higher... higher) {
    if constexpr (sizeof...(Higher) == 0) {
        return c0;
    } else {
        return polynomial(x, higher...) * x + c0;
    }
}

/// The same with the terms taken in pairs, which halves the chain of dependent operations.
template <class T, class... Higher>
TESSEL_INLINE T long_polynomial(T x, T c0, T c1, Higher... higher) {
    if constexpr (sizeof...(Higher) < 2) {
        return polynomial(x, c0, c1, higher...);
    } else {
        return long_polynomial(x, higher...) * (x * x) + (c1 * x + c0);
    }
}

/// Returns x, but hides it from the optimiser, so that -ffast-math cannot reassociate it with the
/// sums around it. The compilers' built-in barriers do not survive vectorisation.
template <class T>
TESSEL_INLINE T reassociation_barrier(T x) {
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__)
    return from_bits<T>(to_bits(x) | static_cast<bits_t<T>>(is_nan(x)));
#else
    return x;
#endif
}

template <class T>
inline constexpr bits_t<T> sign_bit = bits_t<T>{1} << (8 * sizeof(T) - 1);

template <class T>
TESSEL_INLINE T with_sign_of(T magnitude, T sign) {
    return from_bits<T>(to_bits(magnitude) | (to_bits(sign) & sign_bit<T>));
}

/// x without the last `count` bits of its significand.
TESSEL_INLINE double truncated(double x, int count) {
    return from_bits<double>(to_bits(x) & ~std::uint64_t{0} << count);
}

/// x rounded to an integer in the thread's rounding mode, for |x| < 2^22, as two's complement.
TESSEL_INLINE std::uint32_t rounded_integer(float x) {
    // The last bit of this number is worth 1, so adding it rounds x to an integer, which can then
    // be read from the low bits of the sum.
    constexpr float shifter = 0x1.8p23F;
    return to_bits(x + shifter) - to_bits(shifter);
}

/// The integer nearest to x, for |x| < 2^22, as two's complement, in any rounding mode.
TESSEL_INLINE std::uint32_t nearest_integer(float x) {
    const std::uint32_t n = rounded_integer(x);
#ifdef __CUDA_ARCH__
    return n;
#else
    const float rest = x - signed_to_float(n);
    return n + (rest > 0.5F ? 1U : 0U) - (rest < -0.5F ? 1U : 0U);
#endif
}

/// The same for |x| < 2^13, and faster, but within 2^-8 of a tie it may give either neighbour.
TESSEL_INLINE std::uint32_t near_integer(float x) {
    // The sum is x + 1/2 with eight bits after the point, and the shift rounds that down.
    constexpr float shifter = 0x1.8p15F;
    const auto fixed = static_cast<std::int32_t>(to_bits(x + (shifter + 0.5F)) - to_bits(shifter));
    return static_cast<std::uint32_t>(fixed >> 8);
}

/// units * unit - offset, exactly, for units < 2^52 and a unit that is a power of two. Only AVX-512
/// has an instruction that converts 64-bit integers.
TESSEL_INLINE double fixed_point(std::uint64_t units, double unit, double offset) {
    const double shifter = 0x1p52 * unit;
    return reassociation_barrier(from_bits<double>(to_bits(shifter) | units) - (shifter + offset));
}

/// An integer in two forms. The low 31 of its `bits` are two's complement.
struct rounded_double {
    double value;
    std::uint64_t bits;
};

/// `near_integer` for a double with |x| < 2^30. Within 2^-20 of a tie it may give either neighbour.
TESSEL_INLINE rounded_double near_whole(double x) {
    constexpr double shifter = 0x1.8p32;
    const double sum = truncated(x + (shifter + 0.5), 20);
    return {reassociation_barrier(sum - shifter), to_bits(sum) >> 20};
}

/// Scales a subnormal number up to a normal one. The factor is an even power of two, so that its
/// square root is exact too.
template <class T>
struct normalised {
    static constexpr T root_of_scale = sizeof(T) == 4 ? T(0x1p12) : T(0x1p27);
    static constexpr T smallest_normal = (std::numeric_limits<T>::min)();

    bool scaled;
    T value;

    TESSEL_INLINE explicit normalised(T x)
        : scaled(x < smallest_normal), value(x * select(scaled, root_of_scale * root_of_scale, 1)) {
    }
};

} // namespace detail
} // namespace tessel
