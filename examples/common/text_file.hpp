// Reading a text file, with failures that name it.
#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>

namespace example {

/// A byte order mark is left out.
inline std::string read_text_file(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file || std::filesystem::is_directory(path))
        throw std::runtime_error(path.string() + " cannot be read");
    std::string text{std::istreambuf_iterator<char>(file), {}};
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
        throw std::runtime_error(path.string() + " is in UTF-16; save it as UTF-8");
    if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    return text;
}

} // namespace example
