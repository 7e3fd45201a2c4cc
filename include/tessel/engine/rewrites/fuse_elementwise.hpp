// Joins elementwise steps to each other and to the reductions that read them.
//
// The steps are visited from last to first, and put into groups. A group becomes one program, which
// runs where the group's last step was. A step joins the group of its readers, so that its values
// are never stored. If they are in several groups, a cheap step joins them all and is computed
// again. A step whose values must be stored may still be a further output of a group.
#pragma once

#include <tessel/engine/array_graph.hpp>
#include <tessel/engine/fused_op.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>

namespace tessel::detail::inline TESSEL_ARRAYS {

class elementwise_fusion {
public:
    explicit elementwise_fusion(array_graph graph)
        : graph_(std::move(graph)), readers_(graph_.readers()),
          groups_of_(graph_.steps.size() + 1) {}

    array_graph rewritten() && {
        for (int i = static_cast<int>(graph_.steps.size()) - 1; i >= 0; --i) place(i);
        std::vector<array_graph::step> steps = graph_.steps;
        for (const group& g : groups_) {
            for (const int member : g.members) steps[member].op = nullptr;
        }
        for (const group& g : groups_)
            steps[g.position()] = g.members.size() > 1 ? fused(g) : graph_.steps[g.position()];
        graph_.steps = std::move(steps);
        graph_.compact();
        return std::move(graph_);
    }

private:
    /// What a step adds to a program.
    struct size {
        int instructions = 0;
        int constants = 0;
    };

    struct group {
        any_dims shape;
        bool reduces;
        std::vector<int> members = {}; // steps, from the last to the first
        std::vector<int> inputs = {};
        std::vector<int> outputs = {};
        size used = {};

        int position() const { return members.front(); }
    };

    void place(int index) {
        const array_graph::step& step = graph_.steps[index];
        if (step.as<reduce_op>() != nullptr)
            return start_group(index, graph_.values[step.inputs[0]].shape(), true);
        if (step.as<elementwise_op>() == nullptr) return;
        const any_dims shape = graph_.values[step.outputs[0]].shape();
        if (!joins_readers(index, shape) && !joins_as_output(index, shape))
            start_group(index, shape, false);
    }

    bool joins_readers(int index, const any_dims& shape) {
        std::vector<int> wanted;
        for (const int reader : readers_[graph_.steps[index].outputs[0]]) {
            if (groups_of_[reader].empty()) return false;
            for (const int g : groups_of_[reader]) {
                // A group that broadcasts the step would compute each of its values many times.
                if (groups_[g].shape.count() != shape.count() || !has_room(groups_[g], index))
                    return false;
                if (!is_listed(wanted, g)) wanted.push_back(g);
            }
        }
        constexpr std::size_t most_copies = 3;
        if (wanted.size() > 1 && (wanted.size() > most_copies || !is_cheaper_than_storing(index)))
            return false;
        for (const int g : wanted) join(g, index, false);
        return true;
    }

    /// The step then runs later than it did, which none of its readers may mind.
    bool joins_as_output(int index, const any_dims& shape) {
        const auto newest = newest_map_.find(to_string(shape));
        if (newest == newest_map_.end()) return false;
        const group& g = groups_[newest->second];
        if (g.outputs.size() == program::most_outputs || !has_room(g, index)) return false;
        for (const int reader : readers_[graph_.steps[index].outputs[0]]) {
            if (groups_of_[reader].empty() && reader < g.position()) return false;
            for (const int other : groups_of_[reader]) {
                if (groups_[other].position() < g.position()) return false;
            }
        }
        join(newest->second, index, true);
        return true;
    }

    void start_group(int index, const any_dims& shape, bool reduces) {
        const int number = static_cast<int>(groups_.size());
        groups_.push_back({shape, reduces});
        if (!reduces) newest_map_[to_string(shape)] = number;
        join(number, index, true);
    }

