// Common subexpression elimination.
#pragma once

#include <tessel/engine/array_graph.hpp>

#include <numeric>
#include <string>
#include <unordered_map>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A step that gives a result, or what a result may be a view of, stays. Two results then never
/// come to share their memory.
inline array_graph merge_duplicates(array_graph graph) {
    std::vector<int> replacement(graph.values.size());
    std::iota(replacement.begin(), replacement.end(), 0);
    std::vector<bool> is_result(graph.values.size());
    for (const int result : graph.results) is_result[result] = true;
    for (auto step = graph.steps.rbegin(); step != graph.steps.rend(); ++step) {
        any_view x;
        x.spec::operator=(graph.values[step->inputs[0]]);
        const auto* const reshape = step->as<reshape_op>();
        const bool may_view = reshape != nullptr ? !reshape->copies : step->op->as_view(x);
        if (may_view && is_result[step->outputs[0]]) is_result[step->inputs[0]] = true;
    }

    std::unordered_map<std::string, int> first_of_kind;
    for (array_graph::step& step : graph.steps) {
        for (int& input : step.inputs) input = replacement[input];
        if (step.op->is_opaque() || step.outputs.size() != 1) continue;
        const int output = step.outputs[0];
        std::string kind =
            concat(step.op->name(), " ", step.op->attributes(), " ", graph.values[output].type);
        for (const int input : step.inputs) kind += concat(" ", input);
        const auto [first, is_new] = first_of_kind.try_emplace(std::move(kind), output);
        if (is_new || is_result[output]) continue;
        replacement[output] = first->second;
        step.op = nullptr;
    }
    graph.compact();
    return graph;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
