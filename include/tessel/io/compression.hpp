// How files reach a compression library without depending on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tessel {
namespace detail {

/// One stream's compressor or decompressor.
class filter {
public:
    enum class state { running, ended, damaged };

    virtual ~filter() = default;

    /// Advances both spans past what it takes and gives. `last` says that no more input follows.
    virtual state run(std::span<const std::byte>& in, std::span<std::byte>& out, bool last) = 0;
};

enum class packing { none, deflate, gzip };

} // namespace detail

/// What `zlib()` of `<tessel/io/zlib.hpp>` gives. By default, nothing is packed or unpacked.
struct compression {
    std::unique_ptr<detail::filter> (*unpacker)(detail::packing) = nullptr;
    std::unique_ptr<detail::filter> (*packer)() = nullptr;
    std::uint64_t max_unpacked_bytes = 0;
};

} // namespace tessel
