// The layout in memory of weights in a block format, and the description of a GEMM with them.
//
// A file keeps each output's blocks together. Kernels want the same block of neighbouring outputs
// together, so the matrix is cut into panels of 32 outputs, or columns. Only the order of the bits
// changes, except that the 6-bit multipliers of Q4_K and Q5_K get a byte each. Both back ends use
// this layout. A panel is a run of units, and a unit is:
//
//   32 halves            the scales
//   32 halves            the offsets, if the format has them
//   1 block, or 8        each of which is:
//     16 words             with superblocks, the two multipliers of columns c and c + 16
//     `bits` planes        each with a word for every column
//
// With 8 bits, plane s holds step s, which is four consecutive codes. With fewer, it holds the low
// nibbles of steps s and s + 4 in each byte. Plane 4 then has the fifth bit of step s in bit s of
// each byte, or planes 4 and 5 have the high two bits of four steps each. Padding decodes to 0.
#pragma once

#include <tessel/backend/shared/block_formats.hpp>
#include <tessel/backend/shared/quantized.hpp>

namespace tessel::detail {

/// The bytes of a half, or of a pair of multipliers, for each column.
inline constexpr int factor_bytes = 2 * panel_columns;
inline constexpr int plane_bytes = 4 * panel_columns;

struct block_layout {
    index_t inputs = 0; // a whole number of units
    index_t outputs = 0;
    block_scheme scheme;
    /// On the CPU, `quantized` weights in groups of 32 are Q4_0 or Q8_0 in this layout, but for
    /// their scales. With this set, those are bfloat16 in `panel_order`. Only the CPU's products
    /// read it.
    bool has_bfloat16_scales = false;

    TESSEL_INLINE index_t blocks() const { return inputs / block_depth; }
    TESSEL_INLINE index_t panels() const { return ceil_div(outputs, panel_columns); }
    TESSEL_INLINE int header_bytes() const { return factor_bytes * (scheme.has_offset ? 2 : 1); }
    TESSEL_INLINE int block_bytes() const {
        return (scheme.has_superblocks ? factor_bytes : 0) + scheme.bits * plane_bytes;
    }
    TESSEL_INLINE index_t unit_of(index_t block) const {
        return scheme.has_superblocks ? block >> 3 : block;
    }

    /// Bytes from the start of a panel to the scales of a block's unit.
    TESSEL_INLINE index_t header_offset(index_t block) const {
        return unit_of(block) * (header_bytes() + scheme.unit_blocks() * block_bytes());
    }

    /// Bytes from the start of a panel to a block's planes. Any multipliers lie just before them.
    TESSEL_INLINE index_t planes_offset(index_t block) const {
        return (unit_of(block) + 1) * header_bytes() + (block + 1) * block_bytes() -
               scheme.bits * plane_bytes;
    }

    TESSEL_INLINE index_t panel_bytes() const { return header_offset(blocks()); }
    TESSEL_INLINE index_t bytes() const { return panels() * panel_bytes(); }
};

inline constexpr std::uint32_t low_nibble_mask = 0x0f0f0f0fU;

/// For codes of 5 or 6 bits: the plane with a step's high bits, their position in each of its
/// bytes, and where they belong in the step.
TESSEL_INLINE constexpr int high_plane(int bits, int step) { return bits == 5 ? 4 : 4 + step / 4; }
TESSEL_INLINE constexpr int high_shift(int bits, int step) {
    return bits == 5 ? step : step % 4 * 2;
}
TESSEL_INLINE constexpr std::uint32_t high_mask(int bits) {
    return bits == 5 ? 0x10101010U : 0x30303030U;
}

/// One column of a matrix in this layout. `Byte` is `std::byte`, const or not.
template <class Byte>
class block_column {
    template <class T>
    using pointer = std::conditional_t<std::is_const_v<Byte>, const T, T>*;

public:
    TESSEL_INLINE block_column(Byte* matrix, const block_layout& layout, index_t column)
        : panel_(matrix + column / panel_columns * layout.panel_bytes()), layout_(layout),
          column_(static_cast<int>(column % panel_columns)) {}

    TESSEL_INLINE plain_block get(index_t block) const {
        const int bits = layout_.scheme.bits;
        plain_block b = {};
        b.scale = factors(block)[0];
        if (layout_.scheme.has_offset) b.offset = factors(block)[panel_columns];
        for (int i = 0; i < 2 && layout_.scheme.has_superblocks; ++i)
            b.multipliers[i] = multipliers(block)[i];
        const pointer<std::uint32_t> planes = words(block);
        for (int s = 0; s < block_steps; ++s) {
            const std::uint32_t low = planes[(bits == 8 ? s : s % 4) * panel_columns];
            b.steps[s] = bits == 8 ? low : low >> s / 4 * 4 & low_nibble_mask;
            if (bits != 5 && bits != 6) continue;
            const std::uint32_t high = planes[high_plane(bits, s) * panel_columns];
            b.steps[s] |= high >> high_shift(bits, s) << 4 & high_mask(bits);
        }
        return b;
    }

    TESSEL_INLINE void set(index_t block, const plain_block& b) const {
        const int bits = layout_.scheme.bits;
        if (block % layout_.scheme.unit_blocks() == 0) {
            factors(block)[0] = b.scale;
            if (layout_.scheme.has_offset) factors(block)[panel_columns] = b.offset;
        }
        for (int i = 0; i < 2 && layout_.scheme.has_superblocks; ++i)
            multipliers(block)[i] = b.multipliers[i];
        std::uint32_t planes[block_steps] = {};
        for (int s = 0; s < block_steps; ++s) {
            if (bits == 8) {
                planes[s] = b.steps[s];
                continue;
            }
            planes[s % 4] |= (b.steps[s] & low_nibble_mask) << s / 4 * 4;
            if (bits > 4)
                planes[high_plane(bits, s)] |=
                    (b.steps[s] & high_mask(bits)) >> 4 << high_shift(bits, s);
        }
        const pointer<std::uint32_t> to = words(block);
        for (int plane = 0; plane < bits; ++plane) to[plane * panel_columns] = planes[plane];
    }

private:
    TESSEL_INLINE pointer<std::uint16_t> factors(index_t block) const {
        return reinterpret_cast<pointer<std::uint16_t>>(panel_ + layout_.header_offset(block)) +
               column_;
    }

    TESSEL_INLINE pointer<std::int8_t> multipliers(index_t block) const {
        Byte* const all = panel_ + layout_.planes_offset(block) - factor_bytes;
        return reinterpret_cast<pointer<std::int8_t>>(all) + column_ % 16 * 4 + column_ / 16 * 2;
    }

    TESSEL_INLINE pointer<std::uint32_t> words(index_t block) const {
        return reinterpret_cast<pointer<std::uint32_t>>(panel_ + layout_.planes_offset(block)) +
               column_;
    }

    Byte* panel_;
    block_layout layout_;
    int column_;
};

/// y = activation(x w + bias + addend). The bias, and the rows of the others, are contiguous.
struct block_gemm_problem {
    const std::byte* weights;
    block_layout layout;
    index_t rows;
    const float* x;
    index_t x_stride;
    float* y;
    index_t y_stride;
    const float* bias;   // may be null
    const float* addend; // may be null, or y itself
    index_t addend_stride;
};

} // namespace tessel::detail
