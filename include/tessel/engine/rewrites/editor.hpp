// Rewrites a graph by rules. A rule looks at a step and at what has made its inputs, and may give
// another way to compute its output, which it writes in array functions.
//
// The steps are visited from first to last, so a rule sees what the earlier steps have become. A
// step that loses its last reader is dropped.
#pragma once

#include <tessel/core/precision.hpp>
#include <tessel/engine/array_graph.hpp>
#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/quantized.hpp>

#include <numeric>
#include <unordered_map>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// How a graph's products are to be computed.
struct product_policy {
    tessel::precision precision = tessel::precision::f32;
    std::optional<quantize_options> quantize = {};
    bool packs = true;
};

class graph_editor;

/// Gives no array to leave the step as it is. Only a step's first output can be replaced.
using rewrite_rule = ndarray (*)(graph_editor&, const array_graph::step&);

/// For each value, whether it follows from the graph's constants alone.
inline std::vector<bool> constant_values(const array_graph& graph) {
    std::vector<bool> is_constant(graph.values.size());
    for (const auto& constant : graph.constants) is_constant[constant.first] = true;
    for (const array_graph::step& step : graph.steps) {
        const bool all = std::all_of(step.inputs.begin(), step.inputs.end(),
                                     [&](int x) { return is_constant[x]; });
        for (const int output : step.outputs) is_constant[output] = all;
    }
    return is_constant;
}

class graph_editor {
public:
    using step = array_graph::step;

    /// The first rule that gives an array for a step replaces it. `origins` has a label for each
    /// value, or -1. A value that a rule adds gets that of the output that it helps to compute.
    static array_graph apply(const stream& s, array_graph graph,
                             std::span<const rewrite_rule> rules, const product_policy& policy,
                             std::vector<int>& origins) {
        if (rules.empty()) return graph;
        std::vector<step> old = std::exchange(graph.steps, {});
        graph_editor editor(s, std::move(graph), old, policy);
        origins.resize(editor.facts_.size(), -1);
        for (step& next : old) {
            const int origin = origins[next.outputs[0]];
            editor.visit(std::move(next), rules);
            origins.resize(editor.facts_.size(), origin);
        }
        for (int& result : editor.graph_.results) result = editor.facts_[result].alias;
        editor.graph_.compact();
        return std::move(editor.graph_);
    }

    const stream& queue() const { return stream_; }
    const product_policy& policy() const { return policy_; }
    const array_graph& graph() const { return graph_; }

    dtype type(int value) const { return graph_.values[value].type; }
    any_dims shape(int value) const { return graph_.values[value].shape(); }
    bool is_constant(int value) const { return facts_[value].is_constant; }
    bool has_one_reader(int value) const { return facts_[value].readers == 1; }
    bool is_result(int value) const { return facts_[value].is_result; }

    /// A step with no operation if it is an argument or a constant.
    const step& maker(int value) const {
        static const step none;
        return facts_[value].maker < 0 ? none : graph_.steps[facts_[value].maker];
    }

    /// The value, for a rule to compute with.
    ndarray operator[](int value) {
        ndarray x = scope_.placeholder(stream_, graph_.values[value]);
        numbers_[value_of(x).source] = {value};
        return x;
    }

    std::vector<ndarray> operator[](const std::vector<int>& values) {
        std::vector<ndarray> all;
        all.reserve(values.size());
        for (const int value : values) all.push_back((*this)[value]);
        return all;
    }

    /// The value under another shape. It starts from before any reshape, as that may be a copy.
    ndarray reshaped(int value, const any_dims& to) {
        while (is_reshape(maker(value))) value = maker(value).inputs[0];
        return shape(value) == to ? (*this)[value] : tessel::reshape((*this)[value], to);
    }

    static bool is_reshape(const step& s) {
        return s.as<reshape_op>() != nullptr && !s.as<reshape_op>()->copies;
    }

    static bool is_named(const step& s, std::string_view name) {
        return s.op && s.op->name() == name;
    }

private:
    struct value_facts {
        int alias = 0; // the value that has taken its place, or itself
        int maker = -1;
        int readers = 0;
        bool is_constant = false;
        bool is_result = false;
    };

