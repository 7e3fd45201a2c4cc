// What the kernels for quantised weights are made of: a warp multiplies a block of 32 x 32 weights
// by 8 x 32 values of x on the integer Tensor Cores, straight from global memory into registers.
//
// A warp is eight quads of four lanes. Quad q holds row q of x and columns q, q + 8, q + 16 and
// q + 24 of the weights; its member m holds their steps m and m + 4, and gets the sums of those
// columns with rows 2 m and 2 m + 1.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/quantized.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int quads = 8;
inline constexpr unsigned whole_warp = 0xffffffffU;

/// Eight blocks of x, rounded to 8 bits.
struct rounded_tile {
    uint2 steps[warp_size];
    float scales[quads];
};

/// Up to four values, and then zeros.
template <class In>
__device__ void load_step(float* to, const In* from, index_t first, index_t count) {
    struct alignas(4 * sizeof(In)) step {
        In values[4];
    };
    if (first + 4 <= count && reinterpret_cast<std::uintptr_t>(from) % sizeof(step) == 0) {
        const step whole = *reinterpret_cast<const step*>(from + first);
        for (int i = 0; i < 4; ++i) to[i] = whole.values[i];
    } else {
        for (int i = 0; i < 4; ++i) to[i] = first + i < count ? float{from[first + i]} : 0;
    }
}

/// Each quad of a warp rounds the block `block` of a row of `count` values.
template <class In>
__device__ void round_tile(rounded_tile& to, const In* row, index_t block, index_t count) {
    const unsigned lane = threadIdx.x % warp_size;
    float values[8];
    load_step(values, row, block * block_depth + lane % 4 * 4, count);
    load_step(values + 4, row, block * block_depth + lane % 4 * 4 + 16, count);
    std::uint32_t largest = 0;
    for (const float value : values) largest = ::max(largest, to_bits(value) & 0x7fffffffU);
    largest = ::max(largest, __shfl_xor_sync(whole_warp, largest, 1));
    largest = ::max(largest, __shfl_xor_sync(whole_warp, largest, 2));
    const float scale = rounding_scale(largest);
    const float inverse = 1 / scale;
    std::uint32_t steps[2] = {};
    for (int i = 0; i < 8; ++i)
        steps[i / 4] |= (nearest_integer(values[i] * inverse) & 0xffU) << i % 4 * 8;
    to.steps[lane] = {steps[0], steps[1]};
    if (lane % 4 == 0) to.scales[lane / 4] = scale;
}

/// A lane's four scales.
struct column_scales {
    uint2 bits;

    __device__ float operator[](int i) const {
        const std::uint32_t pair = i < 2 ? bits.x : bits.y;
        return from_bits(i % 2 == 0 ? pair << 16 : pair & 0xffff0000U);
    }
};

/// A lane's share of a block, as it lies in memory.
template <int Bits>
struct packed_block {
    uint4 words[Bits / 4];
};

/// The same as signed bytes. Codes of 4 bits go in the high nibble, where the sign is free.
template <int Bits>
struct unpacked_block {
    static constexpr float code_unit = Bits == 4 ? 1.0F / 16 : 1;

    std::uint32_t steps[4][2];

    __device__ explicit unpacked_block(const packed_block<Bits>& packed) {
        for (int side = 0; side < 2; ++side) {
            const uint4 four = packed.words[Bits == 4 ? 0 : side];
            const std::uint32_t words[4] = {four.x, four.y, four.z, four.w};
            for (int i = 0; i < 4; ++i) {
                steps[i][side] = Bits == 4 ? signed_nibbles(side == 0 ? words[i] << 4 : words[i])
                                           : words[i] ^ 0x80808080U;
            }
        }
    }

private:
    /// (word & 0xf0f0f0f0) ^ 0x80808080, of which the compiler would make two instructions.
    __device__ static std::uint32_t signed_nibbles(std::uint32_t word) {
        asm("lop3.b32 %0, %0, 0xf0f0f0f0, 0x80808080, 0x6a;" : "+r"(word));
        return word;
    }
};

template <int Bits>
class panel_reader {
public:
    __device__ panel_reader(const std::byte* weights, const quantized_layout& layout, index_t panel)
        : layout_{layout.inputs, layout.outputs, Bits, layout.group_shift},
          start_(weights + panel * layout_.panel_bytes()) {}

    __device__ packed_block<Bits> codes(int block) const {
        const auto* const from =
            reinterpret_cast<const uint4*>(start_ + layout_.block_offset(block));
        packed_block<Bits> packed;
        for (int i = 0; i < Bits / 4; ++i)
            packed.words[i] = __ldg(from + i * warp_size + threadIdx.x % warp_size);
        return packed;
    }

    __device__ column_scales scales(int block) const {
        const std::byte* const from = start_ + layout_.scales_offset(block >> layout_.group_shift);
        return {__ldg(reinterpret_cast<const uint2*>(from) + threadIdx.x % warp_size / 4)};
    }

private:
    quantized_layout layout_;
    const std::byte* start_;
};

/// A lane's exact sums. They start as the bits of a float whose last place is worth 1, and so need
/// no conversion, which would be slower than the product itself.
class integer_sums {
public:
    template <int Bits>
    __device__ void add(const unpacked_block<Bits>& w, uint2 x) {
#if __CUDA_ARCH__ >= 800
        for (int i = 0; i < 4; i += 2) {
            asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+r"(sums_[i][0]), "+r"(sums_[i][1]), "+r"(sums_[i + 1][0]),
                           "+r"(sums_[i + 1][1])
                         : "r"(w.steps[i][0]), "r"(w.steps[i + 1][0]), "r"(w.steps[i][1]),
                           "r"(w.steps[i + 1][1]), "r"(x.x), "r"(x.y));
        }
#else
        for (int i = 0; i < 4; ++i) add_steps(sums_[i], w.steps[i][0], x.x);
        for (int i = 0; i < 4; ++i) add_steps(sums_[i], w.steps[i][1], x.y);
#endif
    }

    /// The sum for one of the lane's columns and rows, times a `rounding_scale`.
    __device__ float scaled(int column, int row, float scale) const {
        return fmaf(from_bits(sums_[column][row]), scale, -from_bits(start) * scale);
    }

private:
    static constexpr std::uint32_t start = 0x4b400000U; // 3 * 2^22

    __device__ static void add_steps(std::uint32_t (&sums)[2], std::uint32_t w, std::uint32_t x) {
        asm volatile(
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[0]), "+r"(sums[1])
            : "r"(w), "r"(x));
    }

    std::uint32_t sums_[4][2] = {{start, start}, {start, start}, {start, start}, {start, start}};
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
