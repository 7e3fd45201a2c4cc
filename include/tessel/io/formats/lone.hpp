// Files of one array: .npy and IDX, plain or gzipped.
#pragma once

#include <tessel/io/formats/identify.hpp>

namespace tessel::detail {

/// The format of what a gzip file holds.
inline file_format identify_unpacked(const file_part& whole, const compression& codec) {
    part_reader in(whole, codec, whole.file->name());
    std::string head(npy_magic.size(), '\0');
    head.resize(in.read_some(std::as_writable_bytes(std::span(head))));
    if (head == npy_magic) return file_format::npy;
    if (idx_type(head)) return file_format::idx;
    in.refuse("this is gzipped, and neither .npy nor IDX; unpack it first");
}

TESSEL_RARE inline catalog read_lone(const shared_file& file, file_format format,
                                     const compression& codec) {
    const bool gzipped = format == file_format::gzip;
    stored_array stored;
    stored.part = {file, 0, file->size(), gzipped ? packing::gzip : packing::none};
    if (gzipped) format = identify_unpacked(stored.part, codec);
    part_reader in(stored.part, codec, file->name());
    (format == file_format::npy ? read_npy_header : read_idx_header)(in, stored);
    if (!stored.problem.empty()) in.refuse(stored.problem);
    if (gzipped) {
        check_unpacked_limit(file->name(), stored.size_in_bytes(), codec);
        check_unpacks(file->name(), file->size(), stored.size_in_bytes());
    } else {
        check_fills(in, stored, file->size());
    }
    catalog found;
    add_array(found, *file, "", std::move(stored));
    return found;
}

} // namespace tessel::detail
