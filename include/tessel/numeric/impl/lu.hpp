// LU on arrays, and its gradient.
#pragma once

#include <tessel/numeric/impl/pivot_check.hpp>
#include <tessel/numeric/impl/triangular.hpp>
#include <tessel/ops/pivots.hpp>
#include <tessel/ops/small_matrices.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Turns pivots into the order of `rows` rows.
struct row_order_op final : operation_of<row_order_op> {
    index_t rows = 0;

    const char* name() const override { return op::order_of_pivots::name; }
    std::string attributes() const override { return concat(rows, " rows"); }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = spec(dtype::i64, inputs[0].shape().with(-1, rows));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::order_of_pivots{}, s, outputs, inputs);
    }
};

inline ndarray row_order(const ndarray& pivots, index_t rows) {
    row_order_op op;
    op.rows = rows;
    return call_on(op, pivots);
}

inline ndarray as_row_indices(const ndarray& order, const ndarray& x) {
    return tessel::broadcast_to(expand_dims(order, -1), x.shape().with(-1, 1));
}

/// P x, whose row i is row `order[i]` of x.
inline ndarray in_pivot_order(const ndarray& x, const ndarray& order) {
    return take_along_axis(x, as_row_indices(order, x), -2);
}

/// P^T x
inline ndarray in_original_order(const ndarray& x, const ndarray& order) {
    return scatter_along_axis(zeros_like(x), as_row_indices(order, x), x, -2);
}

/// P itself
inline ndarray permutation_matrix(const ndarray& order, dtype type) {
    return as_type(expand_dims(order, -1) == arange(order.stream(), order.extent(-1)), type);
}

inline ndarray unit_lower_part(const ndarray& lu) { return tril(lu, -1) + identity_like(lu); }

/// Gives the packed factors, the pivots and the info.
struct lu_op final : operation_of<lu_op> {
    pivot_check singularity;

    const char* name() const override { return "lu"; }
    bool is_opaque() const override { return singularity.waits(); }
    int output_count() const override { return 3; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        const spec& a = inputs[0];
        outputs[0] = a.with_shape(a.shape());
        outputs[1] = spec(dtype::i32, diagonals_shape(a));
        outputs[2] = spec(dtype::i32, batch_shape(a));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        if (suits_small_kernels(inputs[0])) {
            dispatch(op::small_lu{}, s, outputs, inputs);
        } else {
            dispatch(op::lu{}, s, outputs, inputs);
        }
        singularity.refuse_singular(s, outputs[2], inputs[0]);
    }

    /// For a square, P da = L^-T (tril(L^T dL, -1) + triu(dU U^T)) U^-T. The rows below a square,
    /// or the columns beside it, come from a triangular solve with its factors.
    void backward(backward_pass& pass) const override {
        const ndarray lu = pass.output(0);
        const ndarray g = pass.gradient(0);
        const index_t m = lu.extent(-2);
        const index_t n = lu.extent(-1);
        const index_t k = (std::min)(m, n);
        const ndarray square = column_slice(row_slice(lu, 0, k), 0, k);
        const auto through_l = [&](const ndarray& x) {
            return solve_with_triangle(matrix_transpose(square), unit_upper_triangle, x);
        };
        ndarray dl = column_slice(row_slice(g, 0, k), 0, k);
        ndarray du = dl;
        ndarray rest;
        if (m > k) {
            rest = solve_from_right(square, upper_triangle, row_slice(g, k, m - k));
            du = du - transposed_times(row_slice(lu, k, m - k), rest);
        } else if (n > k) {
            rest = through_l(column_slice(g, k, n - k));
            dl = dl - times_transposed(rest, column_slice(lu, k, n - k));
        }
        const ndarray middle = tril(transposed_times(unit_lower_part(square), tril(dl, -1)), -1) +
                               triu(times_transposed(triu(du), triu(square)));
        ndarray da = solve_from_right(square, upper_triangle, through_l(middle));
        if (rest.has_value()) da = tessel::concat({da, rest}, m > k ? -2 : -1);
        pass.add(0, in_original_order(da, row_order(pass.output(1), m)));
    }
};

struct pivoted_lu {
    ndarray lu;
    ndarray pivots;
    ndarray info;

    ndarray order() const { return row_order(pivots, lu.extent(-2)); }
};

inline pivoted_lu factor_lu(const ndarray& a, pivot_check singularity = {}) {
    if (a.size() == 0) {
        return {tessel::clone(a), zeros(a.stream(), diagonals_shape(value_of(a).view), dtype::i32),
                no_failures(a)};
    }
    lu_op op;
    op.singularity = singularity;
    const arrays all = call_for_all_outputs(op, std::array{&a});
    return {all[0], all[1], all[2]};
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
