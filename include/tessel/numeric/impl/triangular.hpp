// The triangular solve on arrays, in which the gradients of all the factorisations are written.
#pragma once

#include <tessel/numeric/impl/linalg_common.hpp>
#include <tessel/ops/factorizations.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

using triangle_kind = op::solve_triangular;

inline constexpr triangle_kind lower_triangle{.upper = false};
inline constexpr triangle_kind upper_triangle{.upper = true};
inline constexpr triangle_kind unit_lower_triangle{.upper = false, .unit_diagonal = true};
inline constexpr triangle_kind unit_upper_triangle{.upper = true, .unit_diagonal = true};

/// Runs the kernel, for an `a` whose batch broadcasts to that of `b`.
inline void run_triangular(const stream& s, triangle_kind kind, const any_view& x,
                           const any_view& a, const any_view& b) {
    dispatch(kind, s, {x}, {detail::broadcast_to(a, b.shape().with(-1, b.extent(-2))), b});
}

inline ndarray solve_with_triangle(const ndarray& a, triangle_kind kind, const ndarray& b);

/// Its inputs are a and b.
struct triangular_op final : operation_of<triangular_op> {
    triangle_kind kind;

    const char* name() const override { return "solve_triangular"; }

    std::string attributes() const override {
        return concat(kind.unit_diagonal ? "unit " : "", kind.upper ? "upper" : "lower");
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[1].with_shape(inputs[1].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        run_triangular(s, kind, outputs[0], inputs[0], inputs[1]);
    }

    void backward(backward_pass& pass) const override {
        const ndarray db = solve_with_triangle(matrix_transpose(pass.input(0)),
                                               {!kind.upper, kind.unit_diagonal}, pass.gradient());
        if (pass.needs(0)) {
            const ndarray da = times_transposed(-db, pass.output());
            const index_t skipped = kind.unit_diagonal ? 1 : 0;
            pass.add(0, kind.upper ? triu(da, skipped) : tril(da, -skipped));
        }
        pass.add(1, db);
    }
};

/// a^-1 b, for operands of one type. `b` has the whole batch.
inline ndarray solve_with_triangle(const ndarray& a, triangle_kind kind, const ndarray& b) {
    triangular_op op;
    op.kind = kind;
    return call_on(op, a, b);
}

/// b a^-T
inline ndarray solve_from_right(const ndarray& a, triangle_kind kind, const ndarray& b) {
    return matrix_transpose(solve_with_triangle(a, kind, matrix_transpose(b)));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
