// The table of the scalar functions that elementwise programs are made of.
#pragma once

#include <tessel/core/dtype.hpp>

#include <cstdint>

/// A row gives a function's name, its number of arguments, the `type_set` that it takes, its
/// `result_rule`, and its value for the arguments a, b and c of the `dtype` `type`. The names and
/// the special cases are those of the Python array API standard. `chain` is the chain rule's
/// product, in which a gradient of 0 stays 0 even beside NaN. Only kernels expand the values, which
/// is why this header need not include <tessel/core/scalar_math.hpp>.
#define TESSEL_SCALAR_FUNCTIONS(ROW)                                                               \
    ROW(abs, 1, numbers, part, magnitude(a))                                                       \
    ROW(acos, 1, inexact, same, acos(a))                                                           \
    ROW(acosh, 1, inexact, same, acosh(a))                                                         \
    ROW(add, 2, numbers, same, wrapping(a) + wrapping(b))                                          \
    ROW(asin, 1, inexact, same, asin(a))                                                           \
    ROW(asinh, 1, inexact, same, asinh(a))                                                         \
    ROW(atan, 1, inexact, same, atan(a))                                                           \
    ROW(atan2, 2, floats, same, atan2(a, b))                                                       \
    ROW(atanh, 1, inexact, same, atanh(a))                                                         \
    ROW(bitwise_and, 2, integers, same, (a & b))                                                   \
    ROW(bitwise_invert, 1, integers, same, ~a)                                                     \
    ROW(bitwise_left_shift, 2, integers, same, shift_left(a, b))                                   \
    ROW(bitwise_or, 2, integers, same, a | b)                                                      \
    ROW(bitwise_right_shift, 2, integers, same, shift_right(a, b))                                 \
    ROW(bitwise_xor, 2, integers, same, a ^ b)                                                     \
    ROW(ceil, 1, floats, same, -round_down(-a))                                                    \
    ROW(chain, 2, inexact, same, select(a == 0, a, (a * b)))                                       \
    ROW(clip, 3, ordered, same, minimum(maximum(a, b), c))                                         \
    ROW(conj, 1, complexes, same, conj(a))                                                         \
    ROW(copysign, 2, floats, same, with_sign_of(abs(a), b))                                        \
    ROW(cos, 1, inexact, same, cos(a))                                                             \
    ROW(cosh, 1, inexact, same, cosh(a))                                                           \
    ROW(divide, 2, inexact, same, a / b)                                                           \
    ROW(equal, 2, numbers, boolean, a == b)                                                        \
    ROW(erf, 1, floats, same, erf(a))                                                              \
    ROW(erfc, 1, floats, same, erfc(a))                                                            \
    ROW(exp, 1, inexact, same, exp(a))                                                             \
    ROW(expm1, 1, inexact, same, expm1(a))                                                         \
    ROW(floor, 1, floats, same, round_down(a))                                                     \
    ROW(floor_divide, 2, ordered, same, floored_division(a, b).quotient)                           \
    ROW(gelu, 1, floats, same, gelu{}(a))                                                          \
    ROW(gelu_tanh, 1, floats, same, gelu_tanh{}(a))                                                \
    ROW(greater, 2, ordered, boolean, a > b)                                                       \
    ROW(greater_equal, 2, ordered, boolean, a >= b)                                                \
    ROW(hypot, 2, floats, same, hypot(a, b))                                                       \
    ROW(imag, 1, complexes, part, a.imag())                                                        \
    ROW(isfinite, 1, inexact, boolean, has_only_finite(a))                                         \
    ROW(isinf, 1, inexact, boolean, has_infinity(a))                                               \
    ROW(isnan, 1, inexact, boolean, is_nan(a))                                                     \
    ROW(leaky_relu, 2, floats, same, select(a > 0, a, (a * b)))                                    \
    ROW(less, 2, ordered, boolean, a < b)                                                          \
    ROW(less_equal, 2, ordered, boolean, a <= b)                                                   \
    ROW(log, 1, inexact, same, log(a))                                                             \
    ROW(log10, 1, inexact, same, log10(a))                                                         \
    ROW(log1p, 1, inexact, same, log1p(a))                                                         \
    ROW(log2, 1, inexact, same, log2(a))                                                           \
    ROW(logaddexp, 2, floats, same, logaddexp(a, b))                                               \
    ROW(make_complex, 2, floats, complex_pair, basic_complex(a, b))                                \
    ROW(maximum, 2, ordered, same, maximum(a, b))                                                  \
    ROW(minimum, 2, ordered, same, minimum(a, b))                                                  \
    ROW(multiply, 2, numbers, same, wrapping(a) * wrapping(b))                                     \
    ROW(negative, 1, numbers, same, -wrapping(a))                                                  \
    ROW(nextafter, 2, floats, same, next_after(a, b, type))                                        \
    ROW(not_equal, 2, numbers, boolean, a != b)                                                    \
    ROW(pow, 2, numbers, same, pow(a, b))                                                          \
    ROW(real, 1, complexes, part, a.real())                                                        \
    ROW(reciprocal, 1, inexact, same, 1 / a)                                                       \
    ROW(relu, 1, floats, same, relu{}(a))                                                          \
    ROW(remainder, 2, ordered, same, floored_division(a, b).remainder)                             \
    ROW(round, 1, inexact, same, round_to_even(a))                                                 \
    ROW(rsqrt, 1, floats, same, 1 / sqrt(a))                                                       \
    ROW(sigmoid, 1, floats, same, sigmoid{}(a))                                                    \
    ROW(sign, 1, numbers, same, sign(a))                                                           \
    ROW(signbit, 1, floats, boolean, has_sign_bit(a))                                              \
    ROW(silu, 1, floats, same, silu{}(a))                                                          \
    ROW(sin, 1, inexact, same, sin(a))                                                             \
    ROW(sinh, 1, inexact, same, sinh(a))                                                           \
    ROW(softplus, 1, floats, same, softplus{}(a))                                                  \
    ROW(sqrt, 1, inexact, same, sqrt(a))                                                           \
    ROW(square, 1, numbers, same, wrapping(a) * wrapping(a))                                       \
    ROW(subtract, 2, numbers, same, wrapping(a) - wrapping(b))                                     \
    ROW(tan, 1, inexact, same, tan(a))                                                             \
    ROW(tanh, 1, inexact, same, tanh(a))                                                           \
    ROW(trunc, 1, floats, same, with_sign_of(round_down(abs(a)), a))                               \
    ROW(where, 3, numbers, same, select(a != 0, b, c))

