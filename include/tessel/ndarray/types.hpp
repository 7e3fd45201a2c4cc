// The standard's data type functions, and its promotion rules.
#pragma once

#include <tessel/ndarray/array.hpp>

#include <string_view>

namespace tessel::inline TESSEL_ARRAYS {

struct float_info {
    int bits;
    double eps;
    double max;
    double min;
    double smallest_normal;
    dtype type; ///< that of the parts, for a complex type
};

struct integer_info {
    int bits;
    std::uint64_t max;
    std::int64_t min;
    dtype type;
};

float_info finfo(dtype type);
integer_info iinfo(dtype type);

/// `kind` is "bool", "signed integer", "unsigned integer", "integral", "real floating",
/// "complex floating" or "numeric".
bool isdtype(dtype type, std::string_view kind);

/// The type that arithmetic on both gives. Where the standard has no rule, it is NumPy's.
dtype result_type(dtype a, dtype b);
dtype result_type(std::initializer_list<array_or_scalar> arguments);

/// Whether promotion leads from one type to the other.
bool can_cast(dtype from, dtype to);

struct astype_options {
    bool copy = true; ///< if false, an array that has the type already is given back
};

/// Converts as `convert` does. Complex numbers become real only through `real()` or `abs`.
ndarray astype(const ndarray& x, dtype type, const astype_options& options = {});

} // namespace tessel::inline TESSEL_ARRAYS
