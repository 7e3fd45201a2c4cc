// What the library knows about element types, and the conversion between them.
#pragma once

#include <tessel/core/complex.hpp>
#include <tessel/core/float8.hpp>
#include <tessel/core/half.hpp>

#include <concepts>
#include <limits>
#include <type_traits>

namespace tessel {

template <class T>
concept narrow_float = std::same_as<T, half> || std::same_as<T, bfloat16>;

template <class T>
concept real = narrow_float<T> || std::same_as<T, float> || std::same_as<T, double>;

/// The type that arithmetic on `T` is done in: float for 16-bit and 8-bit floats, else `T`.
template <class T>
using compute_t =
    std::conditional_t<narrow_float<std::remove_cv_t<T>> || float8<std::remove_cv_t<T>>, float,
                       std::remove_cv_t<T>>;

namespace detail {

/// `ndarray`, which the functions of single elements leave to overloads of its own.
template <class T>
concept array_handle = requires { typename T::is_ndarray; };

template <class T>
concept not_array = !array_handle<T>;

#if defined(__clang__) // which objects under -ffast-math, where only finite results are promised
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wnan-infinity-disabled"
#endif
// Device code may read these constants, but may not call std::numeric_limits.
template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();
#if defined(__clang__)
#pragma clang diagnostic pop
#endif
template <class T>
inline constexpr T highest =
    std::numeric_limits<T>::has_infinity ? infinity<T> : (std::numeric_limits<T>::max)();
template <class T>
inline constexpr T lowest =
    std::numeric_limits<T>::has_infinity ? T(-infinity<T>) : std::numeric_limits<T>::lowest();

} // namespace detail

/// Converts as `static_cast` does, except that a float beyond an integer type's range saturates
/// and NaN becomes 0, on every back end. A complex number gives its real part to any real type
/// but bool.
template <class To, class From>
TESSEL_INLINE To convert(const From& value) {
    if constexpr (std::same_as<To, From>) {
        return value;
    } else if constexpr (narrow_float<From> || float8<From>) {
        return convert<To>(static_cast<float>(value));
    } else if constexpr (complex_number<From> && std::same_as<To, bool>) {
        return value != From(0);
    } else if constexpr (complex_number<From> && !complex_number<To> &&
                         (std::is_arithmetic_v<To> || narrow_float<To> || float8<To>)) {
        return convert<To>(value.real());
    } else if constexpr (std::floating_point<From> && std::integral<To> &&
                         !std::same_as<To, bool>) {
        constexpr auto low = static_cast<From>(detail::lowest<To>);
        constexpr auto high = static_cast<From>(detail::highest<To>);
        const auto inside = static_cast<To>(select((value > low) & (value < high), value, 0));
        return select(value >= high, detail::highest<To>,
                      select(value <= low, detail::lowest<To>, inside));
    } else {
        return static_cast<To>(value);
    }
}

namespace detail {

/// `to = convert<To>(value)`, in a form that vectorises for 16-bit and 8-bit floats too.
template <class To, class From>
TESSEL_INLINE void put(To& to, const From& value) {
    if constexpr (narrow_float<To> || float8<To>) {
        to.bits = convert<To>(value).bits;
    } else {
        to = convert<To>(value);
    }
}

} // namespace detail
} // namespace tessel
