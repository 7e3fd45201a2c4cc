// Runs a parsed template by walking its tree. A template comes with a downloaded model, so all its
// work is paid from a budget, which bounds its time and its memory.
#pragma once

#include <tessel/text/jinja/expression_parser.hpp>

#include <map>

namespace tessel::detail::jinja {

using variables = std::map<std::string, value, std::less<>>;

/// The budget is in bytes that are made. Visiting a node counts for this many, and reading a value
/// for a fraction of its size.
inline constexpr std::uint64_t step_bytes = 32;
inline constexpr std::uint64_t base_budget = step_bytes << 20;
inline constexpr std::uint64_t budget_per_input_byte = 256;

/// Nodes within one another, through any macros.
inline constexpr int max_recursion = 400;

class renderer {
public:
    /// `line` follows the work, for the message of a `fault`.
    static marked_text render(const node& root, variables globals, int& line) {
        renderer self(line);
        for (const auto& entry : globals)
            self.budget_ += budget_per_input_byte * entry.second.total_bytes();
        for (const builtin& function : global_functions())
            globals.try_emplace(std::string(function.name), marked_text(function.name),
                                kind::function);
        scope top{nullptr, std::move(globals)};
        self.top_ = &top;
        self.execute(root, top);
        return std::move(self.out_);
    }

private:
    struct scope {
        const scope* outer;
        variables own = {};
    };

    enum class flow : std::uint8_t { onward, next_element, out_of_loop };

    explicit renderer(int& line) : line_(line) {}

    void spend(std::uint64_t bytes) {
        if (bytes > budget_) refuse("it passes the limit on a template's work");
        budget_ -= bytes;
    }

    /// Pays for a new value.
    value made(value x) {
        spend(x.own_bytes());
        return x;
    }

    nesting_guard visit(const node& n) {
        line_ = n.line;
        spend(step_bytes);
        return {depth_, max_recursion, "macros and expressions are nested"};
    }

    flow execute(const node& n, scope& names) {
        const nesting_guard guard = visit(n);
        switch (n.type) {
        case form::body:
            for (const node& statement : n.children) {
                if (const flow next = execute(statement, names); next != flow::onward) return next;
            }
            break;
        case form::branch:
            for (std::size_t i = 0; i < n.children.size(); i += 2) {
                if (evaluate(n.children[i], names).is_true())
                    return execute(n.children[i + 1], names);
            }
            break;
        case form::print: out_.append(made(text_of(evaluate(n.children[0], names))).text()); break;
        case form::loop: run_loop(n, names); break;
        case form::assign: unpack(n.names, evaluate(n.children[0], names), names); break;
        case form::assign_attribute: assign_attribute(n, names); break;
        case form::macro:
            macros_[n.name] = &n;
            names.own[n.name] = value(marked_text(n.name), kind::function);
            break;
        default: return n.type == form::break_loop ? flow::out_of_loop : flow::next_element;
        }
        return flow::onward;
    }

    void assign_attribute(const node& n, const scope& names) {
        const value target = evaluate(n.children[0], names);
        if (!target.is(kind::name_space)) target.refuse_as("a namespace");
        target.assign(n.constant, evaluate(n.children[1], names));
    }

    void unpack(const std::vector<std::string>& targets, const value& x, scope& names) {
        const std::vector<value> parts = targets.size() == 1 ? std::vector{x} : elements_of(x);
        spend(step_bytes * parts.size());
        if (parts.size() != targets.size())
            refuse(parts.size(), " values cannot be unpacked into ", targets.size());
        for (std::size_t i = 0; i < parts.size(); ++i) names.own[targets[i]] = parts[i];
    }

    void run_loop(const node& n, const scope& names) {
        std::vector<value> elements;
        for (const value& element : elements_of(evaluate(n.children[0], names))) {
            scope inner{&names};
            unpack(n.names, element, inner);
            if (evaluate(n.children[1], inner).is_true()) elements.push_back(element);
        }
        for (std::size_t i = 0; i < elements.size(); ++i) {
            scope inner{&names};
            inner.own["loop"] = made(loop_state(elements, i));
            unpack(n.names, elements[i], inner);
            if (execute(n.children[2], inner) == flow::out_of_loop) break;
        }
        scope inner{&names};
        if (elements.empty()) execute(n.children[3], inner);
    }

    value loop_state(const std::vector<value>& elements, std::size_t i) const {
        const std::size_t count = elements.size();
        return {kind::name_space,
                {value::of_size(i), value::of_size(i + 1), i == 0, i + 1 == count,
                 value::of_size(count), value::of_size(count - i), value::of_size(count - i - 1),
                 i > 0 ? elements[i - 1] : value(), i + 1 < count ? elements[i + 1] : value()},
                loop_keys_};
    }

