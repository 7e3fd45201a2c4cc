// Reading a file, with failures that name it.
#pragma once

#include <tessel/core/error.hpp>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>

namespace tessel::detail {

static_assert(std::endian::native == std::endian::little,
              "tessel's files need a little-endian host");

// Some systems fail, or stop short, when one call moves 2 GiB.
inline constexpr std::size_t max_call_bytes = std::size_t{1} << 30;

inline std::string last_system_error() { return std::generic_category().message(errno); }

/// A path in UTF-8. On Windows, `string()` may fail on what the code page lacks.
inline std::string path_text(const std::filesystem::path& path) {
    const auto text = path.u8string();
    return {text.begin(), text.end()};
}

inline std::filesystem::path path_from_text(std::string_view utf8) {
    return std::u8string(utf8.begin(), utf8.end());
}

/// An open file, which any thread may read.
class input_file {
public:
    explicit input_file(const std::filesystem::path& path) : name_(path_text(path)) {
        std::error_code problem;
        const auto status = std::filesystem::status(path, problem);
        if (problem) refuse("cannot be read: ", problem.message());
        if (is_directory(status)) refuse("cannot be read: it is a directory");
        if (!is_regular_file(status)) refuse("cannot be read: it is not a regular file");
        // Taken first, so that a file that is replaced just now can only seem to have changed.
        written_ = std::filesystem::last_write_time(path, problem);
        location_ = std::filesystem::absolute(path, problem);
        stream_.open(path, std::ios::binary | std::ios::ate);
        if (!stream_) refuse("cannot be read: ", last_system_error());
        size_ = static_cast<std::uint64_t>(stream_.tellg());
    }

    const std::string& name() const { return name_; }
    const std::filesystem::path& location() const { return location_; }
    std::uint64_t size() const { return size_; }

    /// Whether there is still any file at its path.
    bool has_its_path() const {
        std::error_code problem;
        return exists(location_, problem);
    }

    /// Gives the descriptor back, of which a process may have few. To read again, use `reopened`.
    void close() {
        stream_.close();
        is_open_ = false;
    }

    bool is_open() const { return is_open_; }

    /// Opens the file again. It is refused if it has changed, as its header would no longer hold.
    std::shared_ptr<const input_file> reopened() const {
        auto again = std::make_shared<const input_file>(location_);
        std::error_code problem;
        const auto written = std::filesystem::last_write_time(location_, problem);
        if (again->size_ != size_ || written != written_)
            refuse("the file has changed since its header was read");
        return again;
    }

    void read(std::uint64_t offset, void* to, std::size_t bytes) const {
        check_holds(offset, bytes);
        const std::lock_guard lock(mutex_);
        stream_.clear();
        stream_.seekg(static_cast<std::streamoff>(offset));
        for (std::size_t done = 0; done < bytes && stream_; done += max_call_bytes) {
            stream_.read(static_cast<char*>(to) + done,
                         static_cast<std::streamsize>((std::min)(bytes - done, max_call_bytes)));
        }
        if (stream_.eof()) refuse("the file was truncated while it was open");
        if (!stream_) refuse("cannot be read: ", last_system_error());
    }

    std::string read(std::uint64_t offset, std::size_t bytes) const {
        check_holds(offset, bytes);
        std::string text(bytes, '\0');
        read(offset, text.data(), bytes);
        return text;
    }

    void check_holds(std::uint64_t offset, std::uint64_t bytes) const {
        if (offset > size_ || bytes > size_ - offset)
            refuse("the file is truncated: it ends after ", size_, " bytes");
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<io_error>(name_, parts...);
    }

private:
    std::string name_;
    std::filesystem::path location_; // absolute, as the working directory may change
    std::filesystem::file_time_type written_;
    std::uint64_t size_ = 0;
    bool is_open_ = true;
    mutable std::mutex mutex_;
    mutable std::ifstream stream_;
};

} // namespace tessel::detail
