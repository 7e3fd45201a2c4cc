// Files put together byte by byte, without the library's writers.
#pragma once

#include "support/files.hpp"

#include <tessel/io/array_file.hpp>
#include <tessel/io/zlib.hpp>

#include <string>
#include <utility>
#include <vector>

inline std::string little_endian(std::uint64_t number, int bytes) {
    std::string text;
    for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> 8 * i);
    return text;
}

inline unsigned long checksum_of(const void* data, std::size_t bytes) {
    return crc32_z(0, static_cast<const Bytef*>(data), bytes);
}

inline std::string sample_file(const std::string& name) {
    return read_text(data_path("files/" + name));
}

inline std::string safetensors_with(const std::string& header, std::size_t data_bytes) {
    return little_endian(header.size(), 8) + header + std::string(data_bytes, '\0');
}

inline std::string npy_with(const std::string& dictionary, const std::string& data) {
    return "\x93NUMPY" + little_endian(2, 2) + little_endian(dictionary.size(), 4) + dictionary +
           data;
}

inline std::string npy_of(const std::string& descr, const std::string& shape,
                          const std::string& data, bool fortran = false) {
    return npy_with("{'descr': '" + descr + "', 'fortran_order': " + (fortran ? "True" : "False") +
                        ", 'shape': " + shape + ", }\n",
                    data);
}

/// A zip archive as tools from before zip64 write it, with `method` claimed for stored data.
inline std::string zip_of(const std::vector<std::pair<std::string, std::string>>& members,
                          int flags = 0, int method = 0) {
    const auto le = little_endian;
    std::string archive;
    std::string directory;
    for (const auto& [name, data] : members) {
        const std::string fields = le(20, 2) + le(flags, 2) + le(method, 2) + le(0, 4) +
                                   le(checksum_of(data.data(), data.size()), 4) +
                                   le(data.size(), 4) + le(data.size(), 4) + le(name.size(), 4);
        directory.append("PK\1\2" + le(20, 2)).append(fields).append(10, '\0');
        directory.append(le(archive.size(), 4)).append(name);
        archive.append("PK\3\4").append(fields).append(name).append(data);
    }
    return archive + directory + "PK\5\6" + le(0, 4) + le(members.size(), 2) +
           le(members.size(), 2) + le(directory.size(), 4) + le(archive.size(), 4) + le(0, 2);
}

inline std::string gzipped(const scratch_folder& folder, const std::string& contents) {
    gzFile file = gzopen((folder / "packed").c_str(), "wb");
    gzwrite(file, contents.data(), static_cast<unsigned>(contents.size()));
    gzclose(file);
    return read_text(folder / "packed");
}

inline void read_everything(const std::filesystem::path& path,
                            const ts::compression& codec = ts::zlib()) {
    const ts::array_file file(path, codec);
    for (const std::string& name : file.names()) file.read(name).check_size();
}

/// Checks that a file of these contents is refused, by its name and with its cause.
inline void check_unreadable(const std::string& contents, const char* cause) {
    const scratch_folder folder;
    const std::string path = folder.write("bad", contents);
    check_refused<ts::io_error>([&] { read_everything(path); }, {path.c_str(), cause});
}