namespace tessel::detail {

enum class scalar_fn : std::uint8_t {
#define TESSEL_ENUMERATOR(name, ...) name,
    TESSEL_SCALAR_FUNCTIONS(TESSEL_ENUMERATOR)
#undef TESSEL_ENUMERATOR
    // These are a program's other instructions, and have no row.
    cast,
    input,
    constant,
    position
};

/// A set of element types. Bool counts as an integer.
enum class type_set : std::uint8_t {
    integers = 1,
    floats = 2,
    complexes = 4,
    ordered = integers | floats,
    inexact = floats | complexes,
    numbers = integers | floats | complexes
};

constexpr bool contains(type_set set, dtype type) {
    const type_set own = is_complex(type) ? type_set::complexes
                         : is_float(type) ? type_set::floats
                                          : type_set::integers;
    return (static_cast<int>(set) & static_cast<int>(own)) != 0;
}

/// How the type of a function's result follows from that of its arguments.
enum class result_rule : std::uint8_t { same, boolean, part, complex_pair };

struct scalar_facts {
    const char* name;
    int arity;
    type_set takes;
    result_rule gives;
};

inline constexpr scalar_facts scalar_table[] = {
#define TESSEL_FACTS(name, arity, takes, gives, ...)                                               \
    {#name, arity, type_set::takes, result_rule::gives},
    TESSEL_SCALAR_FUNCTIONS(TESSEL_FACTS)
#undef TESSEL_FACTS
        {"cast", 1, type_set::numbers, result_rule::same},
    {"input", 0, type_set::numbers, result_rule::same},
    {"constant", 0, type_set::numbers, result_rule::same},
    {"position", 0, type_set::numbers, result_rule::same}};

constexpr const scalar_facts& facts(scalar_fn function) {
    return scalar_table[static_cast<int>(function)];
}

/// Whether the result always fits its type, even if it is computed in a wider one.
constexpr bool needs_no_rounding(scalar_fn function) {
    return function >= scalar_fn::cast || facts(function).gives == result_rule::boolean ||
           function == scalar_fn::bitwise_and || function == scalar_fn::bitwise_or ||
           function == scalar_fn::bitwise_xor || function == scalar_fn::minimum ||
           function == scalar_fn::maximum || function == scalar_fn::clip ||
           function == scalar_fn::where;
}

/// The type that `function` gives for arguments of `type`.
constexpr dtype result_type(scalar_fn function, dtype type) {
    switch (facts(function).gives) {
    case result_rule::boolean: return dtype::boolean;
    case result_rule::part: return part_type(type);
    case result_rule::complex_pair: return type == dtype::f64 ? dtype::c128 : dtype::c64;
    default: return type;
    }
}

} // namespace tessel::detail
