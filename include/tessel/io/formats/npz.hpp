// NumPy's .npz: a zip archive of .npy files. Our metadata, if any, is the archive's comment.
#pragma once

#include <tessel/io/formats/identify.hpp>
#include <tessel/io/formats/safetensors.hpp>
#include <tessel/io/formats/zip.hpp>

namespace tessel::detail {

inline constexpr std::string_view npy_ending = ".npy";

inline stored_array read_npz_member(const shared_file& file, const zip::member& m,
                                    std::uint64_t offset, const compression& codec,
                                    const std::string& source) {
    if (m.encrypted) fail<io_error>(source, "it is encrypted");
    if (m.method != zip::stored && m.method != zip::deflated) {
        fail<io_error>(source, "it is packed by zip's method ", m.method,
                       "; only stored and deflated members can be read");
    }
    const bool deflated = m.method == zip::deflated;
    if (!deflated && m.bytes != m.packed_bytes) zip::refuse(*file, "a member has two sizes");
    stored_array stored;
    stored.part = {file, offset, m.packed_bytes, deflated ? packing::deflate : packing::none,
                   m.crc};
    part_reader in(stored.part, codec, source);
    if (deflated) check_unpacked_limit(source, m.bytes, codec);
    check_unpacks(source, m.packed_bytes, m.bytes);
    read_npy_header(in, stored);
    if (stored.problem.empty()) check_fills(in, stored, m.bytes);
    return stored;
}

TESSEL_RARE inline catalog read_npz(const shared_file& file, const compression& codec) {
    const zip::directory directory = zip::read_directory(*file);
    catalog found;
    std::uint64_t end = 0;
    std::uint64_t unpacked = 0;
    for (const auto& [offset, m] : directory.members) {
        if (m.name.ends_with("/data.pkl")) file->refuse(pickle_advice);
        // An archive that was zipped by hand may also hold folders, notes and macOS metadata.
        if (!m.name.ends_with(npy_ending) || m.name.starts_with("__MACOSX/")) continue;
        if (!is_utf8(m.name)) file->refuse("a member's name is not UTF-8");
        // Overlapping members are how a zip bomb unpacks to an unbounded size.
        if (offset < end) zip::refuse(*file, "its members overlap");
        const std::uint64_t start = zip::data_offset(*file, m);
        end = start + m.packed_bytes;
        const std::string name = m.name.substr(0, m.name.size() - npy_ending.size());
        add_array(found, *file, name,
                  read_npz_member(file, m, start, codec, source_of(file->name(), name)));
        if (m.method == zip::deflated)
            check_unpacked_limit(file->name(), unpacked += m.bytes, codec);
    }
    if (found.arrays.empty() && !directory.members.empty()) {
        file->refuse("this is a zip archive with no .npy file in it; its first member is ",
                     excerpt(directory.members.begin()->second.name));
    }
    if (directory.comment.starts_with(concat("{", json_quoted(metadata_key)))) {
        json_reader json(directory.comment, file->name());
        json.object([&](const std::string&) { read_metadata(json, file->name(), found.metadata); });
    }
    return found;
}

} // namespace tessel::detail
