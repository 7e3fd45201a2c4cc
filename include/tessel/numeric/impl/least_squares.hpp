// The functions that decide a rank: `matrix_rank`, `pinv` and `lstsq`.
//
// Their results are computed from constants, and then given a gradient rule of their own. The rule
// of the SVD would divide by differences of singular values, on which these results do not depend.
#pragma once

#include <tessel/numeric/impl/qr.hpp>
#include <tessel/numeric/spectral.hpp>

#include <cmath>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline double rank_tolerance(const char* function, const linalg::rank_options& options,
                             const ndarray& a, double epsilons) {
    const double rtol = options.rtol.value_or(epsilons * finfo(a.type()).eps);
    if (is_nan(rtol) || rtol < 0) fail(function, "rtol must not be negative, but is ", rtol);
    return rtol;
}

inline double larger_extent(const ndarray& a) {
    return static_cast<double>(a.extent(is_wide(a) ? -1 : -2));
}

/// Which of the descending singular values count.
inline ndarray are_significant(const ndarray& s, double rtol) {
    return s.size() == 0 ? s > 0 : s > rtol * slice_along(s, s.ndim() - 1, 0, 1);
}

/// The pseudo-inverse is `scaled_v` times U^T.
struct truncated_svd {
    ndarray scaled_v, u, rank;

    truncated_svd(const ndarray& a, double rtol) {
        const linalg::svd_result thin = linalg::svd(a, {.full_matrices = false});
        const ndarray counts = are_significant(thin.s, rtol);
        scaled_v = matrix_transpose(thin.vh) * as_row(where(counts, 1 / thin.s, 0));
        u = thin.u;
        rank = count_nonzero(counts, -1);
    }
};

/// Its inputs are P, which it passes on, and the matrix that P is the pseudo-inverse of.
struct pinv_op final : view_op<pinv_op> {
    const char* name() const override { return "pinv"; }
    bool as_view(any_view&) const override { return true; }

    /// Golub and Pereyra's formula, for a constant rank, in products that make no matrix larger
    /// than a: da = -P^T dP P^T + (I - a P) dP^T P P^T + P^T P dP^T (I - P a).
    void backward(backward_pass& pass) const override {
        const bool turns = is_wide(pass.input(1));
        const auto tall = [turns](const ndarray& x) { return turns ? matrix_transpose(x) : x; };
        const ndarray a = tall(pass.input(1));
        const ndarray p = tall(pass.output());
        const ndarray dp = tall(pass.gradient());
        const ndarray p_dp = times_transposed(p, dp);
        const ndarray outside = matrix_transpose(dp) - tessel::matmul(a, p_dp);
        const ndarray inside =
            p_dp - matrix_transpose(p_dp) - tessel::matmul(p_dp, tessel::matmul(p, a));
        pass.add(
            1, tall(tessel::matmul(outside, times_transposed(p, p)) + transposed_times(p, inside)));
    }
};

/// Its inputs are x, which it passes on, and the a and b that x is the solution for.
struct lstsq_op final : view_op<lstsq_op> {
    double rtol;

    explicit lstsq_op(double tolerance) : rtol(tolerance) {}

    const char* name() const override { return "lstsq"; }
    std::string attributes() const override { return concat("rtol ", rtol); }
    bool as_view(any_view&) const override { return true; }

    /// The rule of `pinv_op` for dP = dx b^T, which it never forms.
    void backward(backward_pass& pass) const override {
        const ndarray a = pass.input(1);
        const ndarray p = linalg::pinv(a, {rtol});
        const ndarray dx = pass.gradient();
        const ndarray db = transposed_times(p, dx);
        if (pass.needs(1)) {
            const ndarray x = pass.output();
            const ndarray residual = pass.input(2) - tessel::matmul(a, x);
            const ndarray unreached = dx - transposed_times(a, db);
            pass.add(1, times_transposed(residual, tessel::matmul(p, db)) -
                            times_transposed(db, x) +
                            times_transposed(transposed_times(p, x), unreached));
        }
        pass.add(2, db);
    }
};

/// Whether every triangle of the batch is sure to have full rank. The Frobenius norms of a matrix
/// and its inverse bound its condition number from above. A trace or a capture cannot ask.
inline bool has_full_rank(const ndarray& triangle, triangle_kind kind, double rtol) {
    if (is_recorded(triangle) || queue_of(triangle.stream()).capturing()) return false;
    const ndarray inverse = solve_with_triangle(
        triangle, kind, tessel::broadcast_to(identity_like(triangle), triangle.shape()));
    const auto squares = [](const ndarray& x) { return sum(x * x, {-2, -1}); };
    return all(sqrt(squares(triangle) * squares(inverse)) * rtol < 1).item<bool>();
}

