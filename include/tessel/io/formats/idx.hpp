// IDX, the format of MNIST: a type, a shape and the elements, all big-endian.
#pragma once

#include <tessel/io/formats/catalog.hpp>

#include <optional>

namespace tessel::detail {

/// The element type, if `head` starts an IDX file.
inline std::optional<dtype> idx_type(std::string_view head) {
    if (head.size() < 4 || head[0] != 0 || head[1] != 0) return {};
    switch (head[2]) {
    case 0x08: return dtype::u8;
    case 0x09: return dtype::i8;
    case 0x0b: return dtype::i16;
    case 0x0c: return dtype::i32;
    case 0x0d: return dtype::f32;
    case 0x0e: return dtype::f64;
    default: return {};
    }
}

TESSEL_RARE inline void read_idx_header(part_reader& in, stored_array& stored) {
    const std::string magic = in.read(4);
    const std::optional<dtype> type = idx_type(magic);
    if (!type) in.refuse("this is not an IDX file");
    const auto rank = number_at<std::uint8_t>(magic, 3);
    check_limit(in.source(), rank, "axes", file_limits::axes);
    stored.type = *type;
    stored.big_endian = true;
    for (int axis = 0; axis < rank; ++axis)
        stored.shape.push_back(__builtin_bswap32(number_at<std::uint32_t>(in.read(4), 0)));
    if (!is_possible(stored)) in.refuse("its header claims an impossible ", array_info(stored));
    stored.header_bytes = in.position();
}

} // namespace tessel::detail
