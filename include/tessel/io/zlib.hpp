// Compressed .npz files, and gzipped .npy and IDX files. Link `tessel::zlib`.
#pragma once

#include <tessel/io/compression.hpp>
#include <tessel/io/file.hpp>

#include <zlib.h>

#include <algorithm>
#include <memory>

namespace tessel {
namespace detail {

class zlib_filter : public filter {
public:
    zlib_filter() = default;
    zlib_filter(const zlib_filter&) = delete;
    zlib_filter& operator=(const zlib_filter&) = delete;

protected:
    static void check_status(int status) {
        if (status == Z_MEM_ERROR) fail<out_of_memory>("zlib", "out of memory");
        if (status == Z_VERSION_ERROR) fail<error>("zlib", "the library does not fit its header");
    }

    state advance(int (*step)(z_streamp, int), int flush, std::span<const std::byte>& in,
                  std::span<std::byte>& out) {
        const auto offered = static_cast<uInt>((std::min)(in.size(), max_call_bytes));
        const auto room = static_cast<uInt>((std::min)(out.size(), max_call_bytes));
        stream_.next_in = const_cast<Bytef*>(reinterpret_cast<const Bytef*>(in.data()));
        stream_.avail_in = offered;
        stream_.next_out = reinterpret_cast<Bytef*>(out.data());
        stream_.avail_out = room;
        const int status = step(&stream_, offered == in.size() ? flush : Z_NO_FLUSH);
        check_status(status);
        in = in.subspan(offered - stream_.avail_in);
        out = out.subspan(room - stream_.avail_out);
        if (status == Z_STREAM_END) return state::ended;
        return status == Z_OK || status == Z_BUF_ERROR ? state::running : state::damaged;
    }

    z_stream stream_{};
};

class zlib_unpacker final : public zlib_filter {
public:
    explicit zlib_unpacker(packing kind) {
        check_status(inflateInit2(&stream_, kind == packing::gzip ? 16 + MAX_WBITS : -MAX_WBITS));
    }
    ~zlib_unpacker() override { inflateEnd(&stream_); }

    state run(std::span<const std::byte>& in, std::span<std::byte>& out, bool) override {
        const state reached = advance(inflate, Z_NO_FLUSH, in, out);
        if (reached == state::ended) inflateReset(&stream_); // a gzip file may hold more streams
        return reached;
    }
};

class zlib_packer final : public zlib_filter {
public:
    zlib_packer() {
        constexpr int memory_level = 8;
        check_status(deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS,
                                  memory_level, Z_DEFAULT_STRATEGY));
    }
    ~zlib_packer() override { deflateEnd(&stream_); }

    state run(std::span<const std::byte>& in, std::span<std::byte>& out, bool last) override {
        return advance(deflate, last ? Z_FINISH : Z_NO_FLUSH, in, out);
    }
};

} // namespace detail

/// Lets `array_file` unpack a file whose compressed arrays come to at most `max_unpacked_bytes`,
/// and makes `save_state` compress an .npz file.
inline compression zlib(std::uint64_t max_unpacked_bytes = std::uint64_t{16} << 30) {
    using made = std::unique_ptr<detail::filter>;
    return {
        [](detail::packing kind) -> made { return std::make_unique<detail::zlib_unpacker>(kind); },
        []() -> made { return std::make_unique<detail::zlib_packer>(); }, max_unpacked_bytes};
}

} // namespace tessel
