// Finds GELU and SiLU where an exporter has written them out, so that they can be epilogues.
#pragma once

#include <tessel/engine/rewrites/patterns.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Whether `u` is sqrt(2 / pi) (x + 0.044715 x^3).
inline bool is_gelu_polynomial(const term& u, const term& x) {
    const product_terms scaled(u);
    if (scaled.factors.size() != 1 || !term::is_near(scaled.coefficient, 0.7978845608028654))
        return false;
    const term cubic = scaled.factors[0]
                           .arguments_of(scalar_fn::add, [&](const term& t) { return t == x; })
                           .second;
    return product_terms(cubic).is_power(0.044715, x, 3);
}

/// Each of them is x times a gate.
inline ndarray recognize_activation(graph_editor& editor, const array_graph::step& step) {
    if (step.as<elementwise_op>() == nullptr) return {};
    const product_terms whole(term(editor, step));
    for (int i = 0; i < 2 && whole.factors.size() == 2; ++i) {
        const term& x = whole.factors[i];
        const term& gate = whole.factors[1 - i];
        if (!x || x.type() != editor.type(step.outputs[0])) continue;
        if (whole.coefficient == 1 && gate.argument_of(scalar_fn::sigmoid) == x)
            return silu{}(editor[x.value()]);
        const auto [one, curve] = gate.number_and_value_of(scalar_fn::add);
        if (!one.is_near(1) || !term::is_near(whole.coefficient, 0.5)) continue;
        if (product_terms(curve.argument_of(scalar_fn::erf)).is_power(0.7071067811865476, x, 1))
            return gelu{}(editor[x.value()]);
        if (is_gelu_polynomial(curve.argument_of(scalar_fn::tanh), x))
            return gelu_tanh{}(editor[x.value()]);
    }
    return {};
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
