// The descriptions of eigenvalue and singular value problems that both back ends receive. Inputs
// and outputs are laid out as in linalg.hpp. A matrix that holds NaN or an infinity gives NaN in
// all its results.
#pragma once

#include <tessel/backend/shared/gemm.hpp>

namespace tessel::detail {

/// a = U diag(values) V^T, for a of [m, n] with m >= n.
template <class T>
struct svd_problem {
    index_t batches, m, n;
    matrix<const T> a;
    T* values;         // [n], descending
    index_t u_columns; // n or m, or 0 for no vectors
    T* u;              // [m, u_columns]
    T* vh;             // [n, n]
};

/// a = V diag(values) V^T, from the lower triangle of a.
template <class T>
struct eigen_problem {
    index_t batches, n;
    matrix<const T> a;
    T* values;  // [n], ascending
    T* vectors; // [n, n], one in each column; may be null

    /// For a solver that serves both problems: U holds the eigenvectors, and there is no V.
    svd_problem<T> as_svd() const {
        return {batches, n, n, a, values, vectors != nullptr ? n : 0, vectors, nullptr};
    }
};

} // namespace tessel::detail
