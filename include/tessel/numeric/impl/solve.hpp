// Solves, inverses and determinants on arrays, and their gradients.
//
// The operations here take both a matrix and its LU factors. They compute from the factors, and
// pass the gradient straight to the matrix. A gradient of any order thus reuses one factorisation.
#pragma once

#include <tessel/numeric/impl/lu.hpp>
#include <tessel/numeric/solve.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A matrix with its factors, P a = L U.
struct factored_matrix {
    ndarray a;
    ndarray lu;
    ndarray order;

    /// (P a)^-1 b or (P a)^-T b, for a `b` with the whole batch.
    ndarray substituted(const ndarray& b, bool transposed = false) const;

    ndarray inverse() const { return substituted(permutation_matrix(order, a.type())); }
};

/// Its inputs are the members of a `factored_matrix`, and b.
struct lu_solve_op final : operation_of<lu_solve_op> {
    bool transposed = false;

    const char* name() const override { return "solve"; }
    std::string attributes() const override { return transposed ? "transposed" : ""; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[3].with_shape(inputs[3].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        if (outputs[0].count == 0) return;
        any_view lu = inputs[1];
        if (transposed) std::swap(lu.axes[lu.rank - 2], lu.axes[lu.rank - 1]);
        const scratch_view y(queue_of(s), outputs[0]);
        run_triangular(s, transposed ? lower_triangle : unit_lower_triangle, y, lu, inputs[3]);
        run_triangular(s, transposed ? unit_upper_triangle : upper_triangle, outputs[0], lu, y);
    }

    void backward(backward_pass& pass) const override {
        const factored_matrix system{pass.input(0), pass.input(1), pass.input(2)};
        const ndarray db = system.substituted(pass.gradient(), !transposed);
        if (pass.needs(0)) {
            const ndarray x = pass.output();
            pass.add(0, times_transposed(-in_original_order(transposed ? x : db, system.order),
                                         transposed ? db : x));
        }
        pass.add(3, db);
    }
};

inline ndarray factored_matrix::substituted(const ndarray& b, bool transposed) const {
    lu_solve_op op;
    op.transposed = transposed;
    return call_on(op, a, lu, order, b);
}

/// Gives x and the info for many small matrices, whose factors are never stored. Its inputs are a
/// and b, or only a for the inverse.
struct small_solve_op final : operation_of<small_solve_op> {
    pivot_check singularity;

    const char* name() const override { return op::small_solve::name; }
    bool is_opaque() const override { return singularity.waits(); }
    int output_count() const override { return 2; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs.back().with_shape(inputs.back().shape());
        outputs[1] = spec(dtype::i32, batch_shape(inputs[0]));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::small_solve{}, s, outputs, inputs);
        singularity.refuse_singular(s, outputs[1], inputs[0]);
    }

    void backward(backward_pass& pass) const override {
        const ndarray x = pass.output(0);
        const ndarray g = pass.gradient(0);
        if (pass.input_count() == 1)
            return pass.add(0, times_transposed(transposed_times(x, -g), x));
        const ndarray turned = matrix_transpose(pass.input(0));
        const ndarray db = call_for_all_outputs(small_solve_op(), std::array{&turned, &g})[0];
        if (pass.needs(0)) pass.add(0, times_transposed(-db, x));
        pass.add(1, db);
    }
};

/// a^-1 b, or a^-1 if `b` is null, with the failures either thrown or blanked.
inline linalg::checked_result solve_by_lu(const ndarray& a, const ndarray* b,
                                          pivot_check singularity) {
    linalg::checked_result result;
    const bool is_one_to_one = b == nullptr || (b->size() > 0 && batch_axes(*b) == batch_axes(a));
    if (is_one_to_one && suits_small_kernels(value_of(a).view)) {
        small_solve_op op;
        op.singularity = singularity;
        const std::array inputs{&a, b};
        const arrays both = call_for_all_outputs(op, std::span(inputs).first(b != nullptr ? 2 : 1));
        result = {both[0], both[1]};
    } else {
        const pivoted_lu factors = factor_lu(a, singularity);
        const factored_matrix system{a, factors.lu, factors.order()};
        result.value =
            b != nullptr ? system.substituted(in_pivot_order(*b, system.order)) : system.inverse();
        result.info = factors.info;
    }
    if (!singularity.waits()) result.value = blanked(result.value, result.info);
    return result;
}

