// The iterative solvers on arrays: their checks, batches and gradients.
#pragma once

#include <tessel/numeric/impl/krylov_solver.hpp>
#include <tessel/numeric/impl/sparse_matrix.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline void check_solver_call(const char* function, const sparse::linear_operator& a,
                              const ndarray& b, const sparse::solver_options& options) {
    if (!a.has_value()) fail(function, "a holds neither a matrix nor a function");
    if (b.ndim() == 0) fail(function, "b needs an axis, but its shape is ", b.shape());
    queue_of(b.stream()).refuse_in_capture(function);
    const auto check_square = [&](const char* what, const sparse::csr_matrix& m) {
        if (m.has_value() && m.shape() != any_dims{b.extent(-1), b.extent(-1)})
            fail(function, what, " must be [n, n] and b [..., n], but they are ", m.shape(),
                 " and ", b.shape());
    };
    check_square("a", a.matrix());
    check_square("the preconditioner", options.preconditioner.matrix());
    if (const ndarray& guess = options.initial_guess; guess.has_value()) {
        if (guess.shape() != b.shape() && guess.shape() != any_dims{b.extent(-1)})
            fail(function, "the initial guess ", guess.shape(), " does not fit b ", b.shape());
    }
    for (const double tolerance : {options.tolerance, options.absolute_tolerance}) {
        if (tolerance < 0 || is_nan(tolerance))
            fail(function, "a tolerance must be 0 or more, not ", tolerance);
    }
    if (options.max_iterations.value_or(0) < 0)
        fail(function, "max_iterations must be 0 or more, not ", *options.max_iterations);
    if (options.restart < 1) fail(function, "restart must be positive, not ", options.restart);
    if (options.check_every.value_or(1) < 1)
        fail(function, "check_every must be positive, not ", *options.check_every);
}

/// The elements of `x` as the solver takes them.
inline ndarray solver_operand(const char* function, const stream& s, const ndarray& x, dtype type) {
    const array_value& value = value_of(x);
    if (value.is_traced || trace_scope::has_captured(value))
        fail(function, "a solver waits for the device, so ts::compile cannot trace it; compile the "
                       "function that you pass to it");
    if (is_complex(x.type())) fail(function, "it takes real numbers, not ", x.type());
    order_after(s, value);
    if (is_plain(x) && x.type() == type && value.view.is_contiguous()) return {s, value.view};
    ndarray copy = new_array(function, s, x.shape(), type);
    write_elements(s, function, value_of(copy).view, value.view);
    return copy;
}

inline sparse::linear_operator solver_operand(const char* function, const stream& s,
                                              const sparse::linear_operator& a, dtype type) {
    // A copy of a function would not share its state.
    if (a.function()) return std::cref(a.function());
    if (!a.has_value()) return {};
    return a.matrix().with_values(solver_operand(function, s, a.matrix().values(), type));
}

inline sparse::solver_result solve_batch(krylov_method method, const sparse::linear_operator& a,
                                         const ndarray& b, sparse::solver_options options) {
    const char* const function = name_of(method);
    const stream& s = b.stream();
    const ndarray sides = solver_operand(function, s, b, b.type());
    sparse::solver_result all{zeros(s, b.shape(), b.type())};
    if (b.size() == 0) return all;
    if (options.initial_guess.has_value())
        all.solution.assign(solver_operand(function, s, options.initial_guess, b.type()));
    const sparse::linear_operator given = std::move(options.preconditioner);
    options.preconditioner = solver_operand(function, s, given, b.type());
    const sparse::linear_operator plain = solver_operand(function, s, a, b.type());

    krylov_solver solver(method, plain, sides, options);
    const index_t n = b.extent(-1);
    for (index_t first = 0; first < b.size(); first += n) {
        const sparse::solver_result one =
            solver.solve(slice_along(flattened(all.solution), 0, first, n),
                         slice_along(flattened(sides), 0, first, n));
        all.iterations = (std::max)(all.iterations, one.iterations);
        all.residual = tessel::maximum(all.residual, one.residual);
        all.converged = all.converged && one.converged;
    }
    return all;
}

inline sparse::solver_result solve_iteratively(krylov_method method,
                                               const sparse::linear_operator& a, const ndarray& b,
                                               const sparse::solver_options& options);

