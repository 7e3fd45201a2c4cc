// What the CPU's kernels for block formats share: x as they take it, and the decoding of a panel
// into vectors. backend/shared/block_layout.hpp describes the weights.
#pragma once

#include <tessel/backend/cpu/gemm/page_prefetcher.hpp>
#include <tessel/backend/cpu/gemm/quantized_microkernel.hpp>
#include <tessel/backend/shared/block_layout.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::low_bit {

/// Q6_K has a scale for each half of a block. A slice is the part of a block that shares one.
constexpr int slices_of(int bits) { return bits == 6 ? 2 : 1; }

/// One block of `Rows` rows of x, quantised to int8.
template <int Rows>
struct rounded_tile {
    std::int32_t steps[Rows][block_steps]; // four codes in each
    float scales[Rows];
    float totals[Rows]; // the sum of the rounded values, which the weights' offset multiplies
    // The initial value of each slice's integer sum: -zero_code times the sum of the codes. It
    // cancels the zero point of the weights.
    std::int32_t starts[2][Rows];
};

inline constexpr index_t rounded_row_bytes = sizeof(rounded_tile<1>);

/// Some tiles of rows, one above the other, times one panel.
struct panel_task {
    const std::byte* panel;
    block_layout layout;
    const std::byte* x; // each tile's blocks are consecutive
    index_t tiles;
    float* sums; // [rows, panel_columns]
    page_prefetcher ahead;
    // The rest is for the vector kernels. Each tile prefetches for its share of the panel, which
    // starts at `position` and has `step` bytes for each block.
    const std::byte* position;
    index_t step;
    index_t lead;     // how far beyond its share a tile of several rows prefetches into L2, or 0
    index_t distance; // how far beyond each block it prefetches into L1, or 0
};

inline constexpr int half_panel = panel_columns / 2;

/// Walks through the blocks of a panel. It gives two vectors at a time, of the columns from
/// `column` on in each half of the panel.
template <class Isa, int Bits>
class panel_cursor {
public:
    using words = vec<Isa, std::int32_t>;
    using floats = vec<Isa, float>;

    TESSEL_HOST_INLINE panel_cursor(const std::byte* panel, const block_layout& layout)
        : next_(panel), has_offset_(layout.scheme.has_offset),
          has_superblocks_(layout.scheme.has_superblocks),
          has_bfloat16_scales_(layout.has_bfloat16_scales) {}

    // The formats of 6 and 8 bits have one form each, which spares their kernels the branches.
    TESSEL_HOST_INLINE bool has_offset() const { return Bits < 6 && has_offset_; }
    TESSEL_HOST_INLINE bool has_superblocks() const {
        return Bits == 6 || (Bits < 6 && has_superblocks_);
    }

    /// Moves to `block`, which must be the next one.
    TESSEL_HOST_INLINE void enter(index_t block) {
        if (!has_superblocks() || block % superblock_blocks == 0) {
            header_ = next_;
            next_ += has_offset() ? 2 * factor_bytes : factor_bytes;
        }
        planes_ = next_ + (has_superblocks() ? factor_bytes : 0);
        next_ = planes_ + Bits * plane_bytes;
    }

    /// Brings the planes that are `distance` bytes ahead into L1.
    TESSEL_HOST_INLINE void prefetch_ahead(index_t distance) const {
        TESSEL_UNROLL
        for (int byte = -factor_bytes; byte < Bits * plane_bytes; byte += cache_line)
            prefetch<cache::l1>(planes_, distance + byte);
    }

    /// A step's unsigned codes.
    TESSEL_HOST_INLINE void get_codes(words (&codes)[2], int column, int step) const {
        TESSEL_UNROLL
        for (int h = 0; h < 2; ++h) {
            load_plane(codes[h], Bits == 8 ? step : step % 4, column + h * half_panel);
            if constexpr (Bits < 8) codes[h] = codes[h] >> step / 4 * 4 & low_nibbles;
            if constexpr (Bits == 5 || Bits == 6) {
                vec<Isa, std::uint32_t> high;
                load_plane(high, high_plane(Bits, step), column + h * half_panel);
                const int shift = high_shift(Bits, step);
                high = shift < 4 ? high << (4 - shift) : high >> (shift - 4);
                codes[h] |= (words)(high & high_mask(Bits));
            }
        }
    }

    TESSEL_HOST_INLINE void get_scales(floats (&scales)[2], int column, int slice) const {
        if (Bits % 4 == 0 && has_bfloat16_scales_)
            return load_scales<Isa>(scales, header_ + 4 * column);
        get_factors(scales, header_, column, slice);
    }

    TESSEL_HOST_INLINE void get_offsets(floats (&offsets)[2], int column) const {
        get_factors(offsets, header_ + factor_bytes, column, 1);
    }

private:
    template <class Vector>
    TESSEL_HOST_INLINE void load_plane(Vector& to, int plane, int column) const {
        std::memcpy(&to, planes_ + plane * plane_bytes + 4 * column, sizeof to);
    }

    TESSEL_HOST_INLINE void get_factors(floats (&to)[2], const std::byte* halves, int column,
                                        int multiplier) const {
        TESSEL_UNROLL
        for (int h = 0; h < 2; ++h)
            load<Isa>(to[h], reinterpret_cast<const half*>(halves) + column + h * half_panel);
        if (!has_superblocks()) return;
        vec<Isa, std::uint32_t> four;
        std::memcpy(&four, planes_ - factor_bytes + 4 * column, sizeof four);
        TESSEL_UNROLL
        for (int h = 0; h < 2; ++h) {
            const words own = (words)(four << (24 - 16 * h - 8 * multiplier)) >> 24;
            to[h] *= __builtin_convertvector(own, floats);
        }
    }

    const std::byte* next_;
    const std::byte* header_ = nullptr;
    const std::byte* planes_ = nullptr;
    bool has_offset_;
    bool has_superblocks_;
    bool has_bfloat16_scales_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::low_bit
