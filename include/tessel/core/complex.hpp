// Complex numbers that kernels can use on either back end. `std::complex` has no device code, and
// its header is slow to compile, so these have the same layout and convert to and from it.
#pragma once

#include <tessel/core/bits.hpp>

#include <concepts>
#include <type_traits>

namespace tessel {
namespace detail {

/// A type such as `std::complex<T>` or `thrust::complex<T>`.
template <class Other, class T>
concept foreign_complex = std::same_as<typename Other::value_type, T> &&
                          sizeof(Other) == 2 * sizeof(T) && requires(const Other z) { z.imag(); };

} // namespace detail

/// Use the aliases below. Products and quotients follow NumPy, and so do not recover an infinity
/// from NaN parts as C's do.
template <std::floating_point T>
class basic_complex {
public:
    using part_type = T;

    basic_complex() = default;

    TESSEL_INLINE constexpr basic_complex(T real_part, T imaginary_part = 0)
        : real_(real_part), imag_(imaginary_part) {}

    template <class Part>
    TESSEL_INLINE constexpr explicit(sizeof(Part) > sizeof(T))
        basic_complex(const basic_complex<Part>& z)
        : real_(static_cast<T>(z.real())), imag_(static_cast<T>(z.imag())) {}

    template <detail::foreign_complex<T> Other>
    constexpr basic_complex(const Other& z) : real_(z.real()), imag_(z.imag()) {}

    template <detail::foreign_complex<T> Other>
    constexpr operator Other() const {
        return Other(real_, imag_);
    }

    TESSEL_INLINE constexpr T real() const { return real_; }
    TESSEL_INLINE constexpr T imag() const { return imag_; }

    TESSEL_INLINE friend constexpr basic_complex operator+(basic_complex z) { return z; }

    TESSEL_INLINE friend constexpr basic_complex operator-(basic_complex z) {
        return {-z.real_, -z.imag_};
    }

    TESSEL_INLINE friend constexpr basic_complex operator+(basic_complex a, basic_complex b) {
        return {a.real_ + b.real_, a.imag_ + b.imag_};
    }

    TESSEL_INLINE friend constexpr basic_complex operator-(basic_complex a, basic_complex b) {
        return {a.real_ - b.real_, a.imag_ - b.imag_};
    }

    TESSEL_INLINE friend constexpr basic_complex operator*(basic_complex a, basic_complex b) {
        return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
    }

    /// Smith's method, which scales by the divisor's larger part so that no square overflows.
    TESSEL_INLINE friend constexpr basic_complex operator/(basic_complex a, basic_complex b) {
        const T across = b.real_ < 0 ? -b.real_ : b.real_;
        const T up = b.imag_ < 0 ? -b.imag_ : b.imag_;
        if (across == 0 && up == 0) return {a.real_ / across, a.imag_ / across};
        if (across < up) { // dividing both by i makes the real part the larger
            a = {a.imag_, -a.real_};
            b = {b.imag_, -b.real_};
        }
        const T ratio = b.imag_ / b.real_;
        const T scale = b.real_ + b.imag_ * ratio;
        return {(a.real_ + a.imag_ * ratio) / scale, (a.imag_ - a.real_ * ratio) / scale};
    }

    TESSEL_INLINE friend constexpr bool operator==(basic_complex a, basic_complex b) {
        return a.real_ == b.real_ && a.imag_ == b.imag_;
    }

    TESSEL_INLINE constexpr basic_complex& operator+=(basic_complex z) { return *this = *this + z; }
    TESSEL_INLINE constexpr basic_complex& operator-=(basic_complex z) { return *this = *this - z; }
    TESSEL_INLINE constexpr basic_complex& operator*=(basic_complex z) { return *this = *this * z; }
    TESSEL_INLINE constexpr basic_complex& operator/=(basic_complex z) { return *this = *this / z; }

private:
    T real_;
    T imag_;
};

using complex64 = basic_complex<float>;
using complex128 = basic_complex<double>;

template <class T>
concept complex_number = std::same_as<T, complex64> || std::same_as<T, complex128>;

template <class T>
TESSEL_INLINE constexpr basic_complex<T> conj(basic_complex<T> z) {
    return {z.real(), -z.imag()};
}

} // namespace tessel