    graph_editor(const stream& s, array_graph graph, const std::vector<step>& steps,
                 const product_policy& policy)
        : stream_(s), policy_(policy), graph_(std::move(graph)), facts_(graph_.values.size()) {
        graph_.steps.reserve(steps.size());
        for (int i = 0; i < std::ssize(facts_); ++i) facts_[i].alias = i;
        for (const auto& constant : graph_.constants) facts_[constant.first].is_constant = true;
        for (const step& one : steps) {
            for (const int input : one.inputs) ++facts_[input].readers;
        }
        for (const int result : graph_.results) {
            ++facts_[result].readers;
            facts_[result].is_result = true;
        }
    }

    void visit(step next, std::span<const rewrite_rule> rules) {
        for (int& input : next.inputs) input = facts_[input].alias;
        ndarray better;
        for (std::size_t i = 0; i < rules.size() && !better.has_value(); ++i)
            better = rules[i](*this, next);
        if (better.has_value()) {
            replace(next.outputs[0], value_of(better));
            for (const int input : next.inputs) drop_reader(input);
        } else {
            append(std::move(next));
        }
        if (!numbers_.empty()) numbers_.clear();
    }

    void append(step next) {
        const bool is_fixed = std::all_of(next.inputs.begin(), next.inputs.end(),
                                          [&](int x) { return is_constant(x); });
        for (const int output : next.outputs) {
            facts_[output].maker = static_cast<int>(graph_.steps.size());
            facts_[output].is_constant = is_fixed;
        }
        graph_.steps.push_back(std::move(next));
    }

    /// The output keeps its number if it can, so that its readers need not change.
    void replace(int output, const array_value& y) {
        const int number = number_of(y, output);
        if (number == output) return;
        facts_[output].alias = number;
        facts_[number].readers += facts_[output].readers;
        facts_[number].is_result = facts_[number].is_result || facts_[output].is_result;
    }

    int add_value(const spec& layout) {
        facts_.push_back({static_cast<int>(facts_.size())});
        return graph_.add_value(layout);
    }

    /// Appends the steps that a rule has traced on its way to `x`.
    int number_of(const array_value& x, int preferred = -1) {
        if (!x.is_traced) {
            graph_.constants.emplace_back(add_value(x.view), held_view{x.view, x.memory});
            facts_.back().is_constant = true;
            return graph_.constants.back().first;
        }
        if (const auto known = numbers_.find(x.source); known != numbers_.end())
            return known->second[x.output];
        step made{x.source->op->clone(), {}, {}};
        for (const array_value& input : x.source->inputs) {
            made.inputs.push_back(number_of(input));
            ++facts_[made.inputs.back()].readers;
        }
        for (const array_value& output : x.source->outputs)
            made.outputs.push_back(
                preferred >= 0 && output.output == x.output ? preferred : add_value(output.view));
        const int number = (numbers_[x.source] = made.outputs)[x.output];
        append(std::move(made));
        return number;
    }

    /// It recurses only as deep as a rule's pattern is.
    void drop_reader(int value) {
        if (--facts_[value].readers > 0 || facts_[value].maker < 0) return;
        step& made_by = graph_.steps[facts_[value].maker];
        const auto is_read = [&](int output) { return facts_[output].readers > 0; };
        if (std::any_of(made_by.outputs.begin(), made_by.outputs.end(), is_read)) return;
        made_by.op = nullptr;
        for (const int input : made_by.inputs) drop_reader(input);
    }

    stream stream_;
    product_policy policy_;
    array_graph graph_; // with the steps that have been visited
    std::vector<value_facts> facts_;
    recording_scope scope_;
    std::unordered_map<std::shared_ptr<node>, std::vector<int>> numbers_; // of the nodes' outputs
};

/// Calls a step's operation, or a changed copy of it, on other inputs.
inline ndarray call_again(const operation& op, const std::vector<ndarray>& inputs) {
    return call_for_all_outputs(op, addresses_of(inputs))[0];
}

/// A reshape of a reshape is one.
inline ndarray merge_reshapes(graph_editor& editor, const array_graph::step& step) {
    if (!graph_editor::is_reshape(step) || !graph_editor::is_reshape(editor.maker(step.inputs[0])))
        return {};
    return editor.reshaped(step.inputs[0], editor.shape(step.outputs[0]));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