    value evaluate(const node& n, const scope& names) {
        const nesting_guard guard = visit(n);
        const auto child = [&](std::size_t i) { return evaluate(n.children[i], names); };
        switch (n.type) {
        case form::constant: return n.constant;
        case form::variable: return look_up(n.name, names);
        case form::negation: return !child(0).is_true();
        case form::choice: return child(child(1).is_true() ? 0 : 2);
        case form::conjunction:
        case form::disjunction: {
            const value left = child(0);
            return left.is_true() == (n.type == form::disjunction) ? left : child(1);
        }
        case form::comparison: return compare(n, names);
        case form::captured: return capture(n.children[0], names);
        default: break;
        }
        std::vector<value> operands;
        operands.reserve(n.children.size());
        for (const node& operand : n.children) operands.push_back(evaluate(operand, names));
        line_ = n.line;
        if (n.type == form::attribute || n.type == form::item) return subscript(n, operands);
        for (const value& operand : operands) spend(operand.total_bytes() / 16);
        return made(combine(n, std::move(operands)));
    }

    static value look_up(std::string_view name, const scope& names) {
        for (const scope* s = &names; s != nullptr; s = s->outer) {
            if (const auto found = s->own.find(name); found != s->own.end()) return found->second;
        }
        return value::undefined(name);
    }

    value subscript(const node& n, const std::vector<value>& operands) {
        if (!operands[0].is_indexed()) spend(operands[0].own_bytes() / 16);
        return n.type == form::item ? item_of(operands[0], operands[1])
                                    : attribute_of(operands[0], n.constant);
    }

    bool compare(const node& n, const scope& names) {
        value left = evaluate(n.children[0], names);
        for (std::size_t i = 0; i < n.names.size(); ++i) {
            const value right = evaluate(n.children[i + 1], names);
            spend((left.total_bytes() + right.total_bytes()) / 16);
            if (!compares(n.names[i], left, right)) return false;
            left = right;
        }
        return true;
    }

    value capture(const node& body, const scope& names) {
        marked_text before = std::exchange(out_, {});
        scope inner{&names};
        execute(body, inner);
        return std::exchange(out_, std::move(before));
    }

    value combine(const node& n, std::vector<value> operands) {
        switch (n.type) {
        case form::list: return {kind::list, std::move(operands)};
        case form::tuple: return {kind::tuple, std::move(operands)};
        case form::slice: return slice_of(operands[0], operands[1], operands[2], operands[3]);
        case form::arithmetic: return arithmetic(n.name, operands[0], operands[1]);
        case form::concatenation: return joined_with({}, operands);
        case form::dictionary: return dictionary_of(operands);
        default: return call(n, operands);
        }
    }

    value dictionary_of(const std::vector<value>& operands) {
        spend(operands.size() * operands.size());
        const value result(kind::dictionary, {});
        for (std::size_t i = 0; i < operands.size(); i += 2)
            result.assign(operands[i], operands[i + 1]);
        return result;
    }

    value call(const node& n, const std::vector<value>& operands) {
        auto operand = operands.end() - std::ssize(n.names);
        arguments given{operands[0], {operands.begin() + 1, operand}};
        for (const std::string& keyword : n.names) given.keywords.emplace_back(keyword, *operand++);
        spend(n.names.size() * n.names.size());
        // A filter may read its arguments once for each element.
        const std::uint64_t elements =
            operands[0].own_bytes() / (operands[0].is_text() ? 1 : item_bytes);
        for (std::size_t i = 1; n.callee != nullptr && i < operands.size(); ++i)
            spend(elements * operands[i].total_bytes() / item_bytes);
        if (n.callee != nullptr) return (*n.callee)(std::move(given));
        if (n.type == form::method) return method_named(n.name)(std::move(given));
        if (!operands[0].is(kind::function)) operands[0].refuse_as("a function");
        const std::string_view name = operands[0].function_name();
        if (const auto found = macros_.find(name); found != macros_.end())
            return call_macro(*found->second, std::move(given));
        return builtin_named(global_functions(), "function", name)(std::move(given));
    }

    value call_macro(const node& macro, arguments given) {
        given.bind(macro.name, macro.names);
        scope inner{top_};
        for (std::size_t i = 0; i < macro.names.size(); ++i) {
            spend(step_bytes);
            inner.own[macro.names[i]] =
                given.positional[i] ? given[i] : evaluate(macro.children[i + 1], inner);
        }
        return evaluate(macro.children[0], inner);
    }

    int& line_;
    int depth_ = 0;
    std::uint64_t budget_ = base_budget;
    const scope* top_ = nullptr;
    std::map<std::string, const node*, std::less<>> macros_;
    std::vector<value> loop_keys_ =
        split(marked_text("index0 index first last length revindex revindex0 previtem nextitem"),
              value::none(), std::string_view::npos)
            .items();
    marked_text out_;
};

} // namespace tessel::detail::jinja
