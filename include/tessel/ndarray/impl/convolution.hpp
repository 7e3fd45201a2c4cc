// Convolutions on arrays, and their gradients.
//
// `conv`, `conv_transpose` and the weights' gradient are the three derivatives of one trilinear
// form, the sum of dy * conv(x, w). The gradients of each are therefore the other two.
#pragma once

#include <tessel/ndarray/convolution.hpp>
#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ndarray/impl/saved_values.hpp>
#include <tessel/ops/conv_backward.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline std::string describe(const conv_options& options) {
    return concat("stride ", options.stride.numbers(), ", padding ", options.padding.numbers(),
                  " and ", options.padding_end.value_or(options.padding).numbers(), ", auto_pad ",
                  static_cast<int>(options.auto_pad), ", output_padding ",
                  options.output_padding.numbers(), ", dilation ", options.dilation.numbers(),
                  ", groups ", options.groups, options.tf32 ? ", tf32" : "",
                  options.winograd ? "" : ", no Winograd");
}

inline conv_geometry geometry_of(const conv_op& op, const spec& x, const spec& w) {
    return {op.name(), op.options, x.shape(), op.packed_shape.value_or(w.shape()),
            op.is_transposed};
}

TESSEL_MODULES_ONCE std::string conv_op::attributes() const {
    const int number = activation.visit([]<class F>(const F&) { return activation_number<F>; });
    return concat(describe(options), packed_shape ? concat(", packed ", *packed_shape) : "",
                  has_bias ? ", bias" : "", has_addend ? ", addend" : "", ", activation ", number,
                  formatted(" %.17g", activation.get<leaky_relu>().negative_slope));
}

TESSEL_MODULES_ONCE void conv_op::infer(any_views inputs, std::span<spec> outputs) const {
    outputs[0] =
        image_spec(inputs[0].type, geometry_of(*this, inputs[0], inputs[1]).result_shape());
}

TESSEL_MODULES_ONCE void conv_op::run(const stream& s, any_views outputs, any_views inputs) const {
    const std::array operands{inputs[0], inputs[1], has_bias ? inputs[2] : any_view{},
                              has_addend ? inputs.back() : any_view{}};
    if (is_transposed)
        return dispatch(op::conv_transpose{options, activation}, s, outputs, operands);
    dispatch(op::conv{options, activation, packed_shape}, s, outputs, operands);
}

/// Adds to the gradient of the bias, which is input 2.
inline void add_conv_bias_gradient(backward_pass& pass, const ndarray& dz) {
    const ndarray pixels = moveaxis(dz, 1, -1);
    if (!is_plain(dz)) return pass.add(2, widened(pixels));
    const stream& s = dz.stream();
    weight_gradient dbias(pass, 2, s);
    dispatch(op::dense_bias_gradient{dbias.mode()}, s, {dbias.elements()}, {operand_on(s, pixels)});
    dbias.commit();
}

/// Adds to the gradient of the weights, which are input 1.
inline void add_filter_gradient(backward_pass& pass, const conv_options& options, const ndarray& dy,
                                const ndarray& x) {
    if (!are_plain(dy, x)) {
        conv_weight_gradient_op op;
        op.options = options;
        op.shape = pass.input_spec(1).shape();
        return pass.add(1, call_on(op, dy, x));
    }
    const stream& s = x.stream();
    weight_gradient dw(pass, 1, s);
    dispatch(op::conv_weight_gradient{options, dw.mode()}, s, {dw.elements()},
             {operand_on(s, dy), operand_on(s, x)});
    dw.commit();
}

TESSEL_MODULES_ONCE void conv_op::backward(backward_pass& pass) const {
    if (packed_shape || !slope_follows_from_result(activation))
        fail(name(),
             "packed weights give no gradients, and neither does a fused activation but ReLU");
    ndarray dz = pass.take_gradient();
    if (!activation.holds<identity>())
        dz = through_activation(activation, std::move(dz), pass.output());
    const conv_options both_ways =
        geometry_of(*this, pass.input_spec(0), pass.input_spec(1)).reversible(options);
    if (has_bias && pass.needs(2)) add_conv_bias_gradient(pass, dz);
    if (pass.needs(1)) {
        const ndarray x = pass.input(0);
        add_filter_gradient(pass, both_ways, is_transposed ? x : dz, is_transposed ? dz : x);
    }
    if (pass.needs(0)) {
        pass.add(0, is_transposed ? tessel::conv(dz, pass.input(1), both_ways)
                                  : tessel::conv_transpose(dz, pass.input(1), both_ways));
    }
    if (has_addend) pass.add(pass.input_count() - 1, std::move(dz));
}

TESSEL_MODULES_ONCE std::string conv_weight_gradient_op::attributes() const {
    return concat(shape, ", ", describe(options));
}

