// A node keeps its inputs and results for the backward pass. These functions let go of the elements
// that its gradient rule does not read, which are most of a network's memory.
//
// Each takes a result that has just been made, and does nothing unless that was recorded and run.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Leaves a saved value its type, shape and source.
inline void drop_elements(saved_value& saved) {
    saved.memory = std::make_shared<allocation>();
    saved.view.data = nullptr;
    saved.view.owner = nullptr;
}

inline bool has_no_elements(const array_value& saved) {
    return !saved.is_traced && saved.view.count > 0 && saved.view.data == nullptr;
}

/// Null for a traced array too, as the engine needs the constants among its node's inputs.
inline node* eager_node_of(const ndarray& y) {
    const array_value& value = value_of(y);
    return value.is_traced ? nullptr : value.source.get();
}

/// The rule must not call `output` for `y`.
inline void forget_result(const ndarray& y) {
    if (node* const made = eager_node_of(y)) drop_elements(made->outputs[value_of(y).output]);
}

/// The rule must not read input `i`.
inline void forget_input(const ndarray& y, int i) {
    if (node* const made = eager_node_of(y)) {
        drop_elements(made->inputs[i]);
        made->inputs[i].version = version_of(made->inputs[i]);
    }
}

/// The same for the inputs from `first` on.
inline void forget_inputs(const ndarray& y, int first = 0) {
    const node* const made = eager_node_of(y);
    for (int i = first; made != nullptr && i < std::ssize(made->inputs); ++i) forget_input(y, i);
}

/// Input `i`. If it was forgotten, the node that made it runs again, from the inputs that it kept.
inline ndarray input_or_recomputed(const backward_pass& pass, int i) {
    ndarray x = pass.input(i);
    if (!has_no_elements(value_of(x))) return x;
    const std::shared_ptr<node>& source = value_of(x).source;
    const backward_pass earlier(source, {}, {});
    arrays inputs;
    for (int k = 0; k < earlier.input_count(); ++k) inputs.push_back(earlier.input(k));
    return call_operation(*source->op, addresses_of(inputs));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