    void join(int number, int index, bool is_stored) {
        group& g = groups_[number];
        const array_graph::step& step = graph_.steps[index];
        g.members.push_back(index);
        g.inputs = inputs_with(g, step);
        if (is_stored) g.outputs.push_back(step.outputs[0]);
        g.used = size_with(g, step);
        groups_of_[index].push_back(number);
    }

    static std::vector<int> inputs_with(const group& g, const array_graph::step& step) {
        std::vector<int> inputs = g.inputs;
        std::erase(inputs, step.outputs[0]);
        for (const int input : step.inputs) {
            if (!is_listed(inputs, input)) inputs.push_back(input);
        }
        return inputs;
    }

    size size_with(const group& g, const array_graph::step& step) const {
        program alone;
        std::vector<program::value> arguments;
        arguments.reserve(step.inputs.size());
        for (const int input : step.inputs)
            arguments.push_back(alone.input(graph_.values[input].type));
        append(alone, step, arguments);
        return {g.used.instructions +
                    static_cast<int>(alone.instructions().size() - arguments.size()),
                g.used.constants + static_cast<int>(alone.constants().size())};
    }

    bool has_room(const group& g, int index) const {
        const auto inputs = std::ssize(inputs_with(g, graph_.steps[index]));
        const size needed = size_with(g, graph_.steps[index]);
        return inputs <= program::most_inputs && needed.constants <= program::most_constants &&
               inputs + needed.instructions <= program::most_instructions;
    }

    /// Whether it is simple arithmetic, and reads no more than its stored values would take.
    bool is_cheaper_than_storing(int index) const {
        const array_graph::step& step = graph_.steps[index];
        constexpr scalar_fn cheap[] = {
            scalar_fn::add,    scalar_fn::subtract, scalar_fn::multiply, scalar_fn::negative,
            scalar_fn::square, scalar_fn::abs,      scalar_fn::cast};
        const index_t count = graph_.values[step.outputs[0]].count;
        const auto is_as_large = [&](int input) { return graph_.values[input].count == count; };
        return std::count(std::begin(cheap), std::end(cheap), step.as<elementwise_op>()->function) >
                   0 &&
               std::count_if(step.inputs.begin(), step.inputs.end(), is_as_large) <= 1;
    }

    static program::value append(program& code, const array_graph::step& step,
                                 const std::vector<program::value>& arguments) {
        if (const auto* const op = step.as<elementwise_op>()) return op->append_to(code, arguments);
        return code.cast(arguments[0], step.as<reduce_op>()->type);
    }

    array_graph::step fused(const group& g) const {
        fused_op op;
        op.shape = g.shape;
        if (g.reduces) {
            op.reduction = *graph_.steps[g.position()].as<reduce_op>();
            op.reduced =
                spec(graph_.values[g.outputs[0]].type, graph_.values[g.outputs[0]].shape());
        }
        // Each input is loaded just before its first use, so that it holds a register only briefly.
        std::vector<int> inputs;
        std::unordered_map<int, program::value> values;
        for (const int member : std::vector(g.members.rbegin(), g.members.rend())) {
            const array_graph::step& step = graph_.steps[member];
            std::vector<program::value> arguments;
            for (const int input : step.inputs) {
                if (!values.contains(input)) {
                    values[input] = op.code.input(graph_.values[input].type);
                    inputs.push_back(input);
                }
                arguments.push_back(values[input]);
            }
            values[step.outputs[0]] = append(op.code, step, arguments);
        }
        for (const int output : g.outputs) op.code.output(values[output]);
        return {op.clone(), inputs, g.outputs};
    }

    array_graph graph_;
    std::vector<std::vector<int>> readers_;
    std::vector<std::vector<int>> groups_of_; // for each step, and for the reader of the results
    std::vector<group> groups_;
    std::map<std::string, int> newest_map_; // for each shape, the group that runs first
};

inline array_graph fuse_elementwise(array_graph graph) {
    return elementwise_fusion(std::move(graph)).rewritten();
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
