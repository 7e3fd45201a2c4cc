// Scratch files.
#pragma once

#include "support/reference.hpp"

#include <filesystem>
#include <fstream>
#include <random>
#include <string>

/// A folder that lasts as long as a test.
class scratch_folder {
public:
    scratch_folder() { std::filesystem::create_directories(path_); }
    ~scratch_folder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    const std::filesystem::path& path() const { return path_; }
    std::string operator/(const std::string& name) const { return (path_ / name).string(); }

    std::string write(const std::string& name, const std::string& contents) const {
        std::ofstream(path_ / name, std::ios::binary) << contents;
        return *this / name;
    }

private:
    std::filesystem::path path_ = std::filesystem::temp_directory_path() /
                                  ("tessel-test-" + std::to_string(std::random_device{}()));
};
