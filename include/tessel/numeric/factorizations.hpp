// LU, Cholesky and QR factorisations of real matrices. Leading axes are a batch.
#pragma once

#include <tessel/ndarray/array.hpp>

namespace tessel::linalg::inline TESSEL_ARRAYS {

/// What the functions named `try_...` give. They neither wait nor throw for a bad matrix.
struct checked_result {
    ndarray value; ///< NaN for each matrix that failed
    ndarray info;  ///< an int32 for each matrix: 0, or the pivot that failed, counted from 1
};

struct cholesky_options {
    bool upper = false; ///< reads the upper triangle, and gives the transpose of L
};

/// The lower triangular L with `x = L L^T`, from the lower triangle of `x`. It waits, and throws
/// `invalid_argument` if a matrix is not positive definite.
ndarray cholesky(const ndarray& x, const cholesky_options& options = {});
checked_result try_cholesky(const ndarray& x, const cholesky_options& options = {});

/// `x[permutation] = L U` for a matrix of [m, n], where k is the smaller of m and n.
struct lu_factors {
    ndarray lu;          ///< [m, n]: U, and below it L without its unit diagonal
    ndarray permutation; ///< [m] of int64: the row of `x` that each row of `lu` stands for
    ndarray info;        ///< int32: 0, or the first zero pivot, counted from 1
};

/// LU with partial pivoting, packed for `lu_solve`. A singular matrix has one too.
lu_factors lu_factor(const ndarray& x);

struct lu_result {
    ndarray p; ///< [m, m], a permutation matrix
    ndarray l; ///< [m, k], lower triangular with a unit diagonal
    ndarray u; ///< [k, n], upper triangular
};

/// The same as three matrices, with `x = P L U`.
lu_result lu(const ndarray& x);

/// With k the smaller of m and n, Q is [m, k] and R is [k, n]. If complete, k is m.
enum class qr_mode { reduced, complete };

struct qr_options {
    qr_mode mode = qr_mode::reduced;
};

struct qr_result {
    ndarray q; ///< has orthonormal columns
    ndarray r; ///< is upper triangular
};

qr_result qr(const ndarray& x, const qr_options& options = {});

} // namespace tessel::linalg::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LINALG
#include <tessel/numeric/impl/factorizations.hpp>
#endif