/// A checked system, with `a` and `b` in one type, and `b` as matrices with the whole batch.
class linear_system {
public:
    ndarray a;
    ndarray b;

    linear_system(const char* function, const ndarray& matrix, const ndarray& sides)
        : is_vector_(sides.ndim() == 1) {
        check_square(function, "a", matrix);
        const auto refuse = [&](const char* rule) {
            fail(function, rule, ", but a is ", matrix.shape(), " and b is ", sides.shape());
        };
        if (sides.ndim() == 0) refuse("b must be a vector or matrices");
        const dtype type =
            factorization_type(function, tessel::result_type(matrix.type(), sides.type()));
        a = as_type(matrix, type);
        b = as_type(is_vector_ ? expand_dims(sides, -1) : sides, type);
        if (b.extent(-2) != a.extent(-1)) {
            refuse(b.extent(-1) == a.extent(-1) && !is_vector_
                       ? "b must have as many rows as a (a batch of vectors is expand_dims(b, -1))"
                       : "b must have as many rows as a");
        }
        for (int axis = 3; axis <= a.ndim() && axis <= b.ndim(); ++axis) {
            if (a.extent(-axis) != b.extent(-axis) && a.extent(-axis) != 1 && b.extent(-axis) != 1)
                refuse("the leading axes must broadcast");
        }
        const any_dims shape = detail::broadcast_shapes(a.shape().with(-1, 1), b.shape());
        check_size(function, shape, type);
        if (shape != b.shape()) b = tessel::broadcast_to(b, shape);
        if (a.ndim() > 2 || b.ndim() == 2) return;
        // Under one matrix, the whole batch becomes columns, which products can take together.
        b = moveaxis(b, -2, 0);
        unfolded_ = b.shape();
        b = tessel::reshape(b, {a.extent(0), unfolded_.without(0).count()});
    }

    /// Gives a solution the shape that the caller expects.
    ndarray restored(const ndarray& x) const {
        if (unfolded_.rank > 0) return moveaxis(tessel::reshape(x, unfolded_), 0, -2);
        return is_vector_ ? squeeze(x, -1) : x;
    }

private:
    bool is_vector_;
    any_dims unfolded_;
};

/// Its inputs are a, its factors and the pivots. It gives the determinant, or the logarithm of its
/// magnitude and then its sign.
struct determinant_op final : operation_of<determinant_op> {
    bool is_logarithm = false;

    const char* name() const override { return is_logarithm ? "slogdet" : "det"; }
    int output_count() const override { return is_logarithm ? 2 : 1; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        for (spec& output : outputs) output = inputs[0].with_shape(batch_shape(inputs[0]));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::determinant{}, s, {outputs[0], is_logarithm ? outputs[1] : any_view{}},
                 inputs.subspan(1));
    }

    /// The slope of the logarithm is a^-T, and that of the determinant is det(a) a^-T.
    void backward(backward_pass& pass) const override {
        const ndarray a = pass.input(0);
        const ndarray pivots = pass.input(2);
        if (a.size() == 0) return;
        const ndarray lu = is_logarithm ? pass.input(1) : without_zero_pivots(pass.input(1));
        const factored_matrix system{a, lu, row_order(pivots, a.extent(-1))};
        ndarray g = pass.gradient(0);
        if (!is_logarithm) g = g * call_on(*this, a, lu, pivots);
        pass.add(0, chain(per_matrix(g), matrix_transpose(system.inverse())));
    }

