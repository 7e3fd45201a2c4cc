// `eigh` and `svd` on arrays, and their gradients.
#pragma once

#include <tessel/numeric/impl/linalg_common.hpp>
#include <tessel/numeric/spectral.hpp>
#include <tessel/ops/spectral.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// cuSOLVER waits for the GPU in these decompositions, so `compile` must not capture them.
inline constexpr bool decompositions_wait = std::same_as<default_backend, cuda>;

/// (x - x^T) / (2 divisors) off the diagonal. It is 0 wherever x is symmetric, even if the divisor
/// is 0 there, so equal values do no harm unless the function depends on their vectors.
inline ndarray skew_part_over(const ndarray& x, const ndarray& divisors) {
    return chain(x - matrix_transpose(x), 0.5 / where(identity_like(x) > 0, 1, divisors));
}

/// Gives the eigenvalues, and perhaps the vectors.
struct eigh_op final : operation_of<eigh_op> {
    bool with_vectors;

    explicit eigh_op(bool vectors) : with_vectors(vectors) {}

    const char* name() const override { return with_vectors ? "eigh" : "eigvalsh"; }
    bool is_opaque() const override { return decompositions_wait; }
    int output_count() const override { return with_vectors ? 2 : 1; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(diagonals_shape(inputs[0]));
        if (with_vectors) outputs[1] = inputs[0].with_shape(inputs[0].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::eigh{}, s, {outputs[0], with_vectors ? outputs[1] : any_view{}}, inputs);
    }

    /// da = V (diag(dw) + M) V^T, where M[i, j] is the skew part of V^T dV over w[j] - w[i].
    void backward(backward_pass& pass) const override {
        const ndarray v = with_vectors ? pass.output(1) : linalg::eigh(pass.input(0)).eigenvectors;
        ndarray left = v * as_row(pass.gradient(0));
        if (with_vectors) {
            const ndarray w = pass.output(0);
            const ndarray turn = transposed_times(v, pass.gradient(1));
            left = left + tessel::matmul(v, skew_part_over(turn, as_row(w) - as_column(w)));
        }
        pass.add(0, times_transposed(left, v));
    }
};

/// Gives the singular values of a matrix that is not wide, and perhaps U and V^T.
struct svd_op final : operation_of<svd_op> {
    index_t u_columns; ///< 0 for no vectors

    explicit svd_op(index_t columns) : u_columns(columns) {}

    const char* name() const override { return u_columns > 0 ? "svd" : "svdvals"; }
    std::string attributes() const override { return concat(u_columns, " columns"); }
    bool is_opaque() const override { return decompositions_wait; }
    int output_count() const override { return u_columns > 0 ? 3 : 1; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        const spec& a = inputs[0];
        outputs[0] = a.with_shape(diagonals_shape(a));
        if (u_columns == 0) return;
        outputs[1] = a.with_shape(a.shape().with(-1, u_columns));
        outputs[2] = a.with_shape(a.shape().with(-2, a.extent(-1)));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        if (u_columns > 0) return dispatch(op::svd{}, s, outputs, inputs);
        dispatch(op::svd{}, s, {outputs[0], any_view{}, any_view{}}, inputs);
    }

    /// With J = U^T dU and K = V^T dV, da = (U (diag(ds) + M) + (dU - U J) / s) V^T. M is the skew
    /// part of J + K over the values' differences, plus that of J - K over their sums.
    void backward(backward_pass& pass) const override {
        const ndarray ds = as_row(pass.gradient(0));
        if (u_columns == 0) {
            const linalg::svd_result thin = linalg::svd(pass.input(0), {.full_matrices = false});
            return pass.add(0, tessel::matmul(thin.u * ds, thin.vh));
        }
        const ndarray s = pass.output(0);
        const ndarray vh = pass.output(2);
        const index_t n = s.extent(-1);
        const ndarray u = column_slice(pass.output(1), 0, n);
        const ndarray du = column_slice(pass.gradient(1), 0, n);
        const ndarray j = transposed_times(u, du);
        const ndarray k = times_transposed(vh, pass.gradient(2));
        const ndarray m = skew_part_over(j + k, as_row(s) - as_column(s)) +
                          skew_part_over(j - k, as_row(s) + as_column(s));
        ndarray left = u * ds + tessel::matmul(u, m);
        if (u.extent(-2) > n) left = left + chain(du - tessel::matmul(u, j), 1 / as_row(s));
        pass.add(0, tessel::matmul(left, vh));
    }
};

/// A batch of identity matrices, or of their first rows or columns, like that of `a`.
inline ndarray identities(const ndarray& a, index_t rows, index_t columns) {
    const ndarray one = eye(a.stream(), rows, columns, {.type = a.type()});
    return tessel::clone(tessel::broadcast_to(one, a.shape().with(-2, rows).with(-1, columns)));
}

inline ndarray no_values(const ndarray& a) {
    return zeros(a.stream(), diagonals_shape(value_of(a).view), a.type());
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::linalg::inline TESSEL_ARRAYS {

TESSEL_LINALG_ONCE eigh_result eigh(const ndarray& x) {
    const ndarray a = detail::as_square_matrices("eigh", x);
    const detail::arrays both = call_for_all_outputs(detail::eigh_op(true), std::array{&a});
    return {both[0], both[1]};
}

TESSEL_LINALG_ONCE ndarray eigvalsh(const ndarray& x) {
    return call_on(detail::eigh_op(false), detail::as_square_matrices("eigvalsh", x));
}

TESSEL_LINALG_ONCE svd_result svd(const ndarray& x, const svd_options& options) {
    using namespace detail;
    const ndarray a = as_real_matrices("svd", "x", x);
    if (is_wide(a)) {
        const svd_result turned = svd(matrix_transpose(a), options);
        return {matrix_transpose(turned.vh), turned.s, matrix_transpose(turned.u)};
    }
    const index_t m = a.extent(-2);
    const index_t n = a.extent(-1);
    const index_t columns = options.full_matrices ? m : n;
    check_size("svd", a.shape().with(-1, columns), a.type());
    if (n == 0) return {identities(a, m, columns), no_values(a), identities(a, n, n)};
    const arrays all = call_for_all_outputs(svd_op(columns), std::array{&a});
    return {all[1], all[0], all[2]};
}

TESSEL_LINALG_ONCE ndarray svdvals(const ndarray& x) {
    using namespace detail;
    const ndarray a = as_real_matrices("svdvals", "x", x);
    if (a.size() == 0) return no_values(a);
    return call_on(svd_op(0), is_wide(a) ? matrix_transpose(a) : a);
}

} // namespace tessel::linalg::inline TESSEL_ARRAYS
