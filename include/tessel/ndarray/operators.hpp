// The operators on arrays. Each is the function of the standard that Python's operator calls.
#pragma once

#include <tessel/core/scalar_functions.hpp>
#include <tessel/ndarray/elementwise.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

template <class T>
concept is_array = std::derived_from<std::remove_cvref_t<T>, ndarray>;

template <class A, class B>
concept array_operands = (is_array<A> || is_array<B>) && std::convertible_to<A, array_or_scalar> &&
                         std::convertible_to<B, array_or_scalar>;

/// The new elements for `x op= y`. Where it can, it writes them into `x`, and gives `x`.
ndarray updated(scalar_fn function, const ndarray& x, const array_or_scalar& y);

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

#define TESSEL_OPERATOR(symbol, function)                                                          \
    template <class A, class B>                                                                    \
        requires detail::array_operands<A, B>                                                      \
    ndarray operator symbol(A&& a, B&& b) {                                                        \
        return tessel::function(array_or_scalar(std::forward<A>(a)),                               \
                                array_or_scalar(std::forward<B>(b)));                              \
    }

// A compound assignment writes into the array's memory, as in NumPy.
#define TESSEL_OPERATORS(symbol, function)                                                         \
    TESSEL_OPERATOR(symbol, function)                                                              \
    inline ndarray& operator symbol## = (ndarray & x, const array_or_scalar& y) {                  \
        x.assign(detail::updated(detail::scalar_fn::function, x, y));                              \
        return x;                                                                                  \
    }                                                                                              \
    inline void operator symbol## = (indexed_array && x, const array_or_scalar& y) {               \
        const ndarray result = detail::updated(detail::scalar_fn::function, x, y);                 \
        std::move(x) = result;                                                                     \
    }

TESSEL_OPERATORS(+, add)
TESSEL_OPERATORS(-, subtract)
TESSEL_OPERATORS(*, multiply)
TESSEL_OPERATORS(/, divide)
TESSEL_OPERATORS(%, remainder)
TESSEL_OPERATORS(&, bitwise_and)
TESSEL_OPERATORS(|, bitwise_or)
TESSEL_OPERATORS(^, bitwise_xor)
TESSEL_OPERATORS(<<, bitwise_left_shift)
TESSEL_OPERATORS(>>, bitwise_right_shift)
TESSEL_OPERATOR(==, equal)
TESSEL_OPERATOR(!=, not_equal)
TESSEL_OPERATOR(<, less)
TESSEL_OPERATOR(<=, less_equal)
TESSEL_OPERATOR(>, greater)
TESSEL_OPERATOR(>=, greater_equal)

#undef TESSEL_OPERATORS
#undef TESSEL_OPERATOR

inline ndarray operator+(ndarray x) { return positive(std::move(x)); }
inline ndarray operator-(ndarray x) { return negative(std::move(x)); }
inline ndarray operator~(ndarray x) { return bitwise_invert(std::move(x)); }
inline ndarray operator!(ndarray x) { return logical_not(std::move(x)); }

} // namespace tessel::inline TESSEL_ARRAYS
