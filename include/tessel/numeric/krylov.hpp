// Iterative solvers for A x = b, where A is a sparse matrix or a function.
#pragma once

#include <tessel/numeric/sparse_matrix.hpp>

#include <functional>
#include <optional>
#include <type_traits>

namespace tessel::sparse::inline TESSEL_ARRAYS {

/// A square matrix, or a linear function from a vector to a vector. The function's argument is
/// read-only, and its elements last only for the call.
class linear_operator {
public:
    using function_type = std::function<ndarray(const ndarray&)>;

    linear_operator() = default;
    linear_operator(csr_matrix matrix) : matrix_(std::move(matrix)) {}

    template <class F>
        requires std::is_invocable_r_v<ndarray, F&, const ndarray&>
    linear_operator(F function) : function_(std::move(function)) {}

    bool has_value() const { return matrix_.has_value() || function_ != nullptr; }

    /// At most one of these two holds anything.
    const csr_matrix& matrix() const { return matrix_; }
    const function_type& function() const { return function_; }

private:
    csr_matrix matrix_;
    function_type function_;
};

/// A solver stops once |b - A x| is at most `tolerance` |b|, or at most `absolute_tolerance`.
struct solver_options {
    double tolerance = 1e-5;
    double absolute_tolerance = 0;
    std::optional<index_t> max_iterations = {}; ///< by default ten for each unknown
    linear_operator preconditioner = {};        ///< it approximates the inverse of A
    ndarray initial_guess = {};                 ///< by default zeros
    int restart = 30;                           ///< the iterations in a cycle of `gmres`

    /// The iterations between two waits for the device: by default 1 on the CPU and 10 on a GPU.
    /// The result does not depend on it.
    std::optional<int> check_every = {};

    /// Called at each of those waits, with the solver's estimate of the relative residual.
    std::function<void(index_t iterations, double residual)> progress = nullptr;
};

/// For a batch, the numbers are those of its worst system.
struct solver_result {
    ndarray solution;
    index_t iterations = 0;
    double residual = 0; ///< |b - A x| / |b|, computed from the solution
    bool converged = true;
};

/// Conjugate gradients. A and the preconditioner must be symmetric and definite. As in the other
/// solvers, `b` is [..., n], and failing to converge is not an error.
solver_result cg(const linear_operator& a, const ndarray& b, const solver_options& options = {});

/// The stabilised biconjugate gradient method, with two products in each iteration.
solver_result bicgstab(const linear_operator& a, const ndarray& b,
                       const solver_options& options = {});

/// The restarted generalised minimal residual method. Each product counts as an iteration.
solver_result gmres(const linear_operator& a, const ndarray& b, const solver_options& options = {});

/// Jacobi's preconditioner: the inverse of the diagonal, with 1 where that is 0.
csr_matrix jacobi(const csr_matrix& a);

} // namespace tessel::sparse::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_SPARSE
#include <tessel/numeric/impl/krylov.hpp>
#endif