TESSEL_MODULES_ONCE void conv_weight_gradient_op::infer(any_views inputs,
                                                        std::span<spec> outputs) const {
    outputs[0] = spec(compute_type(inputs[0].type), shape);
}

TESSEL_MODULES_ONCE void conv_weight_gradient_op::run(const stream& s, any_views outputs,
                                                      any_views inputs) const {
    dispatch(op::conv_weight_gradient{options}, s, outputs, inputs);
}

TESSEL_MODULES_ONCE void conv_weight_gradient_op::backward(backward_pass& pass) const {
    const ndarray g = pass.gradient();
    const conv_geometry geometry(name(), options, pass.input_spec(1).shape(), shape, false);
    if (pass.needs(0)) pass.add(0, tessel::conv(pass.input(1), g, options));
    if (pass.needs(1))
        pass.add(1, tessel::conv_transpose(pass.input(0), g, geometry.reversible(options)));
}

TESSEL_MODULES_ONCE std::string pack_filter_op::attributes() const {
    return concat("groups ", groups);
}

TESSEL_MODULES_ONCE void pack_filter_op::infer(any_views inputs, std::span<spec> outputs) const {
    const conv_shape shape = filter_shape(name(), inputs[0].shape(), groups);
    const dtype type = inputs[0].type;
    const index_t size = type == dtype::f64 ? packed_filter_size<double, default_backend>(shape)
                         : type == dtype::bf16
                             ? packed_filter_size<bfloat16, default_backend>(shape)
                         : type == dtype::f16 ? packed_filter_size<half, default_backend>(shape)
                                              : packed_filter_size<float, default_backend>(shape);
    outputs[0] = spec(type, {size});
}

TESSEL_MODULES_ONCE void pack_filter_op::run(const stream& s, any_views outputs,
                                             any_views inputs) const {
    dispatch(op::pack_conv{groups}, s, outputs, inputs);
}

TESSEL_MODULES_ONCE void pack_filter_op::backward(backward_pass&) const {
    fail(name(), "packed weights give no gradients");
}

/// Checks and calls `op`, whose epilogue is yet to be set.
inline ndarray convolve_arrays(conv_op op, const ndarray& x, const ndarray& w,
                               const conv_epilogue& epilogue) {
    const char* const function = op.name();
    check_float(function, "x", x);
    check_float(function, "w", w);
    const any_dims shape = geometry_of(op, value_of(x).view, value_of(w).view).result_shape();
    check_size(function, shape, x.type());

    arrays inputs{x, as_type(w, x.type())};
    const auto take = [&](const char* role, const ndarray& operand, dtype type) -> spec {
        if (!operand.has_value()) return {};
        check_float(function, role, operand);
        return value_of(inputs.emplace_back(as_type(operand, type))).view;
    };
    const spec bias = take("the bias", epilogue.bias, compute_type(x.type()));
    const spec addend = take("the addend", epilogue.addend, x.type());
    check_conv_epilogue(function, shape, bias, addend);
    op.has_bias = bias.present();
    op.has_addend = addend.present();

    // The gradient of most activations reads their argument, which a fused one does not store.
    const bool fuses = slope_follows_from_result(epilogue.activation) || op.packed_shape ||
                       std::none_of(inputs.begin(), inputs.end(), is_recorded);
    if (fuses) op.activation = epilogue.activation;
    const ndarray y = call_operation(op, addresses_of(inputs));
    forget_inputs(y, 2);
    if (op.activation.holds<identity>()) forget_result(y);
    return fuses ? y : activate(epilogue.activation, y);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray conv(const ndarray& x, const ndarray& w, const conv_options& options,
                                 const conv_epilogue& epilogue) {
    detail::conv_op op;
    op.options = options;
    return convolve_arrays(op, x, w, epilogue);
}

TESSEL_MODULES_ONCE ndarray conv_transpose(const ndarray& x, const ndarray& w,
                                           const conv_options& options,
                                           const conv_epilogue& epilogue) {
    detail::conv_op op;
    op.options = options;
    op.is_transposed = true;
    return convolve_arrays(op, x, w, epilogue);
}

TESSEL_MODULES_ONCE packed_filter pack_conv(const ndarray& w, index_t groups) {
    detail::pack_filter_op op;
    op.groups = groups;
    detail::check_float(op.name(), "w", w);
    return {call_on(op, w), w.shape(), groups};
}

TESSEL_MODULES_ONCE ndarray conv(const ndarray& x, const packed_filter& w,
                                 const conv_options& options, const conv_epilogue& epilogue) {
    if (w.groups != options.groups || w.storage.type() != x.type()) {
        detail::fail("conv", "w was packed for ", w.storage.type(), " and groups = ", w.groups,
                     ", but x is ", x.type(), " and groups = ", options.groups);
    }
    detail::conv_op op;
    op.options = options;
    op.packed_shape = w.shape;
    return convolve_arrays(op, x, w.storage, epilogue);
}

} // namespace tessel::inline TESSEL_ARRAYS
