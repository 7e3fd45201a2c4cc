// Runs a graph: a loop over its steps that drops each value after its last use. A step that can
// work in place takes over the memory of an input that it is the last to use.
#pragma once

#include <tessel/engine/array_graph.hpp>
#include <tessel/engine/fused_op.hpp>

#include <functional>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Gives the memory for a step's output, which is the graph's value number `value`.
using output_allocator = std::function<held_view(int value, const spec& layout)>;

inline held_view allocate_output(const stream& s, const spec& layout) {
    array_value made = allocate_value(s, layout);
    return {made.view, std::move(made.memory)};
}

class executor {
public:
    explicit executor(array_graph rewritten)
        : graph_(std::move(rewritten)), plans_(graph_.steps.size()) {
        const auto readers = graph_.readers();
        const auto drop_after_last_use = [&](int value, int made_by) {
            const int last = readers[value].empty() ? made_by : readers[value].back();
            if (last < std::ssize(plans_)) plans_[last].dying.push_back(value);
        };
        for (int i = 0; i < std::ssize(plans_); ++i) {
            const array_graph::step& step = graph_.steps[i];
            for (const int output : step.outputs) drop_after_last_use(output, i);
            plans_[i].overwritable = overwritable_inputs(step);
        }
    }

    const array_graph& graph() const { return graph_; }

    /// Calls `after_step`, if there is one, when each step has been queued.
    std::vector<held_view> run(const stream& s, std::vector<held_view> arguments,
                               const output_allocator& allocate,
                               const std::function<void()>& after_step = nullptr) const {
        frame state{std::move(arguments), {}, {}, {}};
        state.values.resize(graph_.values.size());
        for (const auto& [number, constant] : graph_.constants) state.values[number] = constant;
        for (std::size_t i = 0; i < plans_.size(); ++i) {
            run_step(s, graph_.steps[i], plans_[i], state, allocate);
            for (const int value : plans_[i].dying) state.values[value].memory.reset();
            if (after_step) after_step();
        }
        std::vector<held_view> results;
        results.reserve(graph_.results.size());
        for (const int result : graph_.results) results.push_back(state.values[result]);
        return results;
    }

private:
    struct step_plan {
        std::vector<int> dying;       // the outputs of steps that nothing reads after this one
        std::size_t overwritable = 0; // how many of the first inputs the output may be
    };

    /// The lists are kept from step to step only to save their allocation.
    struct frame {
        std::vector<held_view> values;
        std::vector<any_view> inputs;
        std::vector<spec> layouts;
        std::vector<any_view> outputs;
    };

    static std::size_t overwritable_inputs(const array_graph::step& step) {
        // An array that is assigned to itself may come to lie elsewhere in it.
        if (step.as<update_op>() != nullptr) return step.inputs[0] != step.inputs[1] ? 1 : 0;
        const auto* const fused = step.as<fused_op>();
        const bool maps = step.as<elementwise_op>() != nullptr ||
                          (fused != nullptr && !fused->reduction && step.outputs.size() == 1);
        return maps ? step.inputs.size() : 0;
    }

    static void run_step(const stream& s, const array_graph::step& step, const step_plan& plan,
                         frame& state, const output_allocator& allocate) {
        held_view& first = state.values[step.outputs[0]];
        first.view = state.values[step.inputs[0]].view;
        if (step.op->as_view(first.view)) {
            first.memory = state.values[step.inputs[0]].memory;
            return;
        }
        state.inputs.clear();
        for (const int input : step.inputs) state.inputs.push_back(state.values[input].view);
        state.layouts.resize(step.outputs.size());
        step.op->infer(state.inputs, state.layouts);

        state.outputs.clear();
        for (std::size_t k = 0; k < step.outputs.size(); ++k) {
            held_view& output = state.values[step.outputs[k]];
            const held_view* const spent = spent_input(step, plan, state);
            output = spent != nullptr ? *spent : allocate(step.outputs[k], state.layouts[k]);
            state.outputs.push_back(output.view);
        }
        step.op->run(s, state.outputs, state.inputs);
    }

    /// An input that has the layout of the step's output, and whose memory nothing else can see.
    /// The caller holds the arguments and the graph its constants, so it is never one of those.
    static const held_view* spent_input(const array_graph::step& step, const step_plan& plan,
                                        const frame& state) {
        const spec& wanted = state.layouts[0];
        for (std::size_t i = 0; i < plan.overwritable; ++i) {
            const held_view& x = state.values[step.inputs[i]];
            bool fits = x.memory.use_count() == 1 && is_listed(plan.dying, step.inputs[i]) &&
                        !x.view.read_only && x.view.type == wanted.type &&
                        x.view.rank == wanted.rank &&
                        std::cmp_equal(x.memory->bytes, wanted.bytes());
            for (int axis = 0; axis < wanted.rank && fits; ++axis)
                fits = x.view.extent(axis) == wanted.extent(axis) &&
                       x.view.stride(axis) == wanted.stride(axis);
            if (fits) return &x;
        }
        return nullptr;
    }

    array_graph graph_;
    std::vector<step_plan> plans_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
