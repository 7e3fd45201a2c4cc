// Products on 8-bit integers: those of a quantised model, and those whose weights are rounded here.
#pragma once

#include <tessel/engine/rewrites/fuse_products.hpp>
#include <tessel/engine/rewrites/patterns.hpp>
#include <tessel/ops/quantize.hpp>
#include <tessel/ops/quantize_linear.hpp>
#include <tessel/ops/scaled_dense.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// activation(x w scales + bias + addend) in float, for int8 x and w, and a scale for each column.
/// The inputs are x, w, the bias, the scales, and perhaps the addend.
struct integer_dense_op final : operation_of<integer_dense_op> {
    dense_op layer;

    integer_dense_op() { layer.has_bias = true; }

    const char* name() const override { return "int8_dense"; }
    std::string attributes() const override { return layer.attributes(); }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = spec(dtype::f32, inputs[0].shape().with(-1, inputs[1].extent(1)));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::scaled_dense<>{layer.activation}, s, outputs,
                 {inputs[0], inputs[1], inputs[2], layer.has_addend ? inputs[4] : any_view{},
                  any_view{}, inputs[3]});
    }
};

struct quantize_linear_op final : operation_of<quantize_linear_op> {
    const char* name() const override { return op::quantize_linear::name; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = spec(dtype::i8, inputs[0].shape());
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::quantize_linear{}, s, outputs, inputs);
    }
};

/// The codes less 128, if they are floats that have just been rounded to uint8.
inline ndarray recognize_rounding(graph_editor& editor, const term& codes) {
    const term clipped = codes.argument_of(scalar_fn::cast);
    const term shifted = clipped.argument_of(scalar_fn::clip);
    const term quotient = shifted.argument_of(scalar_fn::add).argument_of(scalar_fn::round);
    const term x = quotient.argument_of(scalar_fn::divide),
               scale = quotient.argument_of(scalar_fn::divide, 1);
    const term zero = shifted.argument_of(scalar_fn::add, 1);
    const term zero_code = zero.argument_of(scalar_fn::cast);
    const auto is_one_float = [](const term& t) {
        return t && t.type() == dtype::f32 && t.shape().rank == 0;
    };
    if (!x || x.type() != dtype::f32 || !is_one_float(scale) || !is_one_float(zero) || !zero_code ||
        zero_code.type() != dtype::u8 || clipped.argument_of(scalar_fn::clip, 1).number() != 0.0 ||
        clipped.argument_of(scalar_fn::clip, 2).number() != 255.0)
        return {};
    return call_again(quantize_linear_op(), editor[{x.value(), scale.value(), zero.value()}]);
}

/// A factor that is 8-bit integers as doubles, less a zero point if it has one.
struct integer_factor {
    term codes;
    term zero;

    explicit integer_factor(const term& t) {
        const term before = t.argument_of(scalar_fn::subtract);
        codes = (before ? before : t).argument_of(scalar_fn::cast);
        zero = t.argument_of(scalar_fn::subtract, 1).argument_of(scalar_fn::cast);
        if (codes && (size_of(codes.type()) != 1 || codes.shape() != t.shape() ||
                      (before && (!zero || zero.type() != codes.type()))))
            codes = {};
    }

    int shift() const { return codes.type() == dtype::u8 ? 128 : 0; }

    /// The codes as int8. Flipping the top bit takes 128 from an unsigned byte.
    ndarray signed_codes(graph_editor& editor) const {
        if (shift() == 0) return as_type(editor[codes.value()], dtype::i8);
        const ndarray rounded = recognize_rounding(editor, codes);
        return rounded.has_value() ? rounded : as_type(editor[codes.value()] ^ 128, dtype::i8);
    }

    /// The zero point of `signed_codes`.
    ndarray signed_zero(graph_editor& editor) const {
        if (!zero) return full(editor.queue(), {}, -shift(), dtype::f32);
        return as_type(editor[zero.value()], dtype::f32) - shift();
    }
};

