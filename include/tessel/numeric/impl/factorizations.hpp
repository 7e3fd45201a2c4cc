// The factorisations on arrays, and the gradient of Cholesky's.
#pragma once

#include <tessel/numeric/factorizations.hpp>
#include <tessel/numeric/impl/lu.hpp>
#include <tessel/numeric/impl/qr.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Gives L and the info.
struct cholesky_op final : operation_of<cholesky_op> {
    pivot_check definiteness;

    const char* name() const override { return "cholesky"; }
    bool is_opaque() const override { return definiteness.waits(); }
    int output_count() const override { return 2; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(inputs[0].shape());
        outputs[1] = spec(dtype::i32, batch_shape(inputs[0]));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        if (suits_small_kernels(inputs[0])) {
            dispatch(op::small_cholesky{}, s, outputs, inputs);
        } else {
            dispatch(op::cholesky{}, s, outputs, inputs);
        }
        definiteness.run(s, outputs[1], inputs[0], "not positive definite", "not positive");
    }

    /// With M = L^T dL made symmetric from its lower triangle, da = L^-T M L^-1 / 2.
    void backward(backward_pass& pass) const override {
        const ndarray upper = matrix_transpose(pass.output(0));
        const ndarray halved = mirror_lower(tessel::matmul(upper, tril(pass.gradient(0)))) * 0.5;
        pass.add(0, solve_from_right(upper, upper_triangle,
                                     solve_with_triangle(upper, upper_triangle, halved)));
    }
};

inline linalg::checked_result factor_cholesky(const char* function, const ndarray& x, bool upper,
                                              pivot_check definiteness) {
    ndarray a = as_square_matrices(function, x);
    if (upper) a = matrix_transpose(a);
    if (a.size() == 0) return {tessel::clone(a), no_failures(a)};
    cholesky_op op;
    op.definiteness = definiteness;
    arrays both = call_for_all_outputs(op, std::array{&std::as_const(a)});
    if (!definiteness.waits()) both[0] = blanked(both[0], both[1]);
    if (upper) both[0] = matrix_transpose(both[0]);
    return {std::move(both[0]), std::move(both[1])};
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::linalg::inline TESSEL_ARRAYS {

TESSEL_LINALG_ONCE ndarray cholesky(const ndarray& x, const cholesky_options& options) {
    return detail::factor_cholesky("cholesky", x, options.upper, {"cholesky"}).value;
}

TESSEL_LINALG_ONCE checked_result try_cholesky(const ndarray& x, const cholesky_options& options) {
    return detail::factor_cholesky("try_cholesky", x, options.upper, {});
}

TESSEL_LINALG_ONCE lu_factors lu_factor(const ndarray& x) {
    const auto factors = detail::factor_lu(detail::as_real_matrices("lu_factor", "x", x));
    return {factors.lu, factors.order(), factors.info};
}

TESSEL_LINALG_ONCE lu_result lu(const ndarray& x) {
    using namespace detail;
    const pivoted_lu factors = factor_lu(as_real_matrices("lu", "x", x));
    const index_t k = factors.pivots.extent(-1);
    return {matrix_transpose(permutation_matrix(factors.order(), factors.lu.type())),
            unit_lower_part(column_slice(factors.lu, 0, k)), triu(row_slice(factors.lu, 0, k))};
}

TESSEL_LINALG_ONCE qr_result qr(const ndarray& x, const qr_options& options) {
    using namespace detail;
    const ndarray a = as_real_matrices("qr", "x", x);
    const index_t m = a.extent(-2);
    const index_t k = options.mode == qr_mode::complete ? m : (std::min)(m, a.extent(-1));
    if (a.size() == 0) {
        const ndarray axes = eye(a.stream(), m, k, {.type = a.type()});
        return {tessel::clone(tessel::broadcast_to(axes, a.shape().with(-1, k))),
                zeros(a.stream(), a.shape().with(-2, k), a.type())};
    }
    const householder_factors factors = householder_qr(a);
    const ndarray r = factors.r(k);
    const arrays both =
        call_for_all_outputs(qr_op(), std::array{&a, &factors.reflectors, &factors.tau, &r});
    return {both[0], both[1]};
}

} // namespace tessel::linalg::inline TESSEL_ARRAYS
