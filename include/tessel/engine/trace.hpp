// Turns the nodes that a traced function has linked into an `array_graph`.
#pragma once

#include <tessel/core/overlap.hpp>
#include <tessel/engine/array_graph.hpp>
#include <tessel/ndarray/impl/common.hpp>

#include <algorithm>
#include <optional>
#include <unordered_map>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Only the nodes that the results need are reached, so the graph has no dead code. Captured arrays
/// are its constants, and so is what the function has computed without those or its arguments.
class graph_builder {
public:
    /// `arguments` are the placeholders, whose recording has been closed. It gives nothing if the
    /// results depend on an array that an outer recording tracks. `serials` gets, for each value,
    /// the serial of the node that has made it or has first read it.
    static std::optional<array_graph> build(const stream& s,
                                            const std::vector<array_value>& arguments,
                                            const std::vector<ndarray>& results,
                                            std::vector<std::uint64_t>* serials = nullptr) {
        graph_builder builder(s);
        for (const array_value& x : arguments)
            builder.numbers_[x.source.get()] = {builder.graph_.add_value(x.view)};
        builder.graph_.argument_count = static_cast<int>(arguments.size());
        if (!builder.find_nodes(results)) return std::nullopt;
        if (serials != nullptr) serials->resize(arguments.size());
        for (const node* const found : builder.nodes_) {
            builder.add_step(found);
            if (serials != nullptr) serials->resize(builder.graph_.values.size(), found->serial);
        }
        for (const ndarray& y : results) builder.add_result(value_of(y));
        return std::move(builder.graph_);
    }

private:
    explicit graph_builder(const stream& s) : stream_(s) {}

    /// It keeps its own stack, as a graph may be very deep.
    bool find_nodes(const std::vector<ndarray>& results) {
        std::vector<const array_value*> pending;
        pending.reserve(results.size());
        for (const ndarray& y : results) pending.push_back(&value_of(y));
        while (!pending.empty()) {
            const array_value& x = *pending.back();
            pending.pop_back();
            if (is_tracked(x)) return false;
            if (!x.is_traced || !numbers_.try_emplace(x.source.get()).second) continue;
            if (!x.source->op) fail("compile", "the function used an array from an earlier trace");
            nodes_.push_back(x.source.get());
            for (const array_value& input : x.source->inputs) pending.push_back(&input);
        }
        std::sort(nodes_.begin(), nodes_.end(),
                  [](const node* a, const node* b) { return a->serial < b->serial; });
        return true;
    }

    void add_step(const node* traced) {
        array_graph::step next{traced->op->clone(), {}, {}};
        for (const saved_value& input : traced->inputs) {
            if (!input.is_traced && input.version != version_of(input)) {
                fail("compile", "the function changed the constant ", input.view.shape(), " after ",
                     traced->op->name(),
                     " had used it; change a ts::clone of it, or make it an argument");
            }
            next.inputs.push_back(number_of(input));
        }
        if (changes_nothing(next, *traced)) {
            numbers_[traced] = {next.inputs[0]};
            return;
        }
        for (const array_value& output : traced->outputs)
            next.outputs.push_back(graph_.add_value(output.view));
        numbers_[traced] = next.outputs;
        graph_.steps.push_back(std::move(next));
    }

    /// Gradients leave many such views, which would cut the chains that can be fused.
    static bool changes_nothing(const array_graph::step& next, const node& traced) {
        const auto* const reshape = next.as<reshape_op>();
        const bool is_view = next.as<identity_op>() != nullptr ||
                             next.as<broadcast_op>() != nullptr ||
                             (reshape != nullptr && !reshape->copies);
        return is_view && traced.inputs[0].view.shape() == traced.outputs[0].view.shape();
    }

    void add_result(const array_value& y) {
        int number = number_of(y);
        if (!y.is_traced) { // the caller may write to a result, which must not change the constant
            reshape_op copy;
            copy.shape = y.view.shape();
            copy.copies = true;
            graph_.steps.push_back({copy.clone(), {number}, {graph_.add_value(y.view)}});
            number = graph_.steps.back().outputs[0];
        }
        graph_.results.push_back(number);
    }

    int number_of(const array_value& x) {
        if (x.is_traced) return numbers_.at(x.source.get())[x.output];
        const auto [first, last] = constants_.equal_range(x.view.data);
        for (auto known = first; known != last; ++known) {
            const auto& [number, held] = graph_.constants[known->second];
            if (held.view.type == x.view.type && held.view.rank == x.view.rank &&
                same_elements(held.view, x.view))
                return number;
        }
        auto& others = graph_.other_streams;
        if (x.queue != stream_ && std::find(others.begin(), others.end(), x.queue) == others.end())
            others.push_back(x.queue);
        constants_.emplace(x.view.data, graph_.constants.size());
        graph_.constants.emplace_back(graph_.add_value(x.view), held_view{x.view, x.memory});
        return graph_.constants.back().first;
    }

    const stream& stream_;
    array_graph graph_;
    std::vector<const node*> nodes_;
    std::unordered_map<const node*, std::vector<int>> numbers_;   // of each node's outputs
    std::unordered_multimap<const void*, std::size_t> constants_; // their places, by address
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
