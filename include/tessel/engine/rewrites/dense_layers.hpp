// Turns the products with a matrix into dense layers, and prepares those whose weights are
// constant.
#pragma once

#include <tessel/engine/rewrites/fuse_products.hpp>
#include <tessel/engine/rewrites/narrow_floats.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Gives the storage of `packed` weights.
struct pack_op final : operation_of<pack_op> {
    index_t size;

    explicit pack_op(index_t elements) : size(elements) {}

    const char* name() const override { return "pack"; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = inputs[0].with_shape({size});
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::pack{}, s, outputs, inputs);
    }
};

inline ndarray packed_weights(const ndarray& w) {
    return call_on(pack_op(packed_elements(w.stream(), w.type(), {w.extent(0), w.extent(1)})), w);
}

/// A dense layer whose weights may be packed, and whose result may be wider than its factors.
struct prepared_dense_op final : operation_of<prepared_dense_op> {
    dense_op layer;
    op::dense<> kernel;
    dtype type; ///< of the result
    index_t width;

    prepared_dense_op(const dense_op& plain, dtype result, index_t outputs)
        : layer(plain), kernel{plain.activation}, type(result), width(outputs) {}

    const char* name() const override { return "dense"; }

    std::string attributes() const override {
        return concat(layer.attributes(),
                      kernel.packed_shape ? concat(", packed ", *kernel.packed_shape) : "",
                      kernel.options.tf32 ? ", tf32" : "");
    }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = spec(type, inputs[0].shape().with(-1, width));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(kernel, s, outputs,
                 {inputs[0], inputs[1], layer.has_bias ? inputs[2] : any_view{},
                  layer.has_addend ? inputs.back() : any_view{}});
    }
};

/// `dense` takes any leading axes, so a reshape of those can come before it. That leaves the
/// product next to the rest of its epilogue.
inline ndarray reshape_before_dense(graph_editor& editor, const array_graph::step& step) {
    const term product = term(editor, step).input_of<reshape_op>().unshared();
    const auto* const dense = product.made_by<dense_op>();
    const any_dims shape = editor.shape(step.outputs[0]);
    if (dense == nullptr || dense->has_addend || shape.rank == 0 ||
        shape[-1] != product.shape()[-1])
        return {};
    arrays inputs = editor[product.maker().inputs];
    inputs[0] = editor.reshaped(product.maker().inputs[0], shape.with(-1, inputs[0].extent(-1)));
    return call_again(*dense, inputs);
}

inline ndarray fuse_dense(graph_editor& editor, const array_graph::step& step) {
    if (is_plain_product(editor.graph(), step)) return call_again(dense_op(), editor[step.inputs]);
    if (graph_editor::is_reshape(step)) return reshape_before_dense(editor, step);
    if (step.as<elementwise_op>() == nullptr) return {};
    for (const int input : step.inputs) {
        const auto* const begun = term(editor, input).unshared().made_by<dense_op>();
        if (begun == nullptr) continue;
        dense_op dense = *begun;
        array_graph::step product = editor.maker(input);
        if (extend_epilogue(editor.graph(), dense, product, step))
            return call_again(dense, editor[product.inputs]);
    }
    return {};
}

/// A sum that a layer adds to stays in float if it is, as a transformer's errors would gather
/// there.
inline ndarray prepare_dense(graph_editor& editor, const array_graph::step& step) {
    const auto* const dense = step.as<dense_op>();
    if (dense == nullptr) return {};
    const dtype type = editor.type(step.outputs[0]);
    const bool stays_wide = editor.is_result(step.outputs[0]) ||
                            (dense->has_addend && !narrow_source(editor, step.inputs.back()));
    arrays inputs = editor[step.inputs];
    for (const int i : {0, 1}) inputs[i] = narrowed(editor, step.inputs[i]);
    if (dense->has_addend && !stays_wide) inputs.back() = narrowed(editor, step.inputs.back());

    const dims<2> shape{inputs[1].extent(0), inputs[1].extent(1)};
    prepared_dense_op prepared(*dense, stays_wide ? type : inputs[0].type(), shape[1]);
    prepared.kernel.options.tf32 = editor.policy().precision == precision::tf32;
    if (editor.policy().packs && editor.is_constant(step.inputs[1]) &&
        !editor.is_constant(step.inputs[0]) && inputs[1].size() > 0) {
        prepared.kernel.packed_shape = shape;
        inputs[1] = packed_weights(inputs[1]);
    }
    return as_type(call_again(prepared, inputs), type);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
