// The descriptions of factorisations and solves that both back ends receive.
//
// An input is a `matrix`, with any strides that are not negative; a batch stride of 0 repeats one
// matrix. An output is a pointer to a dense, row-major batch. No extent is 0.
#pragma once

#include <tessel/backend/shared/gemm.hpp>

#include <cstdint>

namespace tessel::detail {

/// P a = L U with partial pivoting, for a of [m, n]. It goes on past a zero pivot.
template <class T>
struct lu_problem {
    index_t batches, m, n;
    matrix<const T> a;
    T* factors;           // [m, n]: U, and below it L without its unit diagonal
    std::int32_t* pivots; // [min(m, n)]: step i swapped the rows i and pivots[i], counted from 0
    std::int32_t* info;   // 0, or the first zero pivot, counted from 1
};

/// a = L L^T, from the lower triangle of a.
template <class T>
struct cholesky_problem {
    index_t batches, n;
    matrix<const T> a;
    T* lower;           // [n, n], with zeros above the diagonal; unspecified if info is not 0
    std::int32_t* info; // 0, or the first pivot that is not positive (or is NaN), counted from 1
};

/// a x = b, for one triangle of a of [n, n]. The other triangle is not used.
template <class T>
struct triangular_problem {
    index_t batches, n, right_sides;
    matrix<const T> a;
    matrix<const T> b;
    T* x; // [n, right_sides]
    bool upper;
    bool unit_diagonal;
};

/// a = Q R by Householder reflections, for a of [m, n], as LAPACK's geqrf leaves it.
template <class T>
struct qr_problem {
    index_t batches, m, n;
    matrix<const T> a;
    T* reflectors; // [n, m], so that R and the vectors below it are column-major
    T* tau;        // [min(m, n)]
};

/// Q c or Q^T c, where Q is the product of the first `count` reflections of a `qr_problem`.
template <class T>
struct reflection_problem {
    index_t batches, m, count, right_sides;
    const T* reflectors; // [count, m] of each matrix
    index_t reflectors_stride;
    const T* tau;      // [count]
    matrix<const T> c; // [m, right_sides]; if null, the first right_sides >= count columns of I
    T* result;         // [m, right_sides]
    bool transposed;   // false if c is null
};

} // namespace tessel::detail
