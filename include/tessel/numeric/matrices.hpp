// The parts of linear algebra that need no factorisation of their own: diagonals, products, powers
// and norms. They take any element type.
#pragma once

#include <tessel/ndarray/manipulation.hpp>
#include <tessel/ndarray/products.hpp>

#include <string_view>

namespace tessel::linalg::inline TESSEL_ARRAYS {

// NOLINTBEGIN(misc-unused-using-decls): the standard has these in both places
using tessel::matmul;
using tessel::matrix_transpose;
using tessel::tensordot;
using tessel::vecdot;
// NOLINTEND(misc-unused-using-decls)

struct diagonal_options {
    index_t offset = 0; ///< those above the main diagonal are positive
};

/// A view of a diagonal of each matrix.
ndarray diagonal(const ndarray& x, const diagonal_options& options = {});

struct trace_options {
    index_t offset = 0;
    std::optional<dtype> type = {}; ///< as in `sum_options`
};

/// The sum of a diagonal of each matrix.
ndarray trace(const ndarray& x, const trace_options& options = {});

/// The matrix of all products of the elements of two vectors.
ndarray outer(const ndarray& a, const ndarray& b);

/// The cross product along an axis of three elements. The other axes broadcast.
ndarray cross(const ndarray& a, const ndarray& b, int axis = -1);

/// By repeated squaring. A negative power starts from `inv(x)`.
ndarray matrix_power(const ndarray& x, index_t n);

struct vector_norm_options {
    double ord = 2; ///< any number, or an infinity; 0 counts the elements that are not zero
    bool keepdims = false;
};

/// Without axes, the whole array is one vector.
ndarray vector_norm(const ndarray& x, const axis_list& axes = {},
                    const vector_norm_options& options = {});

/// "fro", "nuc", or one of 1, 2 and infinity with either sign.
struct matrix_norm_order {
    std::string_view name; ///< empty for a number
    double number = 0;

    matrix_norm_order(const char* called) : name(called) {}
    matrix_norm_order(int order) : number(order) {}
    matrix_norm_order(double order) : number(order) {}
};

struct matrix_norm_options {
    matrix_norm_order ord = "fro";
    bool keepdims = false;
};

/// The orders 2, -2 and "nuc" take the singular values, and so need real matrices.
ndarray matrix_norm(const ndarray& x, const matrix_norm_options& options = {});

} // namespace tessel::linalg::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LINALG
#include <tessel/numeric/impl/matrices.hpp>
#endif
