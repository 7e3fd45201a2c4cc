// How a filter, a test, a method or a function gets its arguments.
#pragma once

#include <tessel/text/jinja/operators.hpp>

#include <array>
#include <span>

namespace tessel::detail::jinja {

struct arguments {
    value subject = {}; ///< what is filtered or tested, or whose method it is
    std::vector<std::optional<value>> positional = {};
    std::vector<std::pair<std::string, value>> keywords = {};

    value get(std::size_t position, const value& fallback) const {
        return position < positional.size() ? positional[position].value_or(fallback) : fallback;
    }

    value operator[](std::size_t position) const {
        if (position >= positional.size() || !positional[position])
            refuse("argument ", position + 1, " is missing");
        return get(position, {});
    }

    bool is_set(std::size_t position) const { return get(position, false).is_true(); }

    /// Moves the keyword arguments to the positions of their parameters.
    template <class Names>
    void bind(std::string_view function, const Names& parameters) {
        if (positional.size() > parameters.size())
            refuse(function, " takes up to ", parameters.size(), " arguments here, not ",
                   positional.size());
        positional.resize(parameters.size());
        for (const auto& [name, given] : std::exchange(keywords, {})) {
            const auto position = static_cast<std::size_t>(
                std::find(parameters.begin(), parameters.end(), name) - parameters.begin());
            if (position == parameters.size() || positional[position])
                refuse("the argument ", name, " of ", function, " is not supported, or repeated");
            positional[position] = given;
        }
    }
};

struct builtin {
    std::string_view name;
    std::array<std::string_view, 4> parameters; ///< or "*", for one that sorts them out itself
    value (*function)(const arguments&);

    value operator()(arguments given) const {
        const auto* const end = std::find(parameters.data(), parameters.data() + 4, "");
        if (parameters[0] != "*") given.bind(name, std::span(parameters.data(), end));
        return function(given);
    }
};

/// `what` is such as "filter".
inline const builtin& builtin_named(std::span<const builtin> table, const char* what,
                                    std::string_view name) {
    for (const builtin& entry : table) {
        if (entry.name == name) return entry;
    }
    refuse("the ", what, " ", excerpt(name), " is not supported");
}

} // namespace tessel::detail::jinja
