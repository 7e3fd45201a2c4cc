// The definitions of text/chat_template.hpp.
#pragma once

#include <tessel/text/chat_template.hpp>
#include <tessel/text/impl/chat_files.hpp>
#include <tessel/text/jinja/parser.hpp>
#include <tessel/text/jinja/renderer.hpp>

namespace tessel::detail::jinja {

inline node parse_template(const template_source& source) {
    check_template_size(source.name, source.text.size());
    const std::string_view text = text_in(source.text, source.name);
    if (!is_utf8(text)) fail<io_error>(source.name, "the chat template is not UTF-8");
    int line = 1;
    try {
        return parser::parse(text, line);
    } catch (const fault& problem) {
        fail<io_error>(source.name, "line ", line, ": ", problem.what());
    }
}

/// Text from the conversation, which must never become a control token.
inline value literal_text(std::string_view text) {
    if (!is_utf8(text)) refuse("the text ", excerpt(text), " is not UTF-8");
    return marked_text(text, true);
}

inline value literal_value(const json& x) {
    if (x.is_null()) return value::none();
    if (x.is_boolean()) return x.boolean();
    if (x.is_integer()) return std::int64_t{x.integer()};
    if (x.is_number()) return x.number();
    if (x.is_string()) return literal_text(x.text());
    std::vector<value> items;
    std::vector<value> keys;
    std::map<std::string_view, std::size_t> positions;
    for (const json& item : x.is_list() ? x.list() : x.members()) {
        if (x.is_object()) {
            const auto [place, is_new] = positions.try_emplace(item.key(), items.size());
            if (!is_new) refuse("the key ", excerpt(place->first), " is repeated in ", x.source());
            keys.push_back(literal_text(item.key()));
        }
        items.push_back(literal_value(item));
    }
    return {x.is_list() ? kind::list : kind::dictionary, std::move(items), std::move(keys)};
}

inline std::vector<json> members_in(const std::string& text, const char* name) {
    return text.empty() ? std::vector<json>() : json::parse(text, name).members();
}

inline value message_value(const text::message& given) {
    // Some templates spell a control token with the role, as in `<|user|>`. That is safe only for
    // the roles that models know.
    constexpr std::string_view roles[] = {"system",    "developer", "user",
                                          "assistant", "tool",      "ipython"};
    const bool is_known = std::count(std::begin(roles), std::end(roles), given.role) > 0;
    const value result(
        kind::dictionary,
        {is_known ? value::of(given.role) : literal_text(given.role), literal_text(given.content)},
        {value::of("role"), value::of("content")});
    for (const json& field : members_in(given.fields, "a message's fields")) {
        // transformers leaves out a member that is null.
        if (!field.is_null()) result.assign(literal_text(field.key()), literal_value(field));
    }
    return result;
}

inline variables variables_for(std::span<const text::message> messages,
                               const text::chat_options& options) {
    variables all{{"tools", value::none()}, {"documents", value::none()}};
    try {
        for (const json& variable : members_in(options.variables, "the variables"))
            all[std::string(variable.key())] = literal_value(variable);
        std::vector<value> conversation;
        for (const text::message& one : messages) conversation.push_back(message_value(one));
        if (!all.try_emplace("messages", kind::list, std::move(conversation)).second ||
            !all.try_emplace("add_generation_prompt", options.add_generation_prompt).second)
            refuse("the variables must not set messages or add_generation_prompt");
    } catch (const error& problem) {
        fail("chat_template", problem.what());
    }
    return all;
}

inline text::rendered_chat with_ranges(const marked_text& text) {
    text::rendered_chat result{std::string(text.bytes()), {}};
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (!text.is_marked(i)) continue;
        if (i == 0 || !text.is_marked(i - 1)) result.literal.push_back({i, i});
        ++result.literal.back().end;
    }
    return result;
}

} // namespace tessel::detail::jinja

namespace tessel::detail {

struct parsed_chat_template {
    parsed_chat_template(const template_source& usual, const chat_files& files)
        : name(usual.name), root(jinja::parse_template(usual)), for_tools(files.for_tools) {
        for (const auto& [variable, spelling] : files.tokens) {
            if (!is_utf8(spelling) || spelling.size() > max_template_bytes)
                fail<io_error>(name, variable, " is too long, or is not UTF-8");
            tokens[variable] = jinja::value::of(spelling);
        }
    }

    std::string name;
    jinja::node root;
    /// It is parsed only if it is used, so that it cannot stand in the way of the usual one.
    std::optional<template_source> for_tools;
    jinja::variables tokens;
};

} // namespace tessel::detail

namespace tessel::text {

TESSEL_LM_ONCE chat_template::chat_template(const std::filesystem::path& model) {
    std::error_code ignored;
    const detail::chat_files files = std::filesystem::is_directory(model, ignored)
                                         ? detail::chat_files_in(model)
                                         : detail::chat_files_in(gguf_file(model));
    if (!files.usual) {
        detail::fail<io_error>(detail::path_text(model),
                               "the model has no chat template; prompt it with plain text");
    }
    parsed_ = std::make_shared<const detail::parsed_chat_template>(*files.usual, files);
}

TESSEL_LM_ONCE chat_template chat_template::from_source(
    std::string_view source, const std::map<std::string, std::string>& tokens) {
    chat_template result;
    result.parsed_ = std::make_shared<const detail::parsed_chat_template>(
        detail::template_source{"chat_template", std::string(source)},
        detail::chat_files{.tokens = tokens});
    return result;
}

TESSEL_LM_ONCE rendered_chat chat_template::render(std::span<const message> messages,
                                                   const chat_options& options) const {
    namespace jinja = detail::jinja;
    jinja::variables variables = jinja::variables_for(messages, options);
    variables.insert(parsed_->tokens.begin(), parsed_->tokens.end());
    const auto run = [&](const std::string& name, const jinja::node& root) {
        int line = 1;
        try {
            return jinja::with_ranges(jinja::renderer::render(root, variables, line));
        } catch (const jinja::fault& problem) {
            detail::fail(name, "line ", line, ": ", problem.what());
        }
    };
    const std::optional<detail::template_source>& for_tools = parsed_->for_tools;
    if (for_tools && !variables["tools"].is(jinja::kind::none))
        return run(for_tools->name, jinja::parse_template(*for_tools));
    return run(parsed_->name, parsed_->root);
}

} // namespace tessel::text
