// One number whose type is a value.
#pragma once

#include <tessel/core/dtype.hpp>

#include <cstdint>

namespace tessel::detail {

/// Holds any element without loss, as the widest type of its kind.
class any_scalar {
public:
    any_scalar() = default;

    template <class T>
        requires has_dtype<T> || complex_number<T>
    any_scalar(T value) {
        if constexpr (complex_number<T>) {
            *this = {dtype::c128, to_bits<double>(value.real()), to_bits<double>(value.imag())};
        } else if constexpr (std::integral<T>) {
            const dtype kind = std::same_as<T, bool> ? dtype::boolean
                               : std::is_signed_v<T> ? dtype::i64
                                                     : dtype::u64;
            *this = {kind, static_cast<std::uint64_t>(+value), 0};
        } else {
            *this = {dtype::f64, to_bits(convert<double>(value)), 0};
        }
    }

    template <class Other>
        requires foreign_complex<Other, float> || foreign_complex<Other, double>
    any_scalar(const Other& z) : any_scalar(complex128(z.real(), z.imag())) {}

    /// One of boolean, i64, u64, f64 and c128.
    dtype type() const { return type_; }

    /// The number, converted as `convert` does.
    template <class T>
    T as() const {
        if (type_ == dtype::f64) return convert<T>(from_bits<double>(bits_));
        if (type_ == dtype::i64) return convert<T>(static_cast<std::int64_t>(bits_));
        if (type_ != dtype::c128) return convert<T>(bits_);
        return convert<T>(complex128(from_bits<double>(bits_), from_bits<double>(imag_bits_)));
    }

    /// Compares bits, so NaN equals itself and -0.0 differs from 0.0.
    bool operator==(const any_scalar&) const = default;

private:
    any_scalar(dtype kind, std::uint64_t bits, std::uint64_t imag_bits)
        : type_(kind), bits_(bits), imag_bits_(imag_bits) {}

    dtype type_;
    std::uint64_t bits_;
    std::uint64_t imag_bits_;
};

} // namespace tessel::detail
