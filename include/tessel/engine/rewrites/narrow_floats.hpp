// Runs the products of a graph of floats in 16 bits.
//
// A product narrows its factors, and widens its result again, so the graph stays valid at each
// step. The widening then moves past whatever can work in 16 bits, until the next product drops it
// or an elementwise program takes it in. Norms, softmax and sums thus still compute in float.
#pragma once

#include <tessel/engine/rewrites/patterns.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The type for the factors of a product of `type`.
inline dtype factor_type(const graph_editor& editor, dtype type) {
    const precision wanted = editor.policy().precision;
    if (type != dtype::f32) return type;
    return wanted == precision::bf16 ? dtype::bf16 : wanted == precision::f16 ? dtype::f16 : type;
}

/// The 16-bit value that a float has been widened from, if any.
inline term narrow_source(const graph_editor& editor, int value) {
    const term source = term(editor, value).argument_of(scalar_fn::cast);
    const dtype type = editor.type(value);
    return source && source.type() != type && source.type() == factor_type(editor, type) ? source
                                                                                         : term();
}

inline ndarray narrowed(graph_editor& editor, int value) {
    if (const term source = narrow_source(editor, value)) return editor[source.value()];
    return as_type(editor[value], factor_type(editor, editor.type(value)));
}

inline ndarray keep_narrow(graph_editor& editor, const array_graph::step& step) {
    const std::string_view name = step.op->name();
    if (editor.type(step.outputs[0]) != dtype::f32) return {};
    if (name == "attention") {
        arrays inputs = editor[step.inputs];
        for (const int i : {0, 1, 2}) inputs[i] = narrowed(editor, step.inputs[i]);
        return as_type(call_again(*step.op, inputs), dtype::f32);
    }
    constexpr std::string_view agnostic[] = {"reshape", "permute_dims", "slice",    "broadcast_to",
                                             "concat",  "max_pool",     "avg_pool", "resize"};
    const auto is_narrow = [&](int input) { return bool(narrow_source(editor, input)); };
    if (step.outputs.size() > 1 ||
        std::count(std::begin(agnostic), std::end(agnostic), name) == 0 ||
        !std::all_of(step.inputs.begin(), step.inputs.end(), is_narrow))
        return {};
    arrays inputs;
    for (const int input : step.inputs) inputs.push_back(narrowed(editor, input));
    const auto* const join = step.as<concat_op>();
    return as_type(join != nullptr ? tessel::concat(inputs, join->axis)
                                   : call_again(*step.op, inputs),
                   dtype::f32);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
