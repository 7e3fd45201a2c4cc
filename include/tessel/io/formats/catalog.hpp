// What each format's parser finds in a file: where its arrays lie, and how.
#pragma once

#include <tessel/io/array.hpp>
#include <tessel/io/formats/bytes.hpp>

#include <map>
#include <string>

namespace tessel {

using metadata_map = std::map<std::string, std::string>;

/// A file beyond one of these is refused, and none is written.
struct file_limits {
    static constexpr std::size_t header_bytes = 100'000'000; ///< also an index or a zip directory
    static constexpr std::size_t npy_header_bytes = 1'000'000;
    static constexpr std::size_t arrays = 1'000'000; ///< and as many keys of metadata
    static constexpr std::size_t axes = 64;
    static constexpr std::size_t shards = 10'000;
};

namespace detail {

struct stored_array : array_info {
    file_part part;
    std::size_t header_bytes = 0; // between the start of the part and the elements
    bool column_major = false;
    bool big_endian = false;
    std::string problem; // why it cannot be read, which need not stop the file's other arrays
};

struct catalog {
    std::map<std::string, stored_array> arrays;
    metadata_map metadata;
};

/// A file's text for a message: quoted, on one line, and not too long.
inline std::string excerpt(std::string_view text) {
    constexpr std::size_t most = 200;
    return json_quoted(text.substr(0, most)) + (text.size() > most ? "..." : "");
}

/// Such as `model.npz: "w"`.
inline std::string source_of(const std::string& file, const std::string& name) {
    return name.empty() ? file : concat(file, ": ", excerpt(name));
}

inline void check_limit(const std::string& source, std::uint64_t count, const char* what,
                        std::uint64_t limit) {
    if (count > limit) fail<io_error>(source, "it is over the limit of ", limit, " ", what);
}

/// Whether the shape can be addressed in any element type, as it may be converted to the widest.
inline bool is_possible(const array_info& info) { return is_addressable(info.shape, 8); }

inline void add_array(catalog& found, const input_file& file, const std::string& name,
                      stored_array stored) {
    check_limit(file.name(), found.arrays.size() + 1, "arrays", file_limits::arrays);
    if (!found.arrays.insert({name, std::move(stored)}).second)
        file.refuse(excerpt(name), " is listed twice");
}

/// Checks the array whose header `in` has just read against the `size` of its unpacked part.
inline void check_fills(const part_reader& in, const stored_array& stored, std::uint64_t size) {
    const std::uint64_t needed = stored.header_bytes + stored.size_in_bytes();
    const array_info& info = stored;
    if (needed > size)
        in.refuse("the file is truncated: ", needed - size, " bytes of its ", info, " are missing");
    if (needed < size) {
        in.refuse("there is more data than its ", info, ": ", size - needed,
                  " bytes follow, as when several arrays are saved to one open file");
    }
}

/// Refuses a claim that `packed` bytes cannot meet, before any memory is spent on it.
inline void check_unpacks(const std::string& source, std::uint64_t packed, std::uint64_t unpacked) {
    constexpr std::uint64_t best_ratio = 1040; // deflate's is about 1,032
    if (unpacked / best_ratio > packed)
        fail<io_error>(source, "the file is truncated: it cannot hold ", unpacked, " bytes");
}

inline void check_unpacked_limit(const std::string& source, std::uint64_t unpacked,
                                 const compression& codec) {
    check_limit(source, unpacked, "unpacked bytes; ts::zlib(limit) sets another",
                codec.max_unpacked_bytes);
}

} // namespace detail
} // namespace tessel
