// Reading text and JSON files, with failures that name them.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>

namespace example {

inline std::string read_text_file(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file || std::filesystem::is_directory(path))
        throw std::runtime_error(path.string() + " cannot be read");
    return {std::istreambuf_iterator<char>(file), {}};
}

/// Gives `use(document)`, and puts the path in front of any error. A byte-order mark is skipped.
template <class Use>
auto with_json_file(const std::filesystem::path& path, const Use& use) {
    const std::string text = read_text_file(path);
    try {
        if (text.starts_with("version https://git-lfs"))
            throw std::runtime_error(
                "this is a Git LFS pointer; fetch the file with `git lfs pull`");
        return use(nlohmann::json::parse(text));
    } catch (const std::exception& e) {
        throw std::runtime_error(path.string() + ": " + e.what());
    }
}

/// The value of `key`, or null if there is none.
inline const nlohmann::json& field(const nlohmann::json& object, const char* key) {
    static const nlohmann::json null;
    const auto found = object.find(key);
    return found != object.end() ? *found : null;
}

/// The value of `key`, or `fallback` if it is missing or null.
template <class T>
T field_or(const nlohmann::json& object, const char* key, T fallback) {
    const nlohmann::json& value = field(object, key);
    try {
        return value.is_null() ? std::move(fallback) : value.get<T>();
    } catch (const nlohmann::json::type_error&) {
        throw std::runtime_error(std::string(key) + " cannot be of the type " + value.type_name());
    }
}

} // namespace example
