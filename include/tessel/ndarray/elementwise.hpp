// Functions of each element. Arguments broadcast, and are promoted to one type. A function that
// needs floats takes integers as doubles. A result may take over the memory of a temporary.
#pragma once

#include <tessel/core/any_activation.hpp>
#include <tessel/ndarray/array.hpp>

namespace tessel::inline TESSEL_ARRAYS {

// Arithmetic. Integers wrap around, and dividing them by zero gives 0.
ndarray add(const array_or_scalar& a, const array_or_scalar& b);
ndarray subtract(const array_or_scalar& a, const array_or_scalar& b);
ndarray multiply(const array_or_scalar& a, const array_or_scalar& b);
ndarray divide(const array_or_scalar& a, const array_or_scalar& b);
ndarray floor_divide(const array_or_scalar& a, const array_or_scalar& b);
ndarray remainder(const array_or_scalar& a, const array_or_scalar& b);
ndarray pow(const array_or_scalar& a, const array_or_scalar& b);
ndarray positive(ndarray x);
ndarray negative(ndarray x);
ndarray reciprocal(ndarray x);
ndarray square(ndarray x);
ndarray sqrt(ndarray x);
ndarray rsqrt(ndarray x);
ndarray abs(ndarray x);
ndarray sign(ndarray x);
ndarray conj(ndarray x);

// Exponentials and logarithms.
ndarray exp(ndarray x);
ndarray expm1(ndarray x);
ndarray log(ndarray x);
ndarray log1p(ndarray x);
ndarray log2(ndarray x);
ndarray log10(ndarray x);
ndarray erf(ndarray x);
ndarray erfc(ndarray x);
ndarray logaddexp(const array_or_scalar& a, const array_or_scalar& b);

// Trigonometric and hyperbolic functions.
ndarray sin(ndarray x);
ndarray cos(ndarray x);
ndarray tan(ndarray x);
ndarray asin(ndarray x);
ndarray acos(ndarray x);
ndarray atan(ndarray x);
ndarray sinh(ndarray x);
ndarray cosh(ndarray x);
ndarray tanh(ndarray x);
ndarray asinh(ndarray x);
ndarray acosh(ndarray x);
ndarray atanh(ndarray x);
ndarray atan2(const array_or_scalar& a, const array_or_scalar& b);
ndarray hypot(const array_or_scalar& a, const array_or_scalar& b);

// Rounding, and the parts of a float. `round` takes halves to the even neighbour.
ndarray ceil(ndarray x);
ndarray floor(ndarray x);
ndarray round(ndarray x);
ndarray trunc(ndarray x);
ndarray isfinite(ndarray x);
ndarray isinf(ndarray x);
ndarray isnan(ndarray x);
ndarray signbit(ndarray x);
ndarray copysign(const array_or_scalar& a, const array_or_scalar& b);
ndarray nextafter(const array_or_scalar& a, const array_or_scalar& b);

// Comparisons. `maximum` and `minimum` keep NaN.
ndarray equal(const array_or_scalar& a, const array_or_scalar& b);
ndarray not_equal(const array_or_scalar& a, const array_or_scalar& b);
ndarray less(const array_or_scalar& a, const array_or_scalar& b);
ndarray less_equal(const array_or_scalar& a, const array_or_scalar& b);
ndarray greater(const array_or_scalar& a, const array_or_scalar& b);
ndarray greater_equal(const array_or_scalar& a, const array_or_scalar& b);
ndarray maximum(const array_or_scalar& a, const array_or_scalar& b);
ndarray minimum(const array_or_scalar& a, const array_or_scalar& b);

// Logic and bits.
ndarray logical_and(const array_or_scalar& a, const array_or_scalar& b);
ndarray logical_or(const array_or_scalar& a, const array_or_scalar& b);
ndarray logical_xor(const array_or_scalar& a, const array_or_scalar& b);
ndarray logical_not(ndarray x);
ndarray bitwise_and(const array_or_scalar& a, const array_or_scalar& b);
ndarray bitwise_or(const array_or_scalar& a, const array_or_scalar& b);
ndarray bitwise_xor(const array_or_scalar& a, const array_or_scalar& b);
ndarray bitwise_left_shift(const array_or_scalar& a, const array_or_scalar& b);
ndarray bitwise_right_shift(const array_or_scalar& a, const array_or_scalar& b);
ndarray bitwise_invert(ndarray x);

/// Limits `x` to [low, high], and keeps its type. `{}` is no limit.
ndarray clip(const ndarray& x, const std::optional<array_or_scalar>& low = {},
             const std::optional<array_or_scalar>& high = {});

/// `a` where the condition holds, and `b` elsewhere. The other one gets no gradient, even if its
/// slope is infinite or NaN.
ndarray where(const ndarray& condition, const array_or_scalar& a, const array_or_scalar& b);

/// Complex numbers from their parts.
ndarray make_complex(const array_or_scalar& real_part, const array_or_scalar& imaginary_part);

/// What `ts::relu{}(x)` and the other built-in activations call.
ndarray activate(const any_activation& f, ndarray x);

} // namespace tessel::inline TESSEL_ARRAYS
