// Finds layer norm and RMS norm over the last axis where an exporter has written them out.
#pragma once

#include <tessel/engine/rewrites/patterns.hpp>
#include <tessel/ndarray/layers.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// x, if `t` is its mean along the last axis.
inline term averaged_in(const term& t) {
    const term total = t.argument_of(scalar_fn::divide);
    const term x = total.input_of<reduce_op>();
    if (!x || x.shape().rank == 0) return {};
    const reduce_op& op = *total.made_by<reduce_op>();
    const bool fits =
        op.kind == reduction_kind::sum && op.keepdims && op.axes == 1U << (x.shape().rank - 1) &&
        t.argument_of(scalar_fn::divide, 1).is_near(static_cast<double>(x.shape()[-1]));
    return fits ? x : term();
}

/// The parts of x / sqrt(mean(x^2) + epsilon).
struct unit_rows {
    term x;
    double epsilon = 0;

    explicit unit_rows(const term& t) {
        const auto inverted = [](const term& f) {
            return f.argument_of(scalar_fn::divide).is_near(1)
                       ? f.argument_of(scalar_fn::divide, 1)
                       : f.argument_of(scalar_fn::reciprocal);
        };
        const auto [inverse, factor] = t.arguments_of(scalar_fn::multiply, inverted);
        const term scaled = inverse ? factor : t.argument_of(scalar_fn::divide);
        const term root = inverse ? inverted(inverse) : t.argument_of(scalar_fn::divide, 1);
        const auto [added, mean_square] =
            root.argument_of(scalar_fn::sqrt).number_and_value_of(scalar_fn::add);
        if (!product_terms(averaged_in(mean_square)).is_power(1, scaled, 2) ||
            !(*added.number() > 0))
            return;
        x = scaled;
        epsilon = *added.number();
    }
};

inline bool is_row_parameter(const term& parameter, const term& x) {
    return parameter && x && parameter.shape() == any_dims{x.shape()[-1]} &&
           parameter.type() == x.type();
}

/// RMS norm is recognised at its product with the weight, and layer norm at its sum with the bias.
inline ndarray recognize_norm(graph_editor& editor, const array_graph::step& step) {
    if (step.as<elementwise_op>() == nullptr || !is_float(editor.type(step.outputs[0]))) return {};
    const term y(editor, step);
    const auto is_unit = [](const term& t) { return unit_rows(t).x; };
    const auto [scaled, bias] = y.arguments_of(scalar_fn::add, [&](const term& t) {
        return t.unshared().arguments_of(scalar_fn::multiply, is_unit).first;
    });
    const auto [normal, weight] = (scaled ? scaled : y).arguments_of(scalar_fn::multiply, is_unit);
    const unit_rows rows(normal);
    if (!is_row_parameter(weight, rows.x) || rows.x.type() != y.type()) return {};
    const term x = rows.x.argument_of(scalar_fn::subtract);
    const bool is_centred = averaged_in(rows.x.argument_of(scalar_fn::subtract, 1)) == x;
    if (!is_centred && !scaled)
        return rms_norm(editor[rows.x.value()], editor[weight.value()], {rows.epsilon});
    if (!is_centred || !is_row_parameter(bias, x) || x.type() != y.type()) return {};
    return layer_norm(editor[x.value()], editor[weight.value()], editor[bias.value()],
                      {rows.epsilon});
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
