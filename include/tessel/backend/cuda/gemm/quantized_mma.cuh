// Warp-level building blocks for quantised weights. A warp multiplies a 32 x 32 block of weights by
// 8 x 32 values of x on the integer Tensor Cores. The weights are packed in the order of mma's
// fragments, so they go straight from global memory to registers.
//
// A warp is eight quads of four lanes, and a step is four consecutive inputs. Quad q holds row q of
// x and columns q, q + 8, q + 16 and q + 24 of the weights. Lane m of the quad holds steps m and m
// + 4 of those, and receives the sums of those columns with rows 2 m and 2 m + 1.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/quantized.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int quads = 8;
inline constexpr unsigned whole_warp = 0xffffffffU;

/// Eight blocks of 32 values of x, quantised to int8, in the order in which lanes load them.
struct int8_tile {
    uint2 steps[warp_size];
    float scales[quads];
};

/// Loads four values from `first` on, with zeros in place of those at or beyond `count`.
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

/// Quantises a tile. Each quad passes its own `row` and `block`; a row has `count` values.
template <class In>
__device__ void quantize_tile(int8_tile& to, const In* row, index_t block, index_t count) {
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

/// The bfloat16 scales of a lane's four columns.
struct column_scales {
    uint2 bits;

    __device__ float operator[](int i) const {
        const std::uint32_t pair = i < 2 ? bits.x : bits.y;
        return from_bits(i % 2 == 0 ? pair << 16 : pair & 0xffff0000U);
    }
};

/// A lane's part of a block of weights, as stored in memory.
template <int Bits>
struct packed_block {
    uint4 words[Bits / 4];
};

/// The same part as signed bytes. A 4-bit code is put in the high nibble of its byte, which saves
/// extending its sign. That makes it 16 times too large, and `code_unit` corrects the final sum.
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
    /// (word & 0xf0f0f0f0) ^ 0x80808080 in one instruction, where the compiler would emit two.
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

/// A lane's integer accumulators. Converting integers to float would be slower than the mma itself,
/// so they start at the bit pattern of the float 3 * 2^22, whose last place is worth 1. Adding a
/// small integer to those bits adds it to the float's value, and `scaled` subtracts the start
/// again.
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

    /// The sum for one of the lane's columns and rows, times `scale`, which must come from
    /// `rounding_scale` so that the subtraction is exact.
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
