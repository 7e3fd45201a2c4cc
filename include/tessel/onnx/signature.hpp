// Checks a node's inputs and attributes against its row in the table of operators.
#pragma once

#include <tessel/onnx/graph.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// Takes the text before the next separator from the front of `rest`.
inline std::string_view take_word(std::string_view& rest, char separator = ' ') {
    const std::string_view word = rest.substr(0, rest.find(separator));
    rest.remove_prefix((std::min)(word.size() + 1, rest.size()));
    return word;
}

/// Says what is wrong with an attribute that should have the type `wanted`, or gives "".
inline std::string attribute_problem(const proto::attribute& a, std::string_view wanted) {
    using enum proto::attribute_type;
    static constexpr std::pair<std::string_view, proto::attribute_type> types[] = {
        {"i", integer}, {"f", number},      {"is", integers}, {"fs", numbers},   {"s", text},
        {"ss", texts},  {"tensor", tensor}, {"graph", graph}, {"type", integer}, {"proto", type}};
    const auto* const known = std::find_if(std::begin(types), std::end(types),
                                           [&](const auto& one) { return one.first == wanted; });
    const bool is_choice = known == std::end(types);
    const bool is_list_of_choices = is_choice && wanted.starts_with('[');
    if (a.type != (is_list_of_choices ? texts : is_choice ? text : known->second))
        return "has the wrong type";
    if (wanted == "type" && a.integers[0] != 0 && !type_of_code(a.integers[0]))
        return "names the unsupported type " + unsupported_type_name(a.integers[0]);
    if (!is_choice) return "";
    if (is_list_of_choices) wanted = wanted.substr(1, wanted.size() - 2);
    for (const std::string& chosen : a.texts) {
        std::string_view rest = wanted;
        bool is_known = false;
        while (!rest.empty() && !is_known) is_known = take_word(rest, '|') == chosen;
        if (!is_known)
            return detail::concat("is ", detail::excerpt(chosen), ", and not one of ", wanted);
    }
    return "";
}

inline void check_attributes(const node& n, std::vector<std::string>& problems) {
    std::vector<bool> is_known(n.attributes.size());
    for (std::string_view rest = n.row->attributes; !rest.empty();) {
        std::string_view wanted = take_word(rest);
        const std::string_view name = take_word(wanted, ':');
        const bool is_required = wanted.ends_with('!');
        if (is_required) wanted.remove_suffix(1);
        const auto found = std::find_if(n.attributes.begin(), n.attributes.end(),
                                        [&](const node_attribute& a) { return a.name == name; });
        std::string problem = is_required ? "is missing" : "";
        if (found != n.attributes.end()) {
            is_known[found - n.attributes.begin()] = true;
            problem = attribute_problem(*found->stored, wanted);
        }
        if (!problem.empty())
            problems.push_back(detail::concat(n.type, "'s attribute \"", name, "\" ", problem));
    }
    for (std::size_t i = 0; i < is_known.size(); ++i) {
        if (is_known[i]) continue;
        problems.push_back(detail::concat(
            n.type, "'s attribute ", detail::excerpt(n.attributes[i].name), " is not supported"));
    }
}

inline void check_inputs(const node& n, std::vector<std::string>& problems) {
    int i = 0;
    for (std::string_view rest = n.row->inputs; !rest.empty(); ++i) {
        const std::string_view name = take_word(rest);
        if (name.ends_with('*')) return;
        if (!name.ends_with('?') && (i >= n.input_count || n.inputs[i] == no_slot))
            problems.push_back(detail::concat(n.type, "'s input \"", name, "\" is missing"));
    }
    if (n.input_count > i)
        problems.push_back(detail::concat(n.type, " takes ", i, " inputs, not ", n.input_count));
}

/// All that is wrong with a node that has a row or a custom operator.
inline std::vector<std::string> problems_of(const node& n) {
    std::vector<std::string> problems;
    if (n.row != nullptr) {
        check_inputs(n, problems);
        check_attributes(n, problems);
        return problems;
    }
    for (const node_attribute& a : n.attributes) {
        using enum proto::attribute_type;
        const auto& names = n.custom->attributes;
        const proto::attribute_type found = a.stored->type;
        if (std::count(names.begin(), names.end(), a.name) == 0 || found < number ||
            found == graph || found > texts) {
            problems.push_back(detail::concat(n.type, "'s attribute ", detail::excerpt(a.name),
                                              " is not supported"));
        }
    }
    return problems;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
