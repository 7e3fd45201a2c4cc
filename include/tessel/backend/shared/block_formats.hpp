// The block formats of GGUF files: what each stores, and how a file's bytes are decoded.
//
// In all of them a weight is scale * (code - zero) + offset. A code has 4, 5, 6 or 8 bits, and 32
// consecutive inputs of one output, a block, share the scale and the offset. The K formats have two
// levels: a block's factors are small integers, which multiply the 16-bit floats of its superblock
// of 256 inputs. Q6_K has a scale for each half of a block.
#pragma once

#include <tessel/core/half.hpp>

#include <cstdint>

namespace tessel::detail {

/// The values are the numbers that GGUF gives these types.
enum class block_format : int {
    q4_0 = 2,
    q4_1 = 3,
    q5_0 = 6,
    q5_1 = 7,
    q8_0 = 8,
    q4_k = 12,
    q5_k = 13,
    q6_k = 14
};

inline constexpr int superblock_blocks = 8;

struct block_scheme {
    int bits = 0; // 0 for a number that is no format
    bool has_offset = false;
    bool has_superblocks = false;
    int unit_bytes = 0; // in a file, of a superblock if there are any, and else of a block

    TESSEL_INLINE constexpr int zero_code() const { return has_offset ? 0 : 1 << (bits - 1); }
    TESSEL_INLINE constexpr int unit_blocks() const {
        return has_superblocks ? superblock_blocks : 1;
    }
    TESSEL_INLINE constexpr int unit_weights() const { return 32 * unit_blocks(); }
};

TESSEL_INLINE constexpr block_scheme scheme_of(block_format format) {
    switch (format) {
    case block_format::q4_0: return {4, false, false, 18};
    case block_format::q4_1: return {4, true, false, 20};
    case block_format::q5_0: return {5, false, false, 22};
    case block_format::q5_1: return {5, true, false, 24};
    case block_format::q8_0: return {8, false, false, 34};
    case block_format::q4_k: return {4, true, true, 144};
    case block_format::q5_k: return {5, true, true, 176};
    case block_format::q6_k: return {6, false, true, 210};
    default: return {};
    }
}

/// One block of one output, in the same terms for every format.
struct plain_block {
    std::uint32_t steps[8]; // four unsigned codes in each, the first in the lowest byte
    std::uint16_t scale;    // the bits of a half; with superblocks, the superblock's
    std::uint16_t offset;
    // With superblocks: the multipliers of the scale and of the offset or, for Q6_K, those of the
    // scale in each half of the block.
    std::int8_t multipliers[2];

    TESSEL_INLINE float value(const block_scheme& scheme, int input) const {
        const int code = static_cast<int>(steps[input / 4] >> input % 4 * 8 & 0xffU);
        float step = half::from_bits(scale);
        float shift = half::from_bits(offset);
        if (scheme.has_superblocks) {
            step *= multipliers[scheme.has_offset ? 0 : input / 16];
            shift *= multipliers[1];
        }
        // The product is exact, so the result is the same with and without a fused multiply-add.
        const float product = step * static_cast<float>(code - scheme.zero_code());
        return scheme.has_offset ? product + shift : product;
    }
};

/// Decodes the blocks of one row of a file's matrix.
class stored_row {
public:
    TESSEL_INLINE stored_row(const std::uint8_t* bytes, const block_scheme& scheme)
        : bytes_(bytes), scheme_(scheme) {}

    TESSEL_INLINE plain_block block(index_t index) const {
        if (!scheme_.has_superblocks) return single(bytes_ + index * scheme_.unit_bytes);
        const std::uint8_t* const unit = bytes_ + index / superblock_blocks * scheme_.unit_bytes;
        const int place = static_cast<int>(index % superblock_blocks);
        return scheme_.has_offset ? of_q4_or_q5_k(unit, place) : of_q6_k(unit, place);
    }

private:
    template <class T>
    TESSEL_INLINE static T at(const std::uint8_t* from) {
        T number;
        __builtin_memcpy(&number, from, sizeof number);
        return number;
    }

    /// Bits [shift, shift + count) of each of the four bytes of a step.
    TESSEL_INLINE static std::uint32_t fields(const std::uint8_t* bytes, int step, int shift,
                                              int count) {
        return at<std::uint32_t>(bytes + 4 * step) >> shift & ((1U << count) - 1) * 0x01010101U;
    }

    /// The scale, any offset, any fifth bits, and the codes. A byte holds inputs j and j + 16.
    TESSEL_INLINE plain_block single(const std::uint8_t* unit) const {
        plain_block b = {};
        b.scale = at<std::uint16_t>(unit);
        if (scheme_.has_offset) b.offset = at<std::uint16_t>(unit + 2);
        if (scheme_.bits == 8) {
            for (int s = 0; s < 8; ++s) b.steps[s] = fields(unit + 2, s, 0, 8) ^ 0x80808080U;
            return b;
        }
        const std::uint8_t* const nibbles = unit + scheme_.unit_bytes - 16;
        const std::uint32_t fifths = scheme_.bits == 5 ? at<std::uint32_t>(nibbles - 4) : 0;
        for (int s = 0; s < 8; ++s) {
            // The product moves each of four bits to the bottom of a byte of its own.
            const std::uint32_t high = (fifths >> 4 * s & 0xfU) * 0x00204081U & 0x01010101U;
            b.steps[s] = fields(nibbles, s % 4, s / 4 * 4, 4) | high << 4;
        }
        return b;
    }

    /// The scale, the negated offset, 16 multipliers of 6 bits, any fifth bits, and the codes. A
    /// byte of codes serves the same input of two neighbouring blocks.
    TESSEL_INLINE plain_block of_q4_or_q5_k(const std::uint8_t* unit, int place) const {
        plain_block b = {};
        b.scale = at<std::uint16_t>(unit);
        b.offset = static_cast<std::uint16_t>(at<std::uint16_t>(unit + 2) ^ 0x8000U);
        for (int i = 0; i < 2; ++i) {
            const int own = unit[4 + 4 * i + place % 4];
            const int shared = unit[12 + place % 4] >> 4 * i & 0xf;
            b.multipliers[i] =
                static_cast<std::int8_t>(place < 4 ? own & 0x3f : shared | own >> 6 << 4);
        }
        const std::uint8_t* const nibbles = unit + scheme_.unit_bytes - 128 + place / 2 * 32;
        for (int s = 0; s < 8; ++s) {
            const std::uint32_t high = scheme_.bits == 5 ? fields(unit + 16, s, place, 1) : 0;
            b.steps[s] = fields(nibbles, s, place % 2 * 4, 4) | high << 4;
        }
        return b;
    }

    /// The low nibbles, the high pairs of bits, 16 multipliers, and the scale. Each half of the
    /// superblock has its own run of the first two.
    TESSEL_INLINE static plain_block of_q6_k(const std::uint8_t* unit, int place) {
        plain_block b = {};
        b.scale = at<std::uint16_t>(unit + 208);
        for (int i = 0; i < 2; ++i) b.multipliers[i] = at<std::int8_t>(unit + 192 + 2 * place + i);
        const std::uint8_t* const nibbles = unit + place / 4 * 64 + place % 2 * 32;
        const std::uint8_t* const pairs = unit + 128 + place / 4 * 32;
        for (int s = 0; s < 8; ++s) {
            b.steps[s] =
                fields(nibbles, s, place % 4 / 2 * 4, 4) | fields(pairs, s, place % 4 * 2, 2) << 4;
        }
        return b;
    }

    const std::uint8_t* bytes_;
    block_scheme scheme_;
};

} // namespace tessel::detail
