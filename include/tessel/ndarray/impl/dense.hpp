// The dense layer on arrays.
#pragma once

#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ndarray/impl/row_layers.hpp>
#include <tessel/ndarray/impl/saved_values.hpp>
#include <tessel/ndarray/layers.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// An activation whose gradient is one kernel.
struct activation_op final : operation_of<activation_op> {
    any_activation function;

    explicit activation_op(const any_activation& f) : function(f) {}

    const char* name() const override { return "activation"; }
    std::string attributes() const override { return describe(function); }

    static std::string describe(const any_activation& f) {
        const int number = f.visit([]<class F>(const F&) { return activation_number<F>; });
        return concat("activation ", number,
                      formatted(" %.17g", f.get<leaky_relu>().negative_slope));
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(inputs[0].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::map<>{function}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        pass.add(0, through_activation(function, pass.take_gradient(), pass.input(0)));
    }
};

inline ndarray call_activation(const any_activation& f, const ndarray& z) {
    const ndarray y = call_on(activation_op(f), z);
    forget_result(y);
    return y;
}

/// `dense`, whose inputs are x, w, the bias and the addend, without those that are absent. It has a
/// gradient only if `slope_follows_from_result(activation)`.
struct dense_layer_op final : operation_of<dense_layer_op> {
    static constexpr int bias_input = 2;

    bool transposed = false;
    bool has_bias = false;
    bool has_addend = false;
    any_activation activation;
    product_options product;

    const char* name() const override { return "dense"; }

    std::string attributes() const override {
        return concat(transposed ? "x w'" : "x w", has_bias ? " + bias" : "",
                      has_addend ? " + addend" : "", product.tf32 ? ", tf32, " : ", ",
                      activation_op::describe(activation));
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(inputs[0].shape().with(-1, in_out(inputs[1]).extent(1)));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::dense<>{activation, product}, s, outputs,
                 {inputs[0], in_out(inputs[1]), has_bias ? inputs[bias_input] : any_view{},
                  has_addend ? inputs.back() : any_view{}});
    }

    void backward(backward_pass& pass) const override {
        ndarray dz = pass.take_gradient();
        if (!activation.holds<identity>())
            dz = through_activation(activation, std::move(dz), pass.output());
        if (has_bias && pass.needs(bias_input)) add_bias_gradient(pass, dz);
        if (pass.needs(1)) add_weight_gradient(pass, dz, input_or_recomputed(pass, 0));
        if (pass.needs(0)) {
            pass.add(0, tessel::dense(dz, pass.input(1),
                                      {.transposed = !transposed, .tf32 = product.tf32}));
        }
        if (has_addend) pass.add(pass.input_count() - 1, std::move(dz));
    }

private:
    /// The weight or its gradient as [in, out].
    any_view in_out(any_view w) const {
        if (transposed) std::swap(w.axes[0], w.axes[1]);
        return w;
    }

    static void add_bias_gradient(backward_pass& pass, const ndarray& dz) {
        if (!is_plain(dz)) return pass.add(bias_input, widened(dz));
        const stream& s = dz.stream();
        weight_gradient dbias(pass, bias_input, s);
        dispatch(op::dense_bias_gradient{dbias.mode()}, s, {dbias.elements()}, {operand_on(s, dz)});
        dbias.commit();
    }

    void add_weight_gradient(backward_pass& pass, const ndarray& dz, const ndarray& x) const {
        if (!are_plain(dz, x)) {
            const index_t rows = x.shape().without(-1).count();
            const ndarray left =
                tessel::reshape(transposed ? dz : x, {rows, pass.input_spec(1).extent(0)});
            const ndarray right =
                tessel::reshape(transposed ? x : dz, {rows, pass.input_spec(1).extent(1)});
            return pass.add(1,
                            tessel::dense(matrix_transpose(left), right, {.tf32 = product.tf32}));
        }
        const stream& s = x.stream();
        weight_gradient dw(pass, 1, s);
        dispatch(op::dense_weight_gradient{dw.mode(), product}, s, {in_out(dw.elements())},
                 {operand_on(s, dz), operand_on(s, x)});
        dw.commit();
    }
};

inline void check_dense_arrays(const ndarray& x, const ndarray& w, const dense_options& options) {
    constexpr const char* function = "dense";
    const int in = options.transposed ? 1 : 0;
    check_float(function, "x", x);
    check_float(function, "w", w);
    if (x.ndim() == 0 || w.ndim() != 2 || x.extent(-1) != w.extent(in)) {
        fail(function, "x must be [..., in] and w ", options.transposed ? "[out, in]" : "[in, out]",
             ", but x is ", x.shape(), " and w is ", w.shape());
    }
    const any_dims shape = x.shape().with(-1, w.extent(1 - in));
    check_size(function, shape, x.type());
    if (options.bias.has_value()) {
        check_float(function, "the bias", options.bias);
        if (options.bias.shape() != any_dims{shape[-1]}) {
            fail(function, "w ", w.shape(), " needs a bias of [", shape[-1], "], not ",
                 options.bias.shape());
        }
    }
    if (options.addend.has_value()) {
        check_float(function, "the addend", options.addend);
        check_broadcast("dense: the addend", value_of(options.addend).view, shape);
    }
}

/// A norm or an activation keeps its input for its own gradient, and one pass gives its result
/// again. In a transformer, such results would be three eighths of all that is kept.
inline bool is_quick_to_recompute(const ndarray& x) {
    if (!is_tracked(value_of(x)) || value_of(x).is_traced) return false;
    const operation& source = *value_of(x).source->op;
    return source.as<activation_op>() != nullptr || source.as<normalize_op<true>>() != nullptr ||
           source.as<normalize_op<false>>() != nullptr;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray dense(const ndarray& x, const ndarray& w,
                                  const dense_options& options) {
    using namespace detail;
    check_dense_arrays(x, w, options);
    dense_layer_op op;
    op.transposed = options.transposed;
    op.has_bias = options.bias.has_value();
    op.has_addend = options.addend.has_value();
    op.product.tf32 = options.tf32;

    const dtype type = x.type();
    arrays inputs{x, as_type(w, type)};
    if (const ndarray& bias = options.bias; op.has_bias)
        inputs.push_back(bias.type() == type ? bias : as_type(bias, compute_type(type)));
    if (op.has_addend) inputs.push_back(as_type(options.addend, type));

    // The engine builds the epilogue itself. It can take in what follows this call, and it knows
    // whether a gradient reads the activation's argument.
    const auto has_type = [type](const ndarray& input) { return input.type() == type; };
    if (std::any_of(inputs.begin(), inputs.end(), is_traced) &&
        std::all_of(inputs.begin(), inputs.end(), has_type) && !options.tf32) {
        ndarray z = matmul(x, op.transposed ? matrix_transpose(inputs[1]) : inputs[1]);
        for (std::size_t i = dense_layer_op::bias_input; i < inputs.size(); ++i) z = z + inputs[i];
        return activate(options.activation, z);
    }
    const bool keeps_argument = !slope_follows_from_result(options.activation) &&
                                std::any_of(inputs.begin(), inputs.end(), is_recorded);
    if (!keeps_argument) op.activation = options.activation;
    const ndarray y = call_operation(op, addresses_of(inputs));
    if (is_quick_to_recompute(x)) forget_input(y, 0);
    forget_inputs(y, dense_layer_op::bias_input);
    if (op.activation.holds<identity>()) forget_result(y);
    return keeps_argument ? call_activation(options.activation, y) : y;
}

} // namespace tessel::inline TESSEL_ARRAYS
