// safetensors: the length of a JSON header, the header, then the arrays' bytes.
#pragma once

#include <tessel/io/formats/catalog.hpp>
#include <tessel/io/json_reader.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace tessel::detail {

inline constexpr const char* metadata_key = "__metadata__";

inline void read_metadata(json_reader& json, const std::string& source, metadata_map& metadata) {
    if (json.null()) return;
    json.object([&](const std::string& key) {
        metadata[key] = json.string();
        check_limit(source, metadata.size(), "keys of metadata", file_limits::arrays);
    });
}

/// The start of a JSON object whose first member is the metadata.
inline std::string opening_with(const metadata_map& metadata) {
    std::string text = concat("{", json_quoted(metadata_key), ":{");
    for (const auto& [key, value] : metadata)
        text += concat(text.back() == '{' ? "" : ",", json_quoted(key), ":", json_quoted(value));
    return text + '}';
}

inline stored_array read_safetensors_entry(json_reader& json, const shared_file& file,
                                           const std::string& name, std::uint64_t data_start) {
    const auto refuse = [&](const std::string& why) { file->refuse(excerpt(name), " ", why); };
    const auto numbers = [&] {
        std::vector<index_t> list;
        json.list([&] {
            if (list.size() == file_limits::axes)
                refuse(concat("is over the limit of ", file_limits::axes, " axes"));
            list.push_back(json.whole_number());
        });
        return list;
    };
    std::optional<std::string> type;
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
    if (!type || !shape || offsets.size() != 2 || offsets[0] > offsets[1])
        refuse("lacks a dtype, a shape or two rising data_offsets");
    stored_array stored;
    stored.shape = std::move(*shape);
    stored.part = {file, data_start + offsets[0], std::uint64_t(offsets[1] - offsets[0])};
    const auto* known = std::find_if(std::begin(dtypes), std::end(dtypes),
                                     [&](const auto& d) { return *type == d.safetensors_name; });
    if (known == std::end(dtypes)) {
        stored.problem = concat("it has the unsupported dtype ", excerpt(*type));
        return stored;
    }
    stored.type = static_cast<dtype>(known - dtypes);
    if (!is_possible(stored)) refuse(concat("claims an impossible ", array_info(stored)));
    if (stored.size_in_bytes() != stored.part.size) {
        refuse(concat("is ", array_info(stored), ", which is not ", stored.part.size, " bytes"));
    }
    return stored;
}

/// The format requires the arrays to cover the file exactly, with no gap and no overlap.
inline void check_coverage(const input_file& file, const catalog& found, std::uint64_t start) {
    std::multimap<std::uint64_t, std::uint64_t> sizes; // by offset
    for (const auto& [name, stored] : found.arrays) {
        if (stored.part.size > 0) sizes.emplace(stored.part.offset, stored.part.size);
    }
    std::uint64_t end = start;
    for (const auto& [offset, size] : sizes) {
        if (offset != end) file.refuse("its tensors overlap or leave a gap at byte ", end);
        end += size;
    }
    if (end > file.size())
        file.refuse("the file is truncated: ", end - file.size(), " bytes are missing");
    if (end < file.size()) file.refuse(file.size() - end, " bytes follow its last tensor");
}

TESSEL_RARE inline catalog read_safetensors(const shared_file& file) {
    const auto length = number_at<std::uint64_t>(file->read(0, 8), 0);
    check_limit(file->name(), length, "bytes of header", file_limits::header_bytes);
    const std::string header = file->read(8, length);
    json_reader json(header, file->name());
    catalog found;
    json.object([&](const std::string& name) {
        if (name == metadata_key) return read_metadata(json, file->name(), found.metadata);
        add_array(found, *file, name, read_safetensors_entry(json, file, name, 8 + length));
    });
    json.finish();
    check_coverage(*file, found, 8 + length);
    return found;
}

} // namespace tessel::detail