inline linalg::lstsq_result fit_triangle(const ndarray& triangle, triangle_kind kind,
                                         const ndarray& b, double rtol) {
    if (has_full_rank(triangle, kind, rtol)) {
        return {solve_with_triangle(triangle, kind, b),
                full(b.stream(), batch_axes(triangle), triangle.extent(-1), dtype::i64)};
    }
    const truncated_svd parts(triangle, rtol);
    return {tessel::matmul(parts.scaled_v, transposed_times(parts.u, b)), parts.rank};
}

/// QR leaves a square triangle with the singular values of a. `b` has the whole batch.
inline linalg::lstsq_result fit_by_qr(const ndarray& a, const ndarray& b, double rtol) {
    const index_t m = a.extent(-2);
    const index_t n = a.extent(-1);
    const householder_factors factors = householder_qr(is_wide(a) ? matrix_transpose(a) : a);
    const auto over_batch = [&](const ndarray& x, int own_axes) {
        const any_dims own = part_of(x.shape(), x.ndim() - own_axes, x.ndim());
        return tessel::broadcast_to(x, joined("lstsq", {batch_axes(b), own}));
    };
    const householder_factors q{over_batch(factors.reflectors, 2), over_batch(factors.tau, 1)};
    if (!is_wide(a))
        return fit_triangle(factors.r(n), upper_triangle, row_slice(times_q(q, b, true), 0, n),
                            rtol);
    const auto [y, rank] = fit_triangle(matrix_transpose(factors.r(m)), lower_triangle, b, rtol);
    const ndarray rest = zeros(b.stream(), b.shape().with(-2, n - m), b.type());
    return {times_q(q, tessel::concat({y, rest}, -2), false), rank};
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::linalg::inline TESSEL_ARRAYS {

TESSEL_LINALG_ONCE ndarray matrix_rank(const ndarray& x, const rank_options& options) {
    using namespace detail;
    const ndarray a = stop_gradient(as_real_matrices("matrix_rank", "x", x));
    const double rtol = rank_tolerance("matrix_rank", options, a, larger_extent(a));
    return count_nonzero(are_significant(svdvals(a), rtol), -1);
}

TESSEL_LINALG_ONCE ndarray pinv(const ndarray& x, const rank_options& options) {
    using namespace detail;
    const ndarray a = as_real_matrices("pinv", "x", x);
    const double rtol = rank_tolerance("pinv", options, a, larger_extent(a));
    if (a.size() == 0) return tessel::clone(matrix_transpose(a));
    const truncated_svd parts(stop_gradient(a), rtol);
    return call_on(pinv_op(), times_transposed(parts.scaled_v, parts.u), a);
}

TESSEL_LINALG_ONCE lstsq_result lstsq(const ndarray& a, const ndarray& b,
                                      const rank_options& options) {
    using namespace detail;
    check_matrices("lstsq", "a", a);
    if (b.ndim() == 0 || b.extent(b.ndim() == 1 ? 0 : -2) != a.extent(-2))
        fail("lstsq", "a and b need equally many rows, but are ", a.shape(), " and ", b.shape());
    const dtype type = factorization_type("lstsq", common_type("lstsq", {a, b}));
    const ndarray left = as_type(a, type);
    const ndarray right = as_type(b.ndim() == 1 ? as_column(b) : b, type);
    const any_dims batch = common_shape("lstsq", batch_axes(left), batch_axes(right));
    const any_dims shape = joined("lstsq", {batch, {a.extent(-2), right.extent(-1)}});

    // In float, a million samples times epsilon would cut off most of a sound fit. Rounding errors
    // grow more like the square root of their number.
    const double size = larger_extent(a);
    const double epsilons = type == dtype::f32 ? std::fmin(size, 8 * std::sqrt(size)) : size;
    const double rtol = rank_tolerance("lstsq", options, left, epsilons);

    if (a.size() == 0 || b.size() == 0) {
        const ndarray x = zeros(a.stream(), shape.with(-2, a.extent(-1)), type);
        return {b.ndim() == 1 ? squeeze(x, -1) : x, matrix_rank(left, {rtol})};
    }
    const lstsq_result fit =
        fit_by_qr(stop_gradient(left), tessel::broadcast_to(stop_gradient(right), shape), rtol);
    const ndarray x = call_on(lstsq_op(rtol), fit.solution, left, right);
    return {b.ndim() == 1 ? squeeze(x, -1) : x, fit.rank};
}

} // namespace tessel::linalg::inline TESSEL_ARRAYS