/// A gradient's scale has nothing to do with that of b, so its tolerance must be a relative one.
inline double adjoint_tolerance(const ndarray& b, const sparse::solver_options& forward) {
    if (forward.tolerance > 0 || b.size() == 0) return forward.tolerance;
    const double norm = std::sqrt(amax(sum(square(stop_gradient(b)), -1)).item<double>());
    return std::fmin(forward.absolute_tolerance / norm, sparse::solver_options{}.tolerance);
}

/// The gradient of x = A^-1 b comes from one more solve, with the transpose. It may run after the
/// caller's functions have lost what they captured, so it keeps none of them.
inline kernel_op::backward_fn adjoint_solve(krylov_method method, const sparse::csr_matrix& a,
                                            const ndarray& b,
                                            const sparse::solver_options& forward) {
    sparse::solver_options options{.tolerance = adjoint_tolerance(b, forward),
                                   .max_iterations = forward.max_iterations,
                                   .restart = forward.restart,
                                   .check_every = forward.check_every};
    if (const sparse::csr_matrix& m = forward.preconditioner.matrix(); m.has_value())
        options.preconditioner = tessel::matrix_transpose(m.with_values(stop_gradient(m.values())));
    return [method, options, pattern = pattern_of(a)](backward_pass& pass) {
        const sparse::csr_matrix transposed = tessel::matrix_transpose({pattern, pass.input(1)});
        const sparse::solver_result adjoint =
            solve_iteratively(method, transposed, pass.gradient(), options);
        if (!adjoint.converged && is_finite(adjoint.residual)) {
            fail<error>(name_of(method),
                        "the solve for the gradient did not converge: its residual is ",
                        adjoint.residual, " after ", adjoint.iterations, " iterations");
        }
        pass.add(0, adjoint.solution);
        if (!pass.needs(1)) return;
        const auto as_columns = [&](const ndarray& x) {
            const index_t count = x.shape().without(-1).count();
            return tessel::matrix_transpose(tessel::reshape(x, {count, pattern->rows}));
        };
        pass.add(
            1, -sampled_product(*pattern, as_columns(adjoint.solution), as_columns(pass.output())));
    };
}

inline sparse::solver_result solve_iteratively(krylov_method method,
                                               const sparse::linear_operator& a, const ndarray& b,
                                               const sparse::solver_options& options) {
    const char* const function = name_of(method);
    check_solver_call(function, a, b, options);
    const sparse::csr_matrix& m = a.matrix();
    const dtype type = m.has_value() ? tessel::result_type(m.type(), b.type()) : b.type();
    const ndarray sides = as_sparse_reals(function, "b", as_type(b, type));
    const bool is_followed =
        is_tracked(value_of(sides)) || (m.has_value() && is_tracked(value_of(m.values())));
    if (is_followed && !m.has_value() && !value_of(sides).is_traced)
        fail(function, "a gradient cannot follow a function into a solver; pass a csr_matrix");
    sparse::solver_result result = solve_batch(method, a, sides, options);
    if (is_followed) {
        record_call(kernel_op(function, {spec(type, b.shape())}, nullptr,
                              adjoint_solve(method, m, sides, options)),
                    std::array{&sides, &m.values()}, {&result.solution, 1});
    }
    return result;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::sparse::inline TESSEL_ARRAYS {

TESSEL_SPARSE_ONCE solver_result cg(const linear_operator& a, const ndarray& b,
                                    const solver_options& options) {
    return detail::solve_iteratively(detail::krylov_method::cg, a, b, options);
}

TESSEL_SPARSE_ONCE solver_result bicgstab(const linear_operator& a, const ndarray& b,
                                          const solver_options& options) {
    return detail::solve_iteratively(detail::krylov_method::bicgstab, a, b, options);
}

TESSEL_SPARSE_ONCE solver_result gmres(const linear_operator& a, const ndarray& b,
                                       const solver_options& options) {
    return detail::solve_iteratively(detail::krylov_method::gmres, a, b, options);
}

TESSEL_SPARSE_ONCE csr_matrix jacobi(const csr_matrix& a) {
    if (a.rows() != a.columns()) detail::fail("jacobi", "a must be square, but is ", a.shape());
    const ndarray d = diagonal(a);
    return from_diagonal(1 / where(d == 0, 1, d));
}

} // namespace tessel::sparse::inline TESSEL_ARRAYS
