// Rotary position embedding and gated activations on arrays.
#pragma once

#include <tessel/ndarray/attention.hpp>
#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ops/gated.hpp>
#include <tessel/ops/rope.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The inputs are the positions and the frequencies.
struct rope_table_op final : operation_of<rope_table_op> {
    const char* name() const override { return "rope_table"; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = tessel::infer(op::rope_table{}, {inputs[0], inputs[1]})[0];
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::rope_table{}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        differentiate_formula(pass, [](const arrays& x) {
            const ndarray angles = expand_dims(as_type(x[0], dtype::f32), 1) * x[1];
            return tessel::concat({tessel::cos(angles), tessel::sin(angles)}, 1);
        });
    }
};

/// The inputs are x and the table.
struct rope_op final : operation_of<rope_op> {
    bool turns_back = false;

    const char* name() const override { return turns_back ? "rope_backward" : "rope"; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = tessel::infer(op::rope{}, {inputs[0], inputs[1]})[0];
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        if (turns_back) return dispatch(op::rope_backward{}, s, outputs, inputs);
        dispatch(op::rope{}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        const ndarray dy = pass.gradient();
        rope_op inverse;
        inverse.turns_back = !turns_back;
        if (pass.needs(0)) pass.add(0, call_on(inverse, dy, pass.input(1)));
        if (!pass.needs(1)) return;
        const auto halves = [](const ndarray& x) {
            const index_t pairs = x.extent(3) / 2;
            return std::pair(slice_along(x, 3, 0, pairs), slice_along(x, 3, pairs, pairs));
        };
        const auto [a, b] = halves(widened(pass.input(0)));
        const auto [da, db] = halves(widened(dy));
        pass.add(1,
                 tessel::concat({da * a + db * b, (db * a - da * b) * (turns_back ? -1 : 1)}, 3));
    }
};

/// The inputs are the gate and x.
struct gated_op final : operation_of<gated_op> {
    any_activation activation;

    explicit gated_op(const any_activation& f) : activation(f) {}

    const char* name() const override { return "gated"; }
    bool is_opaque() const override { return true; } // it is never traced, so nothing compares it

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = op::gated<>::infer(inputs[0], inputs[1]);
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::gated<>{activation}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        const ndarray dy = pass.gradient();
        const ndarray gate = pass.input(0);
        const ndarray x = pass.input(1);
        if (!are_plain(dy, gate, x)) {
            return differentiate_formula(
                pass, [&](const arrays& in) { return activate(activation, in[0]) * in[1]; });
        }
        const stream& s = gate.stream();
        const ndarray dgate = allocate_like(gate);
        const ndarray dx = allocate_like(gate);
        dispatch(op::gated_backward<>{activation}, s, {operand_on(s, dgate), operand_on(s, dx)},
                 {operand_on(s, dy), operand_on(s, gate), operand_on(s, x)});
        pass.add(0, dgate);
        pass.add(1, dx);
    }
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray rope_table(const ndarray& positions, const ndarray& frequencies) {
    using namespace detail;
    check_float("rope_table", "the frequencies", frequencies);
    return call_on(rope_table_op(), as_indices("rope_table", positions),
                   as_type(frequencies, dtype::f32));
}

TESSEL_MODULES_ONCE ndarray rope(const ndarray& x, const ndarray& table) {
    using namespace detail;
    check_float("rope", "x", x);
    check_float("rope", "the table", table);
    return call_on(rope_op(), x, as_type(table, dtype::f32));
}

TESSEL_MODULES_ONCE ndarray gated(const ndarray& gate, const ndarray& x,
                                  const any_activation& activation) {
    using namespace detail;
    check_float("gated", "the gate", gate);
    check_float("gated", "x", x);
    check_same_shape("gated", "the gate and x", value_of(gate).view, value_of(x).view);
    const dtype type = tessel::result_type(gate, x);
    // The engine fuses the formula by itself, and with its neighbours.
    if (type == dtype::f64 || is_traced(gate) || is_traced(x))
        return activate(activation, as_type(gate, type)) * x;
    return call_on(gated_op(activation), as_type(gate, type), as_type(x, type));
}

} // namespace tessel::inline TESSEL_ARRAYS
