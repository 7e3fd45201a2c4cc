// Reading IDX files, the format of MNIST, plain or gzipped. Link `tessel::zlib`.
#pragma once

#include <tessel/io/array.hpp>
#include <tessel/io/file.hpp>

#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <memory>

namespace tessel {
namespace detail {

/// A file's contents, unpacked if they are gzipped.
class gzip_reader {
public:
    explicit gzip_reader(const std::filesystem::path& path)
        : file_(path), handle_(gzopen(path.string().c_str(), "rb"), gzclose) {
        if (!handle_) file_.refuse("cannot be read: ", last_system_error());
    }

    input_file& file() { return file_; }

    /// Gives the number of bytes read, which is less than asked for only at the end.
    std::size_t read_some(void* to, unsigned bytes) {
        const int count = gzread(handle_.get(), to, bytes);
        int problem = Z_OK;
        gzerror(handle_.get(), &problem);
        if (problem == Z_BUF_ERROR) file_.refuse("the file is truncated");
        if (problem == Z_ERRNO) file_.refuse("cannot be read: ", last_system_error());
        if (problem != Z_OK) file_.refuse("the gzip data is damaged");
        return count;
    }

    void read(void* to, unsigned bytes) {
        if (read_some(to, bytes) != bytes) file_.refuse("the file is truncated");
    }

private:
    input_file file_;
    std::unique_ptr<gzFile_s, int (*)(gzFile)> handle_;
};

inline array_info read_idx_header(gzip_reader& in) {
    unsigned char magic[4];
    in.read(magic, 4);
    constexpr std::pair<int, dtype> codes[] = {{0x08, dtype::u8},  {0x09, dtype::i8},
                                               {0x0b, dtype::i16}, {0x0c, dtype::i32},
                                               {0x0d, dtype::f32}, {0x0e, dtype::f64}};
    const auto* code = std::find_if(std::begin(codes), std::end(codes),
                                    [&](const auto& known) { return known.first == magic[2]; });
    if (magic[0] != 0 || magic[1] != 0 || code == std::end(codes)) {
        const char* what =
            known_impostor(in.file().read(0, std::min<std::uint64_t>(in.file().size(), 32)));
        in.file().refuse(what != nullptr ? what : "this is not an IDX file");
    }
    array_info info{code->second, {}};
    for (int axis = 0; axis < magic[3]; ++axis) {
        std::uint32_t extent = 0;
        in.read(&extent, 4);
        info.shape.push_back(__builtin_bswap32(extent));
    }
    if (!is_addressable(info.shape, static_cast<index_t>(size_of(info.type)))) {
        in.file().refuse("its header claims an impossible ", info);
    }
    return info;
}

} // namespace detail

/// Failures are `io_error`s that name the file and the cause.
inline array read_idx(const std::filesystem::path& path) {
    detail::gzip_reader in(path);
    array result{detail::read_idx_header(in), {}, path.string()};
    const std::size_t total = result.size_in_bytes();
    // Deflate packs at most about 1,032 to 1, so a header that claims more is not believed.
    if (total / 1040 > in.file().size()) {
        in.file().refuse("the file is truncated: it cannot hold ", array_info(result));
    }
    result.bytes.resize(total);
    constexpr std::size_t piece = std::size_t{1} << 28;
    for (std::size_t done = 0; done < total; done += piece) {
        in.read(result.bytes.data() + done, static_cast<unsigned>(std::min(piece, total - done)));
    }
    // Reading on to the end also makes zlib verify the checksum.
    if (char extra = 0; in.read_some(&extra, 1) != 0) {
        in.file().refuse("there is more data than its ", array_info(result));
    }
    const std::size_t size = size_of(result.type);
    for (std::byte* element = result.bytes.data();
         size > 1 && element != result.bytes.data() + total; element += size) {
        std::reverse(element, element + size);
    }
    return result;
}

} // namespace tessel