private:
    /// A singular matrix has cofactors too. They are within rounding of those of a matrix in which
    /// each zero pivot has become as small as the rounding errors of U.
    static ndarray without_zero_pivots(const ndarray& lu) {
        const double epsilon = lu.type() == dtype::f32 ? std::numeric_limits<float>::epsilon()
                                                       : std::numeric_limits<double>::epsilon();
        const ndarray scale = amax(tessel::abs(triu(lu)), {-2, -1}, {.keepdims = true});
        return where((lu == 0) & (identity_like(lu) != 0), where(scale > 0, scale, 1) * epsilon,
                     lu);
    }
};

inline arrays determinant_of(const char* function, const ndarray& x, bool is_logarithm) {
    const ndarray a = as_square_matrices(function, x);
    const pivoted_lu factors = factor_lu(a);
    determinant_op op;
    op.is_logarithm = is_logarithm;
    return call_for_all_outputs(op, std::array{&a, &factors.lu, &factors.pivots});
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::linalg::inline TESSEL_ARRAYS {

TESSEL_LINALG_ONCE ndarray solve(const ndarray& a, const ndarray& b) {
    const detail::linear_system system("solve", a, b);
    return system.restored(detail::solve_by_lu(system.a, &system.b, {"solve"}).value);
}

TESSEL_LINALG_ONCE checked_result try_solve(const ndarray& a, const ndarray& b) {
    const detail::linear_system system("try_solve", a, b);
    const auto [x, info] = detail::solve_by_lu(system.a, &system.b, {});
    return {system.restored(x), info};
}

TESSEL_LINALG_ONCE ndarray inv(const ndarray& x) {
    return detail::solve_by_lu(detail::as_square_matrices("inv", x), nullptr, {"inv"}).value;
}

TESSEL_LINALG_ONCE checked_result try_inv(const ndarray& x) {
    return detail::solve_by_lu(detail::as_square_matrices("try_inv", x), nullptr, {});
}

TESSEL_LINALG_ONCE ndarray solve_triangular(const ndarray& a, const ndarray& b,
                                            const triangular_options& options) {
    const detail::linear_system system("solve_triangular", a, b);
    return system.restored(
        detail::solve_with_triangle(system.a, {options.upper, options.unit_diagonal}, system.b));
}

TESSEL_LINALG_ONCE ndarray lu_solve(const lu_factors& factors, const ndarray& b) {
    using namespace detail;
    const linear_system system("lu_solve", factors.lu, b);
    if (factors.permutation.shape() != factors.lu.shape().without(-1)) {
        fail("lu_solve", "the permutation ", factors.permutation.shape(),
             " must have an index for each row of the factors ", factors.lu.shape());
    }
    const ndarray y = solve_with_triangle(system.a, unit_lower_triangle,
                                          in_pivot_order(system.b, factors.permutation));
    return system.restored(solve_with_triangle(system.a, upper_triangle, y));
}

TESSEL_LINALG_ONCE ndarray cholesky_solve(const ndarray& factor, const ndarray& b,
                                          const cholesky_options& options) {
    using namespace detail;
    const linear_system system("cholesky_solve", factor, b);
    const ndarray lower = options.upper ? matrix_transpose(system.a) : system.a;
    const ndarray y = solve_with_triangle(lower, lower_triangle, system.b);
    return system.restored(solve_with_triangle(matrix_transpose(lower), upper_triangle, y));
}

TESSEL_LINALG_ONCE ndarray det(const ndarray& x) {
    return detail::determinant_of("det", x, /*is_logarithm=*/false)[0];
}

TESSEL_LINALG_ONCE slogdet_result slogdet(const ndarray& x) {
    const auto both = detail::determinant_of("slogdet", x, /*is_logarithm=*/true);
    return {both[1], both[0]};
}

} // namespace tessel::linalg::inline TESSEL_ARRAYS
