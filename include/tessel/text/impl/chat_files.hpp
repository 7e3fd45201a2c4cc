// Finds a model's chat template, and the special tokens that it may name, as transformers does.
#pragma once

#include <tessel/io/gguf.hpp>
#include <tessel/io/json.hpp>

#include <map>
#include <optional>

namespace tessel::detail {

inline constexpr std::size_t max_template_bytes = std::size_t{1} << 18;

inline void check_template_size(const std::string& name, std::uint64_t bytes) {
    if (bytes > max_template_bytes) {
        fail<io_error>(name, "the chat template has ", bytes, " bytes, and the limit is ",
                       max_template_bytes);
    }
}

struct template_source {
    std::string name; ///< for messages
    std::string text;
};

struct chat_files {
    std::optional<template_source> usual = {};
    std::optional<template_source> for_tools = {};
    std::map<std::string, std::string> tokens = {};
};

inline chat_files chat_files_in(const gguf_file& file) {
    chat_files found;
    const auto read = [&](const std::string& key, std::optional<template_source>& source) {
        if (const gguf_value* const text = file.find(key))
            source = {concat(file.path(), ": ", key), text->string()};
    };
    read("tokenizer.chat_template", found.usual);
    read("tokenizer.chat_template.tool_use", found.for_tools);
    for (const auto& [variable, key] :
         {std::pair{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
        const gguf_value* const id = file.find(concat("tokenizer.ggml.", key, "_token_id"));
        if (id == nullptr) continue;
        const std::vector<std::string>& spellings = file.at("tokenizer.ggml.tokens").strings();
        // Converters write -1, as any integer type, for a token that the model lacks.
        const auto index = static_cast<std::uint64_t>(id->integer());
        if (index < spellings.size())
            found.tokens[concat(variable, "_token")] = spellings[static_cast<std::size_t>(index)];
    }
    return found;
}

inline void read_token_spellings(const json& config, chat_files& found) {
    for (const char* const name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                                   "cls_token", "mask_token"}) {
        const json token = config[name].is_object() ? config[name]["content"] : config[name];
        if (!token.is_null()) found.tokens[name] = token.string();
    }
}

inline void read_templates(const json& templates, chat_files& found) {
    const auto source = [](const json& text) {
        return template_source{concat(text.source(), ": ", text.path()), text.string()};
    };
    if (templates.is_list()) {
        for (const json& entry : templates.list()) {
            if (entry["name"].string() == "default") found.usual = source(entry["template"]);
            if (entry["name"].string() == "tool_use") found.for_tools = source(entry["template"]);
        }
    } else if (!templates.is_null()) {
        found.usual = source(templates);
    }
}

inline chat_files chat_files_in(const std::filesystem::path& folder) {
    const auto has = [&](const char* name) {
        std::error_code ignored;
        return std::filesystem::exists(folder / name, ignored);
    };
    const auto read_json = [&](const char* name) {
        return has(name) ? json::read(folder / name) : json();
    };
    chat_files found;
    const json config = read_json("tokenizer_config.json");
    read_token_spellings(config, found);
    // Only older folders, whose config does not list the added tokens, go by this file.
    if (config["added_tokens_decoder"].is_null())
        read_token_spellings(read_json("special_tokens_map.json"), found);

    const auto read = [&](const char* name, std::optional<template_source>& source) {
        if (!has(name)) return;
        const input_file file(folder / name);
        check_template_size(file.name(), file.size());
        source = {file.name(), file.read(0, static_cast<std::size_t>(file.size()))};
    };
    read("chat_template.jinja", found.usual);
    read("additional_chat_templates/tool_use.jinja", found.for_tools);
    if (!found.usual) read_templates(config["chat_template"], found);
    return found;
}

} // namespace tessel::detail