/// Finds a product of such factors that goes through int32 to float.
///
/// (a - p)(b - q) is a b - p sum(b - q) - sum(a) q. The second term is a bias.
inline ndarray recognize_integer_product(graph_editor& editor, const array_graph::step& step) {
    const term y(editor, step);
    const term whole = y.argument_of(scalar_fn::cast);
    const term product = whole.argument_of(scalar_fn::cast).before_reshape();
    const integer_factor a(product.input_of<matmul_op>(0).before_reshape());
    const integer_factor b(product.input_of<matmul_op>(1));
    if (!a.codes || !b.codes || y.type() != dtype::f32 || whole.type() != dtype::i32 ||
        b.codes.shape().rank != 2 || a.codes.shape().rank == 0 ||
        a.codes.shape()[-1] != b.codes.shape()[0] ||
        y.shape() != a.codes.shape().with(-1, b.codes.shape()[1]) ||
        (a.zero && a.zero.shape().rank > 0) || (b.zero && b.zero.shape().rank > 1))
        return {};
    const ndarray x = a.signed_codes(editor);
    const ndarray w = b.signed_codes(editor);
    const bool is_symmetric = !b.zero && b.shift() == 0;
    ndarray column_sums = tessel::sum(w, 0, {dtype::f32});
    if (!is_symmetric) column_sums = column_sums - b.signed_zero(editor) * w.extent(0);
    // The kernels want the terms of each sum adjacent.
    const ndarray by_columns = matrix_transpose(tessel::clone(matrix_transpose(w)));
    const ndarray sums =
        call_again(integer_dense_op(), {x, by_columns, column_sums * -a.signed_zero(editor),
                                        ones(editor.queue(), w.extent(1), dtype::f32)});
    return is_symmetric ? sums
                        : sums - tessel::sum(x, -1, {dtype::f32, true}) * b.signed_zero(editor);
}

inline ndarray fuse_integer_product(graph_editor& editor, const array_graph::step& step) {
    const auto* const next = step.as<elementwise_op>();
    if (next == nullptr || next->type != dtype::f32) return {};
    for (const int input : step.inputs) {
        const term y = term(editor, input).unshared();
        if (y.made_by<integer_dense_op>() == nullptr) continue;
        integer_dense_op op = *y.made_by<integer_dense_op>();
        if (op.layer.activation_name != nullptr || editor.shape(step.outputs[0]) != y.shape())
            continue;
        arrays inputs = editor[y.maker().inputs];
        if (const auto activation = activation_of(*next)) {
            op.layer.activation = *activation;
            op.layer.activation_name = next->name();
            return call_again(op, inputs);
        }
        if (step.inputs.size() != 2) continue;
        const ndarray other =
            as_type(editor[step.inputs[step.inputs[0] == input ? 1 : 0]], dtype::f32);
        if (next->function == scalar_fn::multiply && other.ndim() <= 1 && !op.layer.has_addend) {
            for (const int i : {2, 3}) inputs[i] = inputs[i] * other;
        } else if (next->function == scalar_fn::add && other.ndim() <= 1) {
            inputs[2] = inputs[2] + other;
        } else if (next->function == scalar_fn::add && !op.layer.has_addend) {
            inputs.push_back(other);
            op.layer.has_addend = true;
        } else {
            continue;
        }
        return call_again(op, inputs);
    }
    return {};
}

/// Gives the storage of `quantized` weights.
struct quantize_op final : operation_of<quantize_op> {
    op::quantize kernel;

    explicit quantize_op(const quantize_options& options) : kernel{options} {}

    const char* name() const override { return "quantize"; }
    std::string attributes() const override {
        return concat(kernel.options.bits, " bits, groups of ", kernel.options.group);
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = kernel.infer(inputs[0]);
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(kernel, s, outputs, inputs);
    }
};

struct quantized_dense_op final : operation_of<quantized_dense_op> {
    dense_op layer;
    op::quantized_format format;

    quantized_dense_op(dense_op plain, const op::quantized_format& weights)
        : layer(std::move(plain)), format(weights) {}

    const char* name() const override { return "dense"; }
    std::string attributes() const override {
        return concat(layer.attributes(), ", ", format.options.bits, "-bit ", format.shape);
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape(inputs[0].shape().with(-1, format.shape[1]));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::quantized_dense<>{layer.activation, format}, s, outputs,
                 {inputs[0], inputs[1], layer.has_bias ? inputs[2] : any_view{},
                  layer.has_addend ? inputs.back() : any_view{}});
    }
};

inline ndarray quantize_dense(graph_editor& editor, const array_graph::step& step) {
    const auto* const dense = step.as<dense_op>();
    const auto& options = editor.policy().quantize;
    if (dense == nullptr || !options || !editor.is_constant(step.inputs[1]) ||
        editor.type(step.inputs[1]) == dtype::f64 || editor.shape(step.inputs[1]).count() == 0)
        return {};
    arrays inputs = editor[step.inputs];
    const quantize_op rounding(*options);
    const quantized_dense_op layer(*dense, rounding.kernel.format_of(value_of(inputs[1]).view));
    inputs[1] = call_on(rounding, inputs[1]);
    return call_again(layer, inputs);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
