// The standard's data type functions, and its promotion rules.
#pragma once

#include <tessel/ndarray/array.hpp>

#include <string_view>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Gathers the types that take part in a call. Of a plain number, only the kind counts.
class promotion {
public:
    void add(dtype type);
    void add(const array_or_scalar& x);
    dtype result(const char* function) const;

private:
    std::optional<dtype> of_arrays_;
    dtype widest_integer_ = dtype::boolean;
    dtype of_numbers_ = dtype::boolean;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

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
inline float_info finfo(const ndarray& x) { return finfo(x.type()); }
inline integer_info iinfo(const ndarray& x) { return iinfo(x.type()); }

/// `kind` is "bool", "signed integer", "unsigned integer", "integral", "real floating",
/// "complex floating" or "numeric".
bool isdtype(dtype type, std::string_view kind);

/// The type that arithmetic on both gives. Where the standard has no rule, it is NumPy's.
dtype result_type(dtype a, dtype b);

/// The same for any number of types, arrays and numbers. At least one must not be a number.
template <class... Arguments>
    requires(sizeof...(Arguments) > 0)
dtype result_type(const Arguments&... arguments) {
    detail::promotion all;
    (all.add(arguments), ...);
    return all.result("result_type");
}

/// Whether promotion leads from one type to the other.
bool can_cast(dtype from, dtype to);
inline bool can_cast(const ndarray& from, dtype to) { return can_cast(from.type(), to); }

struct astype_options {
    bool copy = true; ///< if false, an array that has the type already is given back
};

/// Converts as `convert` does. Complex numbers become real only through `real()` or `abs`.
ndarray astype(const ndarray& x, dtype type, const astype_options& options = {});

} // namespace tessel::inline TESSEL_ARRAYS
