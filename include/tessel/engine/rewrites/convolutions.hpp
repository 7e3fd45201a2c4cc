// Folds batch norm into a convolution's weights, gives it its epilogue, and packs the weights.
#pragma once

#include <tessel/engine/rewrites/fuse_products.hpp>
#include <tessel/engine/rewrites/narrow_floats.hpp>
#include <tessel/ndarray/convolution.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Whether `x` has one element for each channel of the image `y`.
inline bool is_per_channel(const any_dims& x, const any_dims& y) {
    return x.rank >= y.rank - 1 && x.count() == y[1] && x[1 - y.rank] == y[1];
}

/// The convolution that has made `y`, with `step` taken into it if it has room.
inline ndarray extend_convolution(graph_editor& editor, const term& y,
                                  const array_graph::step& step) {
    const elementwise_op& next = *step.as<elementwise_op>();
    conv_op op = *y.made_by<conv_op>();
    if (!op.activation.holds<identity>() || next.type != y.type() ||
        editor.shape(step.outputs[0]) != y.shape())
        return {};
    arrays inputs = editor[y.maker().inputs];
    if (const auto activation = activation_of(next)) {
        op.activation = *activation;
        return call_again(op, inputs);
    }
    if (step.inputs.size() != 2) return {};
    const int other = step.inputs[step.inputs[0] == y.value() ? 1 : 0];
    const bool folds = editor.is_constant(other) && is_per_channel(editor.shape(other), y.shape());
    const auto per_channel = [&] {
        return as_type(flattened(editor[other]), compute_type(y.type()));
    };
    if (next.function == scalar_fn::multiply && folds && !op.has_addend && !op.is_transposed &&
        editor.is_constant(y.maker().inputs[1])) {
        const ndarray scale = per_channel();
        inputs[1] =
            as_type(inputs[1] * tessel::reshape(scale, repeated(1, inputs[1].ndim()).with(0, -1)),
                    y.type());
        if (op.has_bias) inputs[2] = inputs[2] * scale;
    } else if (next.function == scalar_fn::add && folds) {
        if (op.has_bias) {
            inputs[2] = inputs[2] + per_channel();
        } else {
            inputs.insert(inputs.begin() + 2, per_channel());
        }
        op.has_bias = true;
    } else if (next.function == scalar_fn::add && !op.has_addend &&
               editor.type(other) == y.type()) {
        inputs.push_back(editor[other]);
        op.has_addend = true;
    } else {
        return {};
    }
    return call_again(op, inputs);
}

inline ndarray fuse_convolution(graph_editor& editor, const array_graph::step& step) {
    if (step.as<elementwise_op>() == nullptr) return {};
    for (const int input : step.inputs) {
        const term y = term(editor, input).unshared();
        if (y.made_by<conv_op>() == nullptr) continue;
        if (ndarray fused = extend_convolution(editor, y, step); fused.has_value()) return fused;
    }
    return {};
}

inline ndarray prepare_convolution(graph_editor& editor, const array_graph::step& step) {
    if (step.as<conv_op>() == nullptr) return {};
    conv_op op = *step.as<conv_op>();
    arrays inputs = editor[step.inputs];
    if (op.options.winograd) { // one that rules that out needs exact sums
        for (const int i : {0, 1}) inputs[i] = narrowed(editor, step.inputs[i]);
        if (op.has_addend) inputs.back() = narrowed(editor, step.inputs.back());
        op.options.tf32 = editor.policy().precision == precision::tf32;
    }
    if (editor.policy().packs && editor.is_constant(step.inputs[1]) && !op.is_transposed &&
        inputs[1].size() > 0) {
        pack_filter_op pack;
        pack.groups = op.options.groups;
        op.packed_shape = inputs[1].shape();
        inputs[1] = call_on(pack, inputs[1]);
    }
    return as_type(call_again(op, inputs), editor.type(step.outputs[0]));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
