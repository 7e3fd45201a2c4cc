// Results that are computed again for the backward pass, and not kept for it.
//
// A norm or an activation keeps its input for its own gradient, and the dense layer after it would
// keep its result too. That result takes one quick pass to compute again, and in a transformer such
// results are three eighths of all that is kept.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Leaves a saved value its type, shape and source, but no elements.
inline void drop_elements(saved_value& saved) {
    saved.memory = std::make_shared<allocation>();
    saved.view.data = nullptr;
    saved.view.owner = nullptr;
}

inline bool is_dropped(const array_value& saved) {
    return !saved.is_traced && saved.view.count > 0 && saved.view.data == nullptr;
}

/// Marks the new result of an operation that is quick, gives the same bits each time, and does not
/// read that result in its gradient rule.
inline ndarray recomputable(ndarray y) {
    if (const array_value& value = value_of(y); value.source && !value.is_traced)
        drop_elements(value.source->outputs[0]);
    return y;
}

/// Has the node of the new result `y` let go of input `i`, if that is recomputable. Its rule must
/// then read the input with `input_or_recomputed`.
inline void drop_if_recomputable(const ndarray& y, int i) {
    const array_value& value = value_of(y);
    if (!value.source || value.is_traced) return;
    saved_value& x = value.source->inputs[i];
    if (!x.source || !is_dropped(x.source->outputs[x.output])) return;
    drop_elements(x);
    x.version = version_of(x);
}

inline ndarray input_or_recomputed(const backward_pass& pass, int i) {
    ndarray x = pass.input(i);
    if (!is_dropped(value_of(x))) return x;
    const std::shared_ptr<node>& source = value_of(x).source;
    const backward_pass earlier(source, {}, {});
    arrays inputs;
    for (int k = 0; k < earlier.input_count(); ++k) inputs.push_back(earlier.input(k));
    return call_operation(*source->op, addresses_of(inputs));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
