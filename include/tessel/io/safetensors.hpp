// Reading safetensors files: a JSON header, then the arrays' bytes.
#pragma once

#include <tessel/io/array.hpp>
#include <tessel/io/file.hpp>
#include <tessel/io/json_reader.hpp>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace tessel {

using metadata_map = std::map<std::string, std::string>;

/// An open safetensors file. Opening checks the whole header; arrays are read one at a time, from
/// any thread. Failures are `io_error`s that name the file and the cause.
class safetensors_file {
public:
    static constexpr std::uint64_t max_header_bytes = 100'000'000;
    static constexpr std::size_t max_axes = 64;

    explicit safetensors_file(const std::filesystem::path& path)
        : file_(std::make_unique<shared_file>(path)) {
        const std::string header = read_header();
        data_start_ = 8 + header.size();
        detail::json_reader json(header, file_->name());
        json.object([&](const std::string& key) {
            if (key != "__metadata__") return read_entry(json, key);
            if (json.null()) return;
            json.object([&](const std::string& name) { metadata_[name] = json.string(); });
        });
        json.finish();
        check_coverage();
    }

    /// The arrays' names, sorted.
    std::vector<std::string> names() const {
        std::vector<std::string> result;
        result.reserve(entries_.size());
        for (const auto& named : entries_) result.push_back(named.first);
        return result;
    }

    bool contains(const std::string& name) const { return entries_.contains(name); }
    const array_info& info(const std::string& name) const { return find(name); }
    const metadata_map& metadata() const { return metadata_; }
    const std::string& path() const { return file_->name(); }

    array read(const std::string& name) const {
        const entry& found = find(name);
        array result{found, std::vector<std::byte>(found.size_in_bytes()),
                     detail::concat(path(), ": \"", name, "\"")};
        const std::lock_guard lock(file_->mutex);
        file_->read(data_start_ + found.begin, result.bytes.data(), result.bytes.size());
        return result;
    }

private:
    struct entry : array_info {
        std::uint64_t begin = 0;
    };

    struct shared_file : detail::input_file {
        using input_file::input_file;
        std::mutex mutex;
    };

    const entry& find(const std::string& name) const {
        const auto found = entries_.find(name);
        if (found == entries_.end()) file_->refuse("there is no tensor \"", name, "\"");
        return found->second;
    }

    std::string read_header() const {
        const std::string head = file_->read(0, std::min<std::uint64_t>(file_->size(), 32));
        if (head.size() <= 8)
            file_->refuse("the file is truncated: it has ", head.size(), " bytes");
        std::uint64_t length = 0;
        std::memcpy(&length, head.data(), 8);
        const bool opens_object = head[8] == '{' || head[8] == ' ';
        if (!opens_object || length > max_header_bytes) {
            if (const char* what = detail::known_impostor(head)) file_->refuse(what);
            if (!opens_object) file_->refuse("this is not a safetensors file");
            file_->refuse("its header of ", length, " bytes is over the limit of ",
                          max_header_bytes);
        }
        if (length > file_->size() - 8) file_->refuse("the file is truncated within its header");
        return file_->read(8, length);
    }

    void read_entry(detail::json_reader& json, const std::string& name) {
        const auto refuse = [&](const auto&... why) { file_->refuse("\"", name, "\" ", why...); };
        const auto numbers = [&] {
            std::vector<index_t> list;
            json.list([&] {
                if (list.size() == max_axes) refuse("has more than ", max_axes, " axes");
                list.push_back(json.whole_number());
            });
            return list;
        };
        std::string type;
        std::optional<std::vector<index_t>> shape;
        std::vector<index_t> offsets;
        json.object([&](const std::string& field) {
            if (field == "dtype") {
                type = json.string();
            } else if (field == "shape") {
                shape = numbers();
            } else if (field == "data_offsets") {
                offsets = numbers();
            } else {
                json.skip_value();
            }
        });
        if (!shape || offsets.size() != 2) refuse("lacks a shape or its two data_offsets");
        const auto* known = std::find_if(std::begin(detail::dtypes), std::end(detail::dtypes),
                                         [&](const auto& d) { return type == d.safetensors_name; });
        if (known == std::end(detail::dtypes)) refuse("has the unknown dtype \"", type, "\"");
        const entry found{{static_cast<dtype>(known - detail::dtypes), *shape},
                          static_cast<std::uint64_t>(offsets[0])};
        if (!detail::is_addressable(found.shape, static_cast<index_t>(known->size)) ||
            static_cast<index_t>(found.size_in_bytes()) != offsets[1] - offsets[0]) {
            refuse("is ", array_info(found), ", which is not ", offsets[1] - offsets[0], " bytes");
        }
        if (!entries_.emplace(name, found).second) refuse("is listed twice");
    }

    /// The format has the arrays fill the file, with no gap and no overlap.
    void check_coverage() const {
        std::vector<std::pair<std::uint64_t, std::uint64_t>> spans;
        spans.reserve(entries_.size());
        for (const auto& [name, e] : entries_) spans.emplace_back(e.begin, e.size_in_bytes());
        std::sort(spans.begin(), spans.end());
        std::uint64_t end = 0;
        for (const auto& [begin, bytes] : spans) {
            if (begin != end) file_->refuse("its tensors overlap or leave a gap at offset ", end);
            end += bytes;
        }
        const std::uint64_t present = file_->size() - data_start_;
        if (end > present)
            file_->refuse("the file is truncated: ", end - present, " bytes are missing");
        if (end < present) file_->refuse(present - end, " bytes follow its last tensor");
    }

    std::unique_ptr<shared_file> file_;
    std::uint64_t data_start_ = 0;
    std::map<std::string, entry> entries_;
    metadata_map metadata_;
};

} // namespace tessel
