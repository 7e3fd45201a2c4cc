// The norms and the softmax on arrays, which work on one row at a time.
#pragma once

#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ndarray/impl/saved_values.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/ops/normalize.hpp>
#include <tessel/ops/softmax.hpp>
#include <tessel/ops/softmax_backward.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Layer norm of x, gamma and beta, or RMS norm of x and gamma, along the last axis.
template <bool Centred>
struct normalize_op final : operation_of<normalize_op<Centred>> {
    op::basic_normalize<Centred> kernel;

    explicit normalize_op(double epsilon) : kernel{epsilon} {}

    const char* name() const override { return kernel.name; }
    std::string attributes() const override { return formatted("eps %.17g", kernel.epsilon); }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(inputs[0].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(kernel, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        const ndarray dy = pass.gradient();
        const ndarray x = pass.input(0);
        const ndarray gamma = pass.input(1);
        if (!are_plain(dy, x, gamma))
            return differentiate_formula(pass, [this](const arrays& in) { return formula(in); });

        // The kernel has one mode for both gradients.
        const stream& s = x.stream();
        const bool accumulates =
            pass.accumulator(1).has_value() && (!Centred || pass.accumulator(2).has_value());
        weight_gradient dgamma(pass, 1, s, accumulates);
        std::optional<weight_gradient> dbeta;
        if (Centred) dbeta.emplace(pass, 2, s, accumulates);
        ndarray dx = allocate_like(x);
        dispatch(op::basic_normalize_backward<Centred>{kernel.epsilon, dgamma.mode()}, s,
                 {operand_on(s, dx), dgamma.elements(), dbeta ? dbeta->elements() : any_view{}},
                 {operand_on(s, dy), operand_on(s, x), operand_on(s, gamma)});
        pass.add(0, std::move(dx));
        dgamma.commit();
        if (dbeta) dbeta->commit();
    }

private:
    ndarray formula(const arrays& inputs) const {
        const auto row_mean = [](const ndarray& x) { return mean(x, -1, {.keepdims = true}); };
        ndarray x = widened(inputs[0]);
        if (Centred) x = x - row_mean(x);
        const ndarray y = x * tessel::rsqrt(row_mean(square(x)) + kernel.epsilon) * inputs[1];
        return Centred ? y + inputs[2] : y;
    }
};

/// `parameters` are the weight and, for layer norm, the bias. Either may hold no array.
template <bool Centred>
ndarray normalize_array(const ndarray& x, arrays parameters, double epsilon, int axes) {
    const normalize_op<Centred> op(epsilon);
    const char* const function = op.name();
    check_float(function, "x", x);
    check_epsilon(function, epsilon);
    if (axes < 1 || axes > x.ndim())
        fail(function, "it cannot normalise the last ", axes, " axes of ", x.shape());
    const any_dims row = part_of(x.shape(), x.ndim() - axes, x.ndim());

    // The kernels take parameters that all have the type of x, or all have its compute type.
    dtype type = x.type();
    for (const ndarray& given : parameters) {
        if (!given.has_value()) continue;
        check_float(function, "a weight or bias", given);
        check_broadcast(function, value_of(given).view, row);
        if (given.type() != x.type()) type = compute_type(x.type());
    }
    const any_dims length{row.count()};
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        ndarray& p = parameters[i];
        if (!p.has_value()) p = full(x.stream(), length, i == 0 ? 1 : 0, type);
        if (p.shape() != length) p = tessel::reshape(tessel::broadcast_to(p, row), length);
        p = as_type(p, type);
    }
    const any_dims folded = part_of(x.shape(), 0, x.ndim() - axes).followed_by(row.count());
    parameters.insert(parameters.begin(), axes == 1 ? x : tessel::reshape(x, folded));
    const ndarray y = call_operation(op, addresses_of(parameters));
    forget_result(y);
    return axes == 1 ? y : tessel::reshape(y, x.shape());
}

template <bool Logarithm>
struct softmax_op final : operation_of<softmax_op<Logarithm>> {
    op::basic_softmax<Logarithm> kernel;

    explicit softmax_op(int axis) : kernel{axis} {}

    const char* name() const override { return kernel.name; }
    std::string attributes() const override { return concat("axis ", kernel.axis); }

    /// The axis becomes the innermost one in memory, which is how the kernel writes it.
    void infer(any_views inputs, std::span<spec> outputs) const override {
        const any_dims shape = inputs[0].shape();
        spec& y = outputs[0];
        y = inputs[0].with_shape(shape.without(kernel.axis).followed_by(shape[kernel.axis]));
        std::rotate(y.axes + kernel.axis, y.axes + y.rank - 1, y.axes + y.rank);
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(kernel, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        const ndarray dy = pass.gradient();
        const ndarray y = pass.output();
        if (!are_plain(dy, y)) return pass.add(0, gradient_formula(widened(dy), widened(y)));
        const stream& s = y.stream();
        ndarray dx = allocate_array(s, value_of(y).view);
        dispatch(op::basic_softmax_backward<Logarithm>{kernel.axis}, s, {operand_on(s, dx)},
                 {operand_on(s, dy), operand_on(s, y)});
        pass.add(0, std::move(dx));
    }

private:
    ndarray gradient_formula(const ndarray& dy, const ndarray& y) const {
        const auto total = [this](const ndarray& x) {
            return tessel::sum(x, kernel.axis, {.keepdims = true});
        };
        return Logarithm ? dy - tessel::exp(y) * total(dy) : y * (dy - total(dy * y));
    }
};

template <bool Logarithm>
ndarray softmax_array(const ndarray& x, int axis) {
    const char* const function = op::basic_softmax<Logarithm>::name;
    check_float(function, "x", x);
    return call_on(softmax_op<Logarithm>(axis_of(function, axis, x)), x);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray layer_norm(const ndarray& x, const ndarray& weight, const ndarray& bias,
                                       const layer_norm_options& options) {
    return detail::normalize_array<true>(x, {weight, bias}, options.eps, options.axes);
}

TESSEL_MODULES_ONCE ndarray rms_norm(const ndarray& x, const ndarray& weight,
                                     const rms_norm_options& options) {
    return detail::normalize_array<false>(x, {weight}, options.eps, options.axes);
}

TESSEL_MODULES_ONCE ndarray softmax(const ndarray& x, int axis) {
    return detail::softmax_array<false>(x, axis);
}

TESSEL_MODULES_ONCE ndarray log_softmax(const ndarray& x, int axis) {
    return detail::softmax_array<true>(x, axis);
}

} // namespace tessel::inline TESSEL_ARRAYS
