// A plan is a run of nodes that has been traced into one graph of the engine, for one set of
// shapes.
//
// Shape arithmetic happens on the host while the nodes are traced, and leaves nothing in the graph.
// A plan ends before a node that must see elements which only the device has, such as NonZero.
#pragma once

#include <tessel/engine/replayer.hpp>
#include <tessel/engine/trace.hpp>
#include <tessel/onnx/interpreter.hpp>

#include <map>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// What a plan has assumed about a value that it reads.
struct guard {
    int slot;
    std::optional<spec> layout; ///< if it is an array, which is then an argument of the graph
    value fixed;                ///< if it is not

    bool admits(const value& x) const {
        if (layout)
            return x.array.has_value() && x.type() == layout->type && layout->has_shape(x.shape());
        if (fixed.computed) return x.computed && *x.computed == *fixed.computed;
        return x.weight == fixed.weight && x.is_present() == fixed.is_present();
    }
};

/// A value that a plan leaves behind: a result of its graph, a sequence, or what it always is.
struct outcome {
    int result = -1;
    std::optional<std::vector<outcome>> items = {};
    value fixed = {};

    value given(const stream& s, const std::vector<detail::held_view>& results) const {
        if (result >= 0)
            return ndarray(detail::array_value{results[result].view, results[result].memory, s});
        if (!items) return fixed;
        values all;
        for (const outcome& item : *items) all.push_back(item.given(s, results));
        return value::sequence_of(std::move(all));
    }
};

struct plan {
    std::size_t end = 0; ///< the node after its last
    std::vector<guard> guards;
    std::vector<std::pair<int, outcome>> writes;
    std::vector<int> last_uses;
    std::vector<int> origins; ///< for each value of the graph, its node's number or -1
    std::optional<detail::executor> steps;
    mutable std::optional<detail::replayer> replays;
};

/// Traces as many nodes as it can, from a frame's present values.
class tracer : public interpreter {
public:
    /// The traced graph. Its constants include the weights, which have no elements yet.
    struct trace {
        detail::array_graph graph;
        std::unordered_map<int, const weight*> weights;
    };

    tracer(const evaluator& runner, frame& state, plan& made)
        : interpreter(runner.queue, runner.draws()), state_(state), plan_(made) {}

    bool traces() const override { return true; }

    ndarray elements_of(const weight& w) override {
        ndarray& known = weights_[&w];
        if (!known.has_value()) known = scope_.placeholder(queue, w.layout);
        return known;
    }

    /// Fills in the plan, all but its steps.
    trace trace_from(const graph& g, std::size_t first) && {
        for (plan_.end = first; plan_.end < g.nodes.size() && add(g, g.nodes[plan_.end]);)
            ++plan_.end;
        for (auto& [slot, x] : written_) {
            // A caller wants its results in row-major order, and the copy should be part of a
            // replay.
            const bool is_final = g.is_main && plan_.end == g.nodes.size() && x.array.has_value();
            if (is_final && !value_of(x.array).view.is_contiguous()) x.array = clone(x.array);
            plan_.writes.emplace_back(slot, outcome_of(x));
        }
        scope_.close();
        return finished();
    }

private:
    const value* read(const graph& g, int slot) {
        if (slot == no_slot || g.weights[slot] != nullptr) return &state_[slot];
        if (const auto found = written_.find(slot); found != written_.end()) return &found->second;
        if (const auto found = read_.find(slot); found != read_.end()) return &found->second;
        value x = state_[slot];
        if (x.sequence) throw cannot_trace{}; // it may grow with each iteration of a loop
        if (x.array.has_value()) {
            plan_.guards.push_back({slot, value_of(x.array).view, {}});
            x.array = scope_.placeholder(queue, *plan_.guards.back().layout);
            arguments_.push_back(value_of(x.array));
        } else {
            plan_.guards.push_back({slot, std::nullopt, x});
        }
        return &(read_[slot] = std::move(x));
    }

    bool add(const graph& g, const node& n) {
        values outputs;
        try {
            inputs_.clear();
            for (const int slot : n.inputs) inputs_.push_back(read(g, slot));
            outputs = evaluate_node(*this, n, inputs_);
        } catch (const cannot_trace&) {
            return false;
        }
        for (const int slot : n.last_uses) {
            if (written_.erase(slot) == 0) plan_.last_uses.push_back(slot);
        }
        for (std::size_t k = 0; k < outputs.size(); ++k) {
            if (const ndarray& y = outputs[k].array; y.has_value() && value_of(y).is_traced)
                last_serials_.try_emplace(value_of(y).source->serial, static_cast<int>(plan_.end));
            if (n.outputs[k] != no_slot) written_[n.outputs[k]] = std::move(outputs[k]);
        }
        return true;
    }

    outcome outcome_of(const value& x) {
        outcome form;
        if (x.sequence) {
            form.items.emplace();
            for (const value& item : *x.sequence) form.items->push_back(outcome_of(item));
        } else if (x.array.has_value() && value_of(x.array).is_traced) {
            form.result = static_cast<int>(results_.size());
            results_.push_back(x.array);
        } else {
            form.fixed = x;
        }
        return form;
    }

    trace finished() {
        trace made;
        const int argument_count = static_cast<int>(arguments_.size());
        for (const auto& [w, placeholder] : weights_) {
            made.weights[static_cast<int>(arguments_.size())] = w;
            arguments_.push_back(value_of(placeholder));
        }
        std::vector<std::uint64_t> serials;
        made.graph = *detail::graph_builder::build(queue, arguments_, results_, &serials);
        made.graph.argument_count = argument_count;
        for (const auto& named : made.weights)
            made.graph.constants.emplace_back(named.first, detail::held_view{});
        for (const std::uint64_t serial : serials) {
            const auto found = last_serials_.lower_bound(serial);
            plan_.origins.push_back(found != last_serials_.end() ? found->second : -1);
        }
        return made;
    }

    frame& state_;
    plan& plan_;
    detail::trace_scope scope_;
    std::unordered_map<int, value> read_;
    std::unordered_map<int, value> written_;
    std::unordered_map<const weight*, ndarray> weights_;
    std::map<std::uint64_t, int> last_serials_; // the nodes' numbers, by their outputs' serials
    std::vector<detail::array_value> arguments_;
    arrays results_;
    std::vector<const value*> inputs_; // kept from node to node only to save its allocation
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
