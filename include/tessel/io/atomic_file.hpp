// Writing a file so that its path holds either the old contents or the new, whatever happens.
#pragma once

#include <tessel/io/file.hpp>

#include <cstdio>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include <fcntl.h>
#ifdef _WIN32
#include <io.h>
#include <sys/stat.h>
#else
#include <unistd.h>
#endif

namespace tessel {

/// Writes beside the target, and takes its place in `commit`. Until then nothing is lost.
class atomic_file {
public:
    explicit atomic_file(const std::filesystem::path& path) : name_(detail::path_text(path)) {
        std::error_code problem;
        target_ =
            std::filesystem::weakly_canonical(std::filesystem::absolute(path, problem), problem);
        if (problem) refuse(problem.message());
        const auto found = std::filesystem::status(target_, problem);
        if (exists(found) && !is_regular_file(found)) refuse("it is not a regular file");
        // A name that is near the system's limit leaves no room for an ending.
        const bool is_long = target_.filename().native().size() > 200;
        draft_ = is_long ? target_.parent_path() / "tessel" : target_;
        draft_ += detail::concat(".", std::random_device{}(), ".partial");
        file_ = create(draft_);
        if (file_ == nullptr) refuse(detail::last_system_error());
        if (exists(found)) std::filesystem::permissions(draft_, found.permissions(), problem);
    }

    atomic_file(const atomic_file&) = delete;
    atomic_file& operator=(const atomic_file&) = delete;

    ~atomic_file() {
        if (file_ != nullptr) std::fclose(file_);
        std::error_code ignored;
        std::filesystem::remove(draft_, ignored);
    }

    void write(const void* data, std::size_t bytes) {
        if (file_ == nullptr) refuse("it has been committed");
        for (std::size_t done = 0; done < bytes; done += detail::max_call_bytes) {
            const std::size_t count = (std::min)(bytes - done, detail::max_call_bytes);
            if (std::fwrite(static_cast<const char*>(data) + done, 1, count, file_) != count)
                refuse(detail::last_system_error());
        }
    }

    void write(std::string_view text) { write(text.data(), text.size()); }

    void commit() {
        if (file_ == nullptr) refuse("it has been committed");
        if (std::ferror(file_) != 0) refuse("an earlier write failed");
        if (std::fflush(file_) != 0 || !reaches_disk()) refuse(detail::last_system_error());
        if (std::fclose(std::exchange(file_, nullptr)) != 0) refuse(detail::last_system_error());
        std::error_code problem;
        std::filesystem::rename(draft_, target_, problem);
        if (problem) refuse(problem.message());
#ifndef _WIN32
        // The new name lasts through a power cut only once the folder is on disk too.
        if (const int folder = open(target_.parent_path().c_str(), O_RDONLY); folder >= 0) {
            fsync(folder);
            close(folder);
        }
#endif
    }

private:
    /// A new binary file, which child processes do not inherit.
    static std::FILE* create(const std::filesystem::path& path) {
#ifdef _WIN32
        const int flags = _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT;
        const int handle = _wopen(path.c_str(), flags, _S_IREAD | _S_IWRITE);
        return handle < 0 ? nullptr : _fdopen(handle, "wb");
#else
        return std::fopen(path.c_str(), "wbxe");
#endif
    }

    bool reaches_disk() const {
#ifdef _WIN32
        return _commit(_fileno(file_)) == 0;
#else
        return fsync(fileno(file_)) == 0;
#endif
    }

    [[noreturn]] void refuse(const std::string& why) const {
        detail::fail<io_error>(name_, "cannot be written: ", why);
    }

    std::string name_;
    std::filesystem::path target_;
    std::filesystem::path draft_;
    std::FILE* file_ = nullptr;
};

} // namespace tessel
