// The directory of a zip archive, as PKWARE's APPNOTE lays it out, with zip64.
#pragma once

#include <tessel/io/formats/catalog.hpp>

#include <algorithm>
#include <map>
#include <string>

namespace tessel::detail::zip {

using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

inline constexpr std::string_view local_header = "PK\3\4";
inline constexpr std::string_view data_descriptor = "PK\7\10";
inline constexpr std::string_view directory_header = "PK\1\2";
inline constexpr std::string_view end_record = "PK\5\6";
inline constexpr std::string_view end_record64 = "PK\6\6";
inline constexpr std::string_view end_locator64 = "PK\6\7";

inline constexpr u16 stored = 0;
inline constexpr u16 deflated = 8;
inline constexpr u16 zip64_field = 1;
inline constexpr u32 see_zip64 = 0xffffffff;
inline constexpr std::size_t max_comment_bytes = 0xffff;

struct member {
    std::string name;
    bool encrypted;
    u16 method;
    u32 crc;
    u64 packed_bytes;
    u64 bytes;
    u64 offset; // of its local header
};

struct directory {
    std::multimap<u64, member> members; // by offset
    u64 offset = 0;
    std::string comment;
};

[[noreturn]] inline void refuse(const input_file& file, const char* what) {
    file.refuse("the zip archive is damaged: ", what);
}

/// Replaces the sizes and offset that did not fit 32 bits with those of the zip64 extra field.
inline void widen(const input_file& file, member& m, std::string_view extra) {
    while (extra.size() >= 4) {
        std::string_view field = extra.substr(4, number_at<u16>(extra, 2));
        const bool is_zip64 = number_at<u16>(extra, 0) == zip64_field;
        extra.remove_prefix(4 + field.size());
        for (u64* number : {&m.bytes, &m.packed_bytes, &m.offset}) {
            if (!is_zip64 || *number != see_zip64) continue;
            if (field.size() < 8) refuse(file, "a zip64 field is too short");
            *number = number_at<u64>(field, 0);
            field.remove_prefix(8);
        }
    }
}

/// Parses the first directory entry of `rest`, and removes it from `rest`.
inline member take_member(const input_file& file, std::string_view& rest) {
    constexpr std::size_t fixed = 46;
    if (rest.size() < fixed || !rest.starts_with(directory_header))
        refuse(file, "its directory has a bad entry");
    const std::size_t name = number_at<u16>(rest, 28);
    const std::size_t extra = number_at<u16>(rest, 30);
    const std::size_t size = fixed + name + extra + number_at<u16>(rest, 32);
    if (rest.size() < size) refuse(file, "its directory ends within an entry");
    member m{.name = std::string(rest.substr(fixed, name)),
             .encrypted = (number_at<u16>(rest, 8) & 1) != 0,
             .method = number_at<u16>(rest, 10),
             .crc = number_at<u32>(rest, 16),
             .packed_bytes = number_at<u32>(rest, 20),
             .bytes = number_at<u32>(rest, 24),
             .offset = number_at<u32>(rest, 42)};
    widen(file, m, rest.substr(fixed + name, extra));
    rest.remove_prefix(size);
    return m;
}

inline directory read_directory(const input_file& file) {
    constexpr std::size_t end_bytes = 22;
    constexpr std::size_t locator_bytes = 20;
    const u64 reach = std::min<u64>(file.size(), locator_bytes + end_bytes + max_comment_bytes);
    const std::string tail = file.read(file.size() - reach, reach);
    const std::size_t end =
        reach < end_bytes ? std::string::npos : tail.rfind(end_record, reach - end_bytes);
    if (end == std::string::npos)
        file.refuse("the file is truncated: the zip archive ends before its directory");

    directory found{.members = {},
                    .offset = number_at<u32>(tail, end + 16),
                    .comment = tail.substr(end + end_bytes, number_at<u16>(tail, end + 20))};
    u64 count = number_at<u16>(tail, end + 10);
    u64 size = number_at<u32>(tail, end + 12);
    if (end >= locator_bytes && tail.substr(end - locator_bytes, 4) == end_locator64) {
        const std::string wide = file.read(number_at<u64>(tail, end - locator_bytes + 8), 56);
        if (!wide.starts_with(end_record64)) refuse(file, "its zip64 record is missing");
        count = number_at<u64>(wide, 32);
        size = number_at<u64>(wide, 40);
        found.offset = number_at<u64>(wide, 48);
    }
    check_limit(file.name(), count, "arrays", file_limits::arrays);
    check_limit(file.name(), size, "bytes of directory", file_limits::header_bytes);
    const std::string entries = file.read(found.offset, size);
    for (std::string_view rest = entries; !rest.empty();) {
        check_limit(file.name(), found.members.size() + 1, "arrays", file_limits::arrays);
        member m = take_member(file, rest);
        found.members.emplace(u64{m.offset}, std::move(m));
    }
    // Writers without zip64 let the 16-bit count wrap around, so compare only those bits.
    if (u16(count) != u16(found.members.size())) refuse(file, "its directory lacks entries");
    return found;
}

/// Where a member's data starts. The local header's sizes may be missing, so they are not read.
inline u64 data_offset(const input_file& file, const member& m) {
    constexpr std::size_t fixed = 30;
    const std::string header = file.read(m.offset, fixed + m.name.size());
    if (!header.starts_with(local_header) || !header.ends_with(m.name))
        refuse(file, "a member is not where its directory says");
    const u64 offset = m.offset + fixed + number_at<u16>(header, 26) + number_at<u16>(header, 28);
    file.check_holds(offset, m.packed_bytes);
    return offset;
}

} // namespace tessel::detail::zip
