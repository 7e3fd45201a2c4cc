// The eigenvalues of symmetric matrices and singular values, and the functions that rest on them.
// Leading axes are a batch. A matrix that holds NaN or an infinity gives NaN, and no error.
#pragma once

#include <tessel/ndarray/array.hpp>

#include <optional>

namespace tessel::linalg::inline TESSEL_ARRAYS {

/// `x = V diag(eigenvalues) V^T`.
struct eigh_result {
    ndarray eigenvalues;  ///< [n], ascending
    ndarray eigenvectors; ///< [n, n], one in each column
};

/// These two read only the lower triangle of `x`, which stands for a symmetric matrix.
eigh_result eigh(const ndarray& x);
ndarray eigvalsh(const ndarray& x);

struct svd_options {
    bool full_matrices = true; ///< makes `u` and `vh` square
};

/// `x = U diag(s) V^T` for a matrix of [m, n], where k is the smaller of m and n.
struct svd_result {
    ndarray u;  ///< [m, k] or [m, m], with a vector in each column
    ndarray s;  ///< [k], descending
    ndarray vh; ///< [k, n] or [n, n], with a vector in each row
};

svd_result svd(const ndarray& x, const svd_options& options = {});
ndarray svdvals(const ndarray& x);

struct rank_options {
    /// Singular values up to this fraction of the largest count as 0. By default it is the type's
    /// epsilon times the larger of m and n; `lstsq` takes less for large matrices of floats.
    std::optional<double> rtol = {};
};

/// The number of singular values that do not count as 0, as int64.
ndarray matrix_rank(const ndarray& x, const rank_options& options = {});

/// The Moore-Penrose pseudo-inverse.
ndarray pinv(const ndarray& x, const rank_options& options = {});

struct lstsq_result {
    ndarray solution; ///< [n] or [..., n, k], as `b` is
    ndarray rank;     ///< an int64 for each matrix of `a`
};

/// The x that minimises the norm of `a x - b`, and of several such, the one with the least norm.
/// `b` is one vector [m], or matrices [..., m, k] whose leading axes broadcast with those of `a`.
/// It waits for the device.
lstsq_result lstsq(const ndarray& a, const ndarray& b, const rank_options& options = {});

} // namespace tessel::linalg::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LINALG
#include <tessel/numeric/impl/least_squares.hpp>
#include <tessel/numeric/impl/spectral.hpp>
#endif
