// Type promotion.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

#include <cmath>
#include <limits>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The kinds of number, each of which includes those before it.
enum class number_kind { boolean, integer, real, complex };

inline number_kind kind_of(dtype type) {
    if (type == dtype::boolean) return number_kind::boolean;
    if (is_integer(type)) return number_kind::integer;
    return is_complex(type) ? number_kind::complex : number_kind::real;
}

inline dtype complex_type(dtype part) { return part == dtype::f64 ? dtype::c128 : dtype::c64; }

inline dtype promote_integers(dtype a, dtype b) {
    if (is_signed(a) == is_signed(b)) return size_of(a) > size_of(b) ? a : b;
    if (!is_signed(a)) std::swap(a, b);
    if (size_of(a) > size_of(b)) return a;
    const std::size_t size = size_of(b);
    return size == 1 ? dtype::i16 : size == 2 ? dtype::i32 : size == 4 ? dtype::i64 : dtype::f64;
}

/// `a` is a real float. An integer asks for a float of twice its size.
inline dtype promote_float(dtype a, dtype b) {
    const std::size_t needed = is_integer(b) ? 2 * size_of(b) : size_of(b);
    if (a == dtype::f64 || needed >= 8) return dtype::f64;
    return needed == 4 || (is_float(b) && a != b) ? dtype::f32 : a;
}

TESSEL_ARRAYS_ONCE void check_array_type(const char* function, dtype type) {
    if (type == opaque_dtype || type == dtype::e4m3 || type == dtype::e5m2)
        fail(function, "an array cannot hold ", type, "; convert the tensor with ts::cast");
}

TESSEL_ARRAYS_ONCE bool fits(const any_scalar& number, dtype type) {
    if (kind_of(number.type()) != number_kind::integer || kind_of(type) != number_kind::integer)
        return true;
    const integer_info limits = iinfo(type);
    const bool is_negative = number.type() == dtype::i64 && number.as<std::int64_t>() < 0;
    return is_negative ? number.as<std::int64_t>() >= limits.min
                       : number.as<std::uint64_t>() <= limits.max;
}

TESSEL_ARRAYS_ONCE void check_fits(const char* function, const any_scalar& number, dtype type) {
    if (is_complex(number.type()) && !is_complex(type) && type != dtype::boolean)
        fail(function, "a complex number does not fit ", type);
    if (!fits(number, type))
        fail(function, "the number ", number.as<double>(), " does not fit ", type);
}

/// As in NumPy, a float meets each integer type alone. uint8 and int8 together would be int16, and
/// ask for a wider float than either does.
TESSEL_ARRAYS_ONCE void promotion::add(dtype type) {
    if (is_inexact(type)) {
        const dtype so_far = of_arrays_ && is_inexact(*of_arrays_) ? *of_arrays_ : widest_integer_;
        of_arrays_ = tessel::result_type(so_far, type);
    } else {
        of_arrays_ = tessel::result_type(of_arrays_.value_or(type), type);
        if (size_of(type) >= size_of(widest_integer_)) widest_integer_ = type;
    }
}

TESSEL_ARRAYS_ONCE void promotion::add(const array_or_scalar& x) {
    if (x.array() != nullptr) return add(x.array()->type());
    if (kind_of(x.number().type()) > kind_of(of_numbers_)) of_numbers_ = x.number().type();
}

TESSEL_ARRAYS_ONCE dtype promotion::result(const char* function) const {
    if (!of_arrays_) fail(function, "at least one argument must be an array");
    if (kind_of(of_numbers_) <= kind_of(*of_arrays_)) return *of_arrays_;
    if (is_complex(of_numbers_)) return complex_type(inexact_type(*of_arrays_));
    return is_float(of_numbers_) ? dtype::f64 : dtype::i64;
}

inline dtype promoted_type(const char* function, std::span<const array_or_scalar> arguments) {
    promotion all;
    for (const array_or_scalar& x : arguments) all.add(x);
    return all.result(function);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE float_info finfo(dtype type) {
    const dtype part = detail::part_type(type);
    const auto format = [part](int fraction_bits, int highest_exponent) {
        const double eps = std::ldexp(1.0, -fraction_bits);
        const double largest = std::ldexp(2 - eps, highest_exponent);
        return float_info{8 * static_cast<int>(size_of(part)),   eps, largest, -largest,
                          std::ldexp(1.0, 1 - highest_exponent), part};
    };
    switch (part) {
    case dtype::f16: return format(10, 15);
    case dtype::bf16: return format(7, 127);
    case dtype::f32: return format(23, 127);
    case dtype::f64: return format(52, 1023);
    default: detail::fail("finfo", type, " is not a floating-point type of arrays");
    }
}

TESSEL_ARRAYS_ONCE integer_info iinfo(dtype type) {
    if (detail::kind_of(type) != detail::number_kind::integer)
        detail::fail("iinfo", type, " is not an integer type");
    const int bits = 8 * static_cast<int>(size_of(type));
    const std::uint64_t all_ones = ~std::uint64_t{0} >> (64 - bits);
    if (!detail::is_signed(type)) return {bits, all_ones, 0, type};
    return {bits, all_ones / 2, -static_cast<std::int64_t>(all_ones / 2) - 1, type};
}

TESSEL_ARRAYS_ONCE bool isdtype(dtype type, std::string_view kind) {
    const bool is_integral = detail::kind_of(type) == detail::number_kind::integer;
    if (kind == "unsigned integer") return is_integral && !detail::is_signed(type);
    if (kind == "signed integer") return detail::is_signed(type);
    if (kind == "integral") return is_integral;
    if (kind == "bool") return type == dtype::boolean;
    if (kind == "real floating") return detail::is_float(type);
    if (kind == "complex floating") return detail::is_complex(type);
    if (kind == "numeric") return type != dtype::boolean;
    detail::fail("isdtype", "there is no kind \"", kind, "\"");
}

TESSEL_ARRAYS_ONCE dtype result_type(dtype a, dtype b) {
    using namespace detail;
    if (a == b) return a;
    if (kind_of(a) < kind_of(b)) std::swap(a, b);
    if (b == dtype::boolean) return a;
    if (is_integer(a)) return promote_integers(a, b);
    const dtype part = promote_float(part_type(a), part_type(b));
    return is_complex(a) ? complex_type(part) : part;
}

TESSEL_ARRAYS_ONCE bool can_cast(dtype from, dtype to) { return result_type(from, to) == to; }

} // namespace tessel::inline TESSEL_ARRAYS
