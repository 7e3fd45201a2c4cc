// Graphs as text.
#pragma once

#include <tessel/engine/array_graph.hpp>
#include <tessel/engine/fused_op.hpp>

#include <string>
#include <unordered_map>
#include <vector>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A line for each value that is stored, such as `%2: float64 [4] = fused(%0, %1) amax ...`. The
/// program of a fused step follows it, indented.
class graph_printer {
public:
    /// `seconds` has a time for each step, or is empty.
    static std::string print(const array_graph& graph, const std::vector<double>& seconds) {
        graph_printer printer(graph);
        const std::string margin(seconds.empty() ? 0 : 15, ' ');
        std::string text;
        for (int i = 0; i < graph.argument_count; ++i)
            text += concat(margin, printer.declare(i), " = argument\n");
        for (const auto& constant : graph.constants)
            text += concat(margin, printer.declare(constant.first), " = constant\n");
        for (std::size_t i = 0; i < graph.steps.size(); ++i) {
            const array_graph::step& step = graph.steps[i];
            const std::string attributes = step.op->attributes();
            text += concat(seconds.empty() ? "" : formatted("%10.4f ms  ", seconds[i] * 1e3),
                           listed(step.outputs, [&](int value) { return printer.declare(value); }),
                           " = ", step.op->name(), "(", printer.names_of(step.inputs), ")",
                           attributes.empty() ? "" : " ", attributes, "\n");
            if (const auto* const fused = step.as<fused_op>())
                text += printer.program_text(fused->code, step.inputs, margin + "    ");
        }
        return concat(text, margin, "return ", printer.names_of(graph.results), "\n");
    }

private:
    explicit graph_printer(const array_graph& graph) : graph_(graph) {}

    template <class List, class Text>
    static std::string listed(const List& items, const Text& text_of) {
        std::string text;
        for (const auto& item : items) text += concat(text.empty() ? "" : ", ", text_of(item));
        return text;
    }

    static std::string number_text(const any_scalar& number) {
        const auto z = number.as<complex128>();
        return z.imag() == 0 ? concat(z.real()) : concat(z.real(), formatted("%+gj", z.imag()));
    }

    /// Values are numbered afresh, as fusion has left gaps.
    std::string declare(int value) {
        const std::string name = concat("%", names_.size());
        names_[value] = name;
        return concat(name, ": ", graph_.values[value].type, " ", graph_.values[value].shape());
    }

    std::string names_of(const std::vector<int>& values) const {
        return listed(values, [&](int value) { return names_.at(value); });
    }

    std::string program_text(const program& code, const std::vector<int>& inputs,
                             const std::string& margin) const {
        std::string text;
        std::vector<std::string> names;
        const auto name_of = [&](program::value x) { return names[x]; };
        int temporaries = 0;
        for (const program::instruction& call : code.instructions()) {
            if (call.function == scalar_fn::input) {
                names.push_back(names_.at(inputs[call.arguments[0]]));
            } else if (call.function == scalar_fn::constant) {
                names.push_back(number_text(code.constants()[call.arguments[0]]));
            } else {
                names.push_back(concat("t", temporaries++));
                text += concat(
                    margin, names.back(), ": ", call.type, " = ", facts(call.function).name, "(",
                    listed(std::span(call.arguments, facts(call.function).arity), name_of), ")\n");
            }
        }
        return concat(text, margin, "yield ", listed(code.outputs(), name_of), "\n");
    }

    const array_graph& graph_;
    std::unordered_map<int, std::string> names_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
