// Reads a stored array's elements in pieces, so that a second copy of it is never held in memory.
#pragma once

#include <tessel/io/formats/catalog.hpp>

#include <algorithm>
#include <functional>
#include <new>
#include <span>
#include <vector>

namespace tessel::detail {

/// The type to read elements as. By default they stay as they are stored.
struct conversion {
    dtype type = dtype::f32;
    void (*run)(void*, const std::byte*, dtype, index_t, const std::string&) = nullptr;
};

template <class T>
inline constexpr conversion conversion_to{dtype_of<T>, convert_elements<T>};

template <class Word>
void swap_words(std::span<std::byte> bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
        Word word;
        std::memcpy(&word, &bytes[at], sizeof word);
        word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
        std::memcpy(&bytes[at], &word, sizeof word);
    }
}

/// Reads elements in their stored order, fixing their byte order and converting their type.
class element_reader {
public:
    element_reader(const stored_array& stored, const compression& codec, const std::string& name,
                   conversion to)
        : stored_(stored), in_(stored.part, codec, source_of(stored.part.file->name(), name)),
          to_(to) {
        if (to.run == nullptr || (to.type == stored.type && to.type != dtype::boolean))
            to_ = {stored.type};
        in_.read(stored.header_bytes);
    }

    const stored_array& stored() const { return stored_; }
    const std::string& source() const { return in_.source(); }
    dtype type() const { return to_.type; }

    void read(std::byte* to, index_t count) {
        // A piece is small enough to stay in cache while it is read, checksummed and converted.
        constexpr index_t piece = 1 << 16;
        const std::size_t size = size_of(stored_.type);
        for (index_t done = 0; done < count; done += piece) {
            const index_t run = (std::min)(piece, count - done);
            std::byte* const target = to + done * size_of(to_.type);
            if (to_.run != nullptr) unconverted_.resize(run * size);
            const std::span bytes(to_.run != nullptr ? unconverted_.data() : target, run * size);
            in_.read(bytes);
            const std::size_t word = size_of(part_type(stored_.type));
            if (stored_.big_endian && word == 2) swap_words<std::uint16_t>(bytes);
            if (stored_.big_endian && word == 4) swap_words<std::uint32_t>(bytes);
            if (stored_.big_endian && word == 8) swap_words<std::uint64_t>(bytes);
            if (to_.run != nullptr) to_.run(target, bytes.data(), stored_.type, run, source());
        }
    }

    /// Checks that the data ended here, and was intact.
    void finish() { in_.finish(); }

private:
    const stored_array& stored_;
    part_reader in_;
    conversion to_;
    std::vector<std::byte> unconverted_;
};

/// Receives one box (a rectangular part) of the target: its extents and strides, its offset in
/// elements, and its elements in row-major order.
using box_sink = std::function<void(std::span<const axis_layout> box, index_t offset,
                                    const std::byte* elements)>;

/// Reads a whole array into a target with any strides, through a buffer of a few megabytes.
class box_reader {
public:
    box_reader(element_reader& in, std::vector<axis_layout> target, box_sink sink)
        : in_(in), box_(std::move(target)), sink_(std::move(sink)) {
        if (in.stored().column_major) std::reverse(box_.begin(), box_.end());
    }

    void read_all() {
        if (in_.stored().size() > 0) read(0, 0, in_.stored().size());
        in_.finish();
    }

private:
    static constexpr index_t max_elements = 1 << 20;

    /// Reads a box of `count` elements, whose axes before `axis` have extent 1. If it is too large
    /// for the buffer, it is split along `axis`.
    void read(std::size_t axis, index_t offset, index_t count) {
        if (count <= max_elements) {
            buffer_.resize(count * size_of(in_.type()));
            in_.read(buffer_.data(), count);
            return sink_(box_, offset, buffer_.data());
        }
        const auto [extent, stride] = box_[axis];
        const index_t inner = count / extent;
        const index_t step = std::max<index_t>(1, max_elements / inner);
        for (index_t first = 0; first < extent; first += step) {
            box_[axis].extent = (std::min)(step, extent - first);
            read(axis + 1, offset + first * stride, box_[axis].extent * inner);
        }
        box_[axis].extent = extent;
    }

    element_reader& in_;
    std::vector<axis_layout> box_; // in the order of storage
    box_sink sink_;
    std::vector<std::byte> buffer_;
};

/// Copies a box's elements to their strided places. The box's first axis is the innermost loop,
/// because for a column-major file that is the axis along which the target is contiguous.
inline void scatter(std::byte* to, std::span<const axis_layout> box, const std::byte* from,
                    index_t from_step, index_t size) {
    while (box.size() > 1 && box.front().extent == 1) box = box.subspan(1);
    const auto [extent, stride] = box.back();
    if (box.size() == 1)
        return host::copy_strided(to, stride * size, from, from_step, extent, size);
    for (index_t i = 0; i < extent; ++i) {
        scatter(to + i * stride * size, box.first(box.size() - 1), from + i * from_step,
                from_step * extent, size);
    }
}

inline array read_whole(element_reader& in) {
    const stored_array& stored = in.stored();
    array result;
    result.type = in.type();
    result.shape = stored.shape;
    result.source = in.source();
    const auto size = static_cast<index_t>(size_of(result.type));
    try {
        result.bytes.resize(result.size_in_bytes());
    } catch (const std::bad_alloc&) {
        fail<out_of_memory>(in.source(), "out of memory for ", array_info(result));
    }
    std::vector<axis_layout> axes;
    index_t stride = result.size();
    for (const index_t extent : result.shape) {
        if (extent > 1) axes.push_back({extent, stride /= extent});
    }
    if (stored.column_major && axes.size() > 1) {
        std::byte* const target = result.bytes.data();
        box_reader(in, axes, [&](auto box, index_t offset, const std::byte* elements) {
            scatter(target + offset * size, box, elements, size, size);
        }).read_all();
    } else {
        in.read(result.bytes.data(), result.size());
        in.finish();
    }
    return result;
}

} // namespace tessel::detail
