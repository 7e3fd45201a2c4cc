// Linear systems, inverses and determinants.
//
// A right-hand side `b` is one vector [n], or matrices [..., n, k] whose leading axes broadcast
// with those of the system's matrix.
#pragma once

#include <tessel/numeric/factorizations.hpp>

namespace tessel::linalg::inline TESSEL_ARRAYS {

/// The x with `a x = b`. It waits, and throws `invalid_argument` if a matrix is singular.
ndarray solve(const ndarray& a, const ndarray& b);
checked_result try_solve(const ndarray& a, const ndarray& b);

/// It waits, and throws `invalid_argument` if a matrix is singular.
ndarray inv(const ndarray& x);
checked_result try_inv(const ndarray& x);

struct triangular_options {
    bool upper = false;         ///< which triangle of `a` is used
    bool unit_diagonal = false; ///< takes the diagonal as ones, whatever it holds
};

/// The x with `a x = b`, for one triangle of `a`. This and the next two do not wait, and a zero on
/// the diagonal gives infinities or NaN.
ndarray solve_triangular(const ndarray& a, const ndarray& b,
                         const triangular_options& options = {});

/// `solve` for a matrix that `lu_factor` has factorised.
ndarray lu_solve(const lu_factors& factors, const ndarray& b);

/// `solve` for a matrix that `cholesky` has factorised with these options.
ndarray cholesky_solve(const ndarray& factor, const ndarray& b,
                       const cholesky_options& options = {});

ndarray det(const ndarray& x);

/// A singular matrix gives 0 and minus infinity.
struct slogdet_result {
    ndarray sign;
    ndarray logabsdet;
};

/// The determinant in a form that does not overflow.
slogdet_result slogdet(const ndarray& x);

} // namespace tessel::linalg::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LINALG
#include <tessel/numeric/impl/solve.hpp>
#endif
