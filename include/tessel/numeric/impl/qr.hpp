// QR on arrays, and its gradient.
#pragma once

#include <tessel/numeric/impl/triangular.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Gives the reflectors and their taus. They have no gradient: an operation that uses them takes
/// the matrix as an input too, and passes the gradient straight to that.
struct householder_op final : operation_of<householder_op> {
    const char* name() const override { return "householder"; }
    int output_count() const override { return 2; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(transposed_shape(inputs[0]));
        outputs[1] = inputs[0].with_shape(diagonals_shape(inputs[0]));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::qr{}, s, outputs, inputs);
    }

    void backward(backward_pass&) const override {
        fail("grad", "Householder reflectors have no gradient; use ts::linalg::qr");
    }
};

/// QR with Q left as reflections.
struct householder_factors {
    ndarray reflectors;
    ndarray tau;

    /// The first rows of R.
    ndarray r(index_t rows) const { return triu(row_slice(matrix_transpose(reflectors), 0, rows)); }
};

inline householder_factors householder_qr(const ndarray& a) {
    const arrays both = call_for_all_outputs(householder_op(), std::array{&a});
    return {both[0], both[1]};
}

/// Its inputs are the reflectors, the taus and c.
struct reflect_op final : operation_of<reflect_op> {
    bool transposed = false;

    const char* name() const override { return op::apply_reflections::name; }
    std::string attributes() const override { return transposed ? "transposed" : ""; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[2].with_shape(inputs[2].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::apply_reflections{transposed}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override { householder_op().backward(pass); }
};

/// Q c or Q^T c with the complete Q, for a `c` with the type and the batch of the factors.
inline ndarray times_q(const householder_factors& factors, const ndarray& c, bool transposed) {
    if (factors.tau.size() == 0) return c;
    reflect_op op;
    op.transposed = transposed;
    return call_on(op, factors.reflectors, factors.tau, c);
}

/// Gives Q and a row-major R. Its inputs are a, the reflectors, the taus and R.
struct qr_op final : operation_of<qr_op> {
    const char* name() const override { return "qr"; }
    int output_count() const override { return 2; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        const spec& r = inputs[3];
        outputs[0] = r.with_shape(inputs[0].shape().with(-1, r.extent(-2)));
        outputs[1] = r.with_shape(r.shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::apply_reflections{}, s, {outputs[0]}, {inputs[1], inputs[2]});
        write_elements(s, name(), outputs[1], inputs[3]);
    }

    /// With M = R dR^T - dQ^T Q made symmetric from its lower triangle, da = (dQ + Q M) R^-T. In a
    /// wide matrix, the columns of R beside the square are Q^T times those of a.
    void backward(backward_pass& pass) const override {
        const ndarray q = pass.output(0);
        const index_t k = q.extent(-1);
        const index_t beside = pass.input_spec(0).extent(-1) - k;
        if (beside < 0) {
            fail("grad", "the complete qr of the tall matrix ", pass.input_spec(0).shape(),
                 " is not unique, and has no gradient; use the reduced one");
        }
        const ndarray r = column_slice(pass.output(1), 0, k);
        const ndarray dr = triu(pass.gradient(1));
        const ndarray dr_beside = column_slice(dr, k, beside);
        ndarray dq = pass.gradient(0);
        if (beside > 0)
            dq = dq + times_transposed(column_slice(pass.input(0), k, beside), dr_beside);
        const ndarray m = times_transposed(r, column_slice(dr, 0, k)) - transposed_times(dq, q);
        const ndarray da =
            solve_from_right(r, upper_triangle, dq + tessel::matmul(q, mirror_lower(m)));
        pass.add(0, beside > 0 ? tessel::concat({da, tessel::matmul(q, dr_beside)}, -1) : da);
    }
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
