// What the definitions of linear algebra share: checks, and a few pieces of matrix notation.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline void check_matrices(const char* function, const char* role, const ndarray& x) {
    if (x.ndim() < 2)
        fail(function, role, " must be a matrix or a batch of them, but its shape is ", x.shape());
}

inline void check_square(const char* function, const char* role, const ndarray& x) {
    check_matrices(function, role, x);
    if (x.extent(-1) != x.extent(-2))
        fail(function, role, " must be square, but its shape is ", x.shape());
}

/// The type in which factorisations work: double for integers, and float for 16-bit floats.
inline dtype factorization_type(const char* function, dtype type) {
    if (is_complex(type)) fail(function, "it takes real matrices, not ", type);
    return compute_type(inexact_type(type));
}

inline ndarray as_real_matrices(const char* function, const char* role, const ndarray& x) {
    check_matrices(function, role, x);
    return as_type(x, factorization_type(function, x.type()));
}

inline ndarray as_square_matrices(const char* function, const ndarray& x) {
    check_square(function, "x", x);
    return as_real_matrices(function, "x", x);
}

inline any_dims batch_axes(const ndarray& x) { return part_of(x.shape(), 0, x.ndim() - 2); }

inline bool is_wide(const ndarray& a) { return a.extent(-2) < a.extent(-1); }

inline ndarray as_row(const ndarray& vectors) { return expand_dims(vectors, -2); }
inline ndarray as_column(const ndarray& vectors) { return expand_dims(vectors, -1); }

inline ndarray row_slice(const ndarray& x, index_t first, index_t count) {
    return slice_along(x, x.ndim() - 2, first, count);
}

inline ndarray column_slice(const ndarray& x, index_t first, index_t count) {
    return slice_along(x, x.ndim() - 1, first, count);
}

/// One identity matrix with the type and the extents of those in `x`.
inline ndarray identity_like(const ndarray& x) {
    return eye(x.stream(), x.extent(-2), x.extent(-1), {.type = x.type()});
}

/// A number for each matrix of a batch, in a shape that broadcasts over the matrices.
inline ndarray per_matrix(const ndarray& numbers) {
    return expand_dims(expand_dims(numbers, -1), -1);
}

/// a^T b
inline ndarray transposed_times(const ndarray& a, const ndarray& b) {
    return tessel::matmul(matrix_transpose(a), b);
}

/// a b^T
inline ndarray times_transposed(const ndarray& a, const ndarray& b) {
    return tessel::matmul(a, matrix_transpose(b));
}

/// The symmetric matrix with the lower triangle of `x`.
inline ndarray mirror_lower(const ndarray& x) { return tril(x) + matrix_transpose(tril(x, -1)); }

} // namespace tessel::detail::inline TESSEL_ARRAYS
