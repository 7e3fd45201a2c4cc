// Runs a graph's nodes one by one. Under `grad` and `compile` that is all that a model does, so
// they see its array functions. The planner uses the same code to trace.
#pragma once

#include <tessel/onnx/call.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

inline attribute public_form(const call& n, const node_attribute& a) {
    using enum proto::attribute_type;
    switch (a.stored->type) {
    case integer: return a.stored->integers[0];
    case number: return a.stored->numbers[0];
    case text: return a.stored->texts[0];
    case integers: return a.stored->integers;
    case numbers: return a.stored->numbers;
    case texts: return a.stored->texts;
    default: return n.array_of(value(a.tensor));
    }
}

/// A user's code may read its inputs' elements, so it is never traced.
inline values run_custom(const call& n, const node& described) {
    n.leave_trace();
    arrays inputs;
    for (int i = 0; i < n.input_count(); ++i) inputs.push_back(n.optional(i));
    attribute_map attributes;
    for (const node_attribute& a : described.attributes)
        attributes.emplace(a.name, public_form(n, a));
    return results(described.custom->run(inputs, attributes));
}

/// Gives a value for each of the node's outputs. An error gets the node's name.
inline values evaluate_node(evaluator& runner, const node& n,
                            std::span<const value* const> inputs) try {
    const call c(runner, n, inputs);
    std::optional<host_tensor> known;
    const auto is_known = [](const value* x) { return x->host() != nullptr || !x->is_present(); };
    if (n.on_host != nullptr && std::all_of(inputs.begin(), inputs.end(), is_known))
        known = n.on_host(c);
    values outputs = known              ? results(std::move(*known))
                     : n.row != nullptr ? n.row->lower(c)
                                        : results(run_custom(c, n));
    for (int k = static_cast<int>(outputs.size()); k < c.output_count(); ++k)
        c.expect(!c.wants(k), "it has no output ", k);
    outputs.resize(n.outputs.size());
    return outputs;
} catch (const invalid_argument& problem) {
    detail::fail(n.label(), problem.what());
}

/// The values of one run of a graph.
class frame {
public:
    frame(const graph& g, values arguments) : graph_(g), slots_(g.weights.size()) {
        for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].weight = g.weights[i];
        auto next = arguments.begin();
        for (const int slot : g.inputs) slots_[slot] = std::move(*next++);
        for (const graph::capture& captured : g.captures)
            slots_[captured.inner] = std::move(*next++);
    }

    value& operator[](int slot) { return slot == no_slot ? absent_ : slots_[slot]; }

    void run(evaluator& runner, const node& n) {
        std::vector<const value*> inputs;
        inputs.reserve(n.inputs.size());
        for (const int slot : n.inputs) inputs.push_back(&(*this)[slot]);
        values outputs = evaluate_node(runner, n, inputs);
        for (const int slot : n.last_uses) slots_[slot] = {};
        for (std::size_t k = 0; k < outputs.size(); ++k) {
            if (n.outputs[k] != no_slot) slots_[n.outputs[k]] = std::move(outputs[k]);
        }
    }

    values outputs() {
        values all;
        for (const int slot : graph_.outputs) all.push_back((*this)[slot]);
        return all;
    }

private:
    const graph& graph_;
    values slots_;
    value absent_;
};

class interpreter : public evaluator {
public:
    using evaluator::evaluator;

    /// Arrays that stand in for weights.
    std::unordered_map<const weight*, ndarray> replacements;

    values run(const graph& g, values arguments) override {
        frame state(g, std::move(arguments));
        for (int slot = 0; slot < std::ssize(g.weights) && !replacements.empty(); ++slot) {
            const auto found = replacements.find(g.weights[slot]);
            if (found != replacements.end()) state[slot] = found->second;
        }
        for (const node& n : g.nodes) state.run(*this, n);
        return state.outputs();
    }
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
