// Reading a file, with failures that name it.
#pragma once

#include <tessel/core/error.hpp>

#include <bit>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

namespace tessel::detail {

static_assert(std::endian::native == std::endian::little,
              "tessel's files need a little-endian host");

inline std::string last_system_error() { return std::generic_category().message(errno); }

/// What a file that starts with `head` is, if it is something that people mistake for data.
inline const char* known_impostor(std::string_view head) {
    if (head.starts_with("version https://git-lfs")) {
        return "this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`";
    }
    if (head.starts_with("PK\3\4") || head.starts_with("\x80\x02\x8a")) {
        return "this is a zip archive or a pickle, as torch.save writes; export the weights with "
               "safetensors.torch.save_file instead";
    }
    if (head.starts_with("\x93NUMPY")) return "this is a NumPy .npy file";
    if (head.starts_with("GGUF")) return "this is a GGUF file";
    if (head.starts_with("<!") || head.starts_with("<html")) {
        return "this is a web page, perhaps from a failed download";
    }
    return nullptr;
}

class input_file {
public:
    explicit input_file(const std::filesystem::path& path) : name_(path.string()) {
        std::error_code problem;
        size_ = std::filesystem::file_size(path, problem);
        if (problem) refuse("cannot be read: ", problem.message());
        stream_.open(path, std::ios::binary);
        if (!stream_) refuse("cannot be read: ", last_system_error());
    }

    const std::string& name() const { return name_; }
    std::uint64_t size() const { return size_; }

    void read(std::uint64_t offset, void* to, std::size_t bytes) {
        stream_.clear();
        stream_.seekg(static_cast<std::streamoff>(offset));
        if (stream_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes))) return;
        refuse(stream_.eof() ? "the file is truncated" : "cannot be read: " + last_system_error());
    }

    std::string read(std::uint64_t offset, std::size_t bytes) {
        std::string text(bytes, '\0');
        read(offset, text.data(), bytes);
        return text;
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<io_error>(name_, parts...);
    }

private:
    std::string name_;
    std::uint64_t size_ = 0;
    std::ifstream stream_;
};

} // namespace tessel::detail
