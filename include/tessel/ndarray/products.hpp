// Products of vectors, matrices and tensors, of any element type.
#pragma once

#include <tessel/ndarray/array.hpp>

#include <string_view>

namespace tessel::inline TESSEL_ARRAYS {

/// Python's `a @ b`. A vector counts as one row or one column, and leading axes broadcast.
ndarray matmul(const ndarray& a, const ndarray& b);

/// Sums over the last `axes` axes of `a` and the first ones of `b`.
ndarray tensordot(const ndarray& a, const ndarray& b, int axes = 2);

/// Sums over pairs of axes.
ndarray tensordot(const ndarray& a, const ndarray& b, const axis_list& axes_of_a,
                  const axis_list& axes_of_b);

/// The sum of `conj(a) * b` along an axis of each. The other axes broadcast.
ndarray vecdot(const ndarray& a, const ndarray& b, int axis = -1);

/// NumPy's notation, such as "bij,bjk->bik", "ii" or "...i,...i->...". The operands are contracted
/// from left to right, each pair in one `matmul`.
ndarray einsum(std::string_view equation, const std::vector<ndarray>& operands);

template <std::derived_from<ndarray>... Arrays>
ndarray einsum(std::string_view equation, const Arrays&... operands) {
    return einsum(equation, std::vector<ndarray>{operands...});
}

} // namespace tessel::inline TESSEL_ARRAYS
