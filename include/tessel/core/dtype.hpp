// Element types as values, for files and for ops that choose their kernel at run time.
#pragma once

#include <tessel/core/element.hpp>
#include <tessel/core/error.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace tessel {

enum class dtype {
    boolean,
    u8,
    i8,
    u16,
    i16,
    u32,
    i32,
    u64,
    i64,
    e4m3,
    e5m2,
    f16,
    bf16,
    f32,
    f64,
    c64,
    c128
};

namespace detail {

struct dtype_facts {
    const char* name; // NumPy's and ml_dtypes'
    const char* safetensors_name;
    std::size_t size;
};

inline constexpr dtype_facts dtypes[] = {
    {"bool", "BOOL", 1},
    {"uint8", "U8", 1},
    {"int8", "I8", 1},
    {"uint16", "U16", 2},
    {"int16", "I16", 2},
    {"uint32", "U32", 4},
    {"int32", "I32", 4},
    {"uint64", "U64", 8},
    {"int64", "I64", 8},
    {"float8_e4m3fn", "F8_E4M3", 1},
    {"float8_e5m2", "F8_E5M2", 1},
    {"float16", "F16", 2},
    {"bfloat16", "BF16", 2},
    {"float32", "F32", 4},
    {"float64", "F64", 8},
    {"complex64", "C64", 8},
    {"complex128", "C128", 16},
};

inline const dtype_facts& facts(dtype type) { return dtypes[static_cast<int>(type)]; }

/// Whether it is a real floating-point type.
constexpr bool is_float(dtype type) { return type >= dtype::e4m3 && type <= dtype::f64; }

constexpr bool is_complex(dtype type) { return type >= dtype::c64; }

/// The type of a complex number's parts. Any other type is its own.
constexpr dtype part_type(dtype type) {
    return type == dtype::c64 ? dtype::f32 : type == dtype::c128 ? dtype::f64 : type;
}

constexpr bool is_integer(dtype type) { return type >= dtype::boolean && type <= dtype::i64; }

/// As `compute_t`.
inline dtype compute_type(dtype type) {
    return is_float(type) && type != dtype::f64 ? dtype::f32 : type;
}

/// Stands for any type that has no `dtype`, such as a user's struct. Its elements are only moved.
inline constexpr auto opaque_dtype = static_cast<dtype>(-1);

template <std::size_t Bytes>
using unsigned_of_size = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t,
                       std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

/// Whether `T` has a `dtype` and is not complex.
template <class T>
concept has_dtype = real<T> || float8<T> || (std::is_integral_v<T> && sizeof(T) <= 8);

template <class T>
constexpr dtype find_dtype() {
    static_assert(real<T> || float8<T> || std::is_integral_v<T> || complex_number<T>,
                  "files hold integers and floats");
    if (complex_number<T>) return sizeof(T) == 8 ? dtype::c64 : dtype::c128;
    if (std::same_as<T, bool>) return dtype::boolean;
    if (float8<T>) return std::same_as<T, float8_e4m3> ? dtype::e4m3 : dtype::e5m2;
    if (std::same_as<T, half>) return dtype::f16;
    if (std::same_as<T, bfloat16>) return dtype::bf16;
    if (real<T>) return sizeof(T) == 4 ? dtype::f32 : dtype::f64;
    constexpr bool is_signed = std::is_signed_v<T>;
    if (sizeof(T) == 1) return is_signed ? dtype::i8 : dtype::u8;
    if (sizeof(T) == 2) return is_signed ? dtype::i16 : dtype::u16;
    if (sizeof(T) == 4) return is_signed ? dtype::i32 : dtype::u32;
    return is_signed ? dtype::i64 : dtype::u64;
}

} // namespace detail

template <class T>
inline constexpr dtype dtype_of = detail::find_dtype<T>();

inline std::size_t size_of(dtype type) { return detail::facts(type).size; }

/// NumPy's name, such as "float32".
inline std::string to_string(dtype type) {
    return type == detail::opaque_dtype ? "a user's type" : detail::facts(type).name;
}

namespace detail {

template <class T>
inline constexpr dtype dtype_or_opaque = opaque_dtype;

template <class T>
    requires has_dtype<T> || complex_number<T>
inline constexpr dtype dtype_or_opaque<T> = dtype_of<T>;

/// Calls `visit(T{})` with the C++ type that stores `type`.
template <class Visit>
void visit_dtype(dtype type, Visit visit) {
    switch (type) {
    case dtype::boolean: // any byte may stand in a file, which a bool may not hold
    case dtype::u8: return visit(std::uint8_t{});
    case dtype::i8: return visit(std::int8_t{});
    case dtype::u16: return visit(std::uint16_t{});
    case dtype::i16: return visit(std::int16_t{});
    case dtype::u32: return visit(std::uint32_t{});
    case dtype::i32: return visit(std::int32_t{});
    case dtype::u64: return visit(std::uint64_t{});
    case dtype::i64: return visit(std::int64_t{});
    case dtype::f16: return visit(half{});
    case dtype::bf16: return visit(bfloat16{});
    case dtype::f32: return visit(float{});
    case dtype::f64: return visit(double{});
    case dtype::e4m3: return visit(float8_e4m3{});
    case dtype::e5m2: return visit(float8_e5m2{});
    case dtype::c64: return visit(complex64{});
    case dtype::c128: return visit(complex128{});
    }
}

} // namespace detail
} // namespace tessel
