// Quantises x to int8 for the products with block formats, to the same codes as
// `quantize_rows_kernel` gives.
//
// A block's largest magnitude, its scale and its codes form one long chain of dependent
// instructions. Each link is therefore done for a run of blocks before the next.
#pragma once

#include <tessel/backend/cpu/gemm/block_reader.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD::low_bit {

/// Writes one row into the `rounded_tile<height>` of each of its blocks.
struct round_row_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(std::byte* tile, int height, int row, const float* x,
                                       const block_layout& layout) {
        constexpr int run_blocks = 16;
        const index_t blocks = layout.blocks();
        const block_scheme scheme = layout.scheme;
        for (index_t first = 0; first < blocks; first += run_blocks) {
            const index_t count = std::min<index_t>(run_blocks, blocks - first);
            const float* const values = x + first * block_depth;
            std::int32_t largest[run_blocks] = {};
            for (index_t b = 0; b < count; ++b) largest[b] = largest_bits(values + b * block_depth);
            float scales[run_blocks];
            float inverses[run_blocks];
            for (int b = 0; b < run_blocks; ++b) {
                scales[b] = rounding_scale(static_cast<std::uint32_t>(largest[b]));
                inverses[b] = 1 / scales[b];
            }
            for (index_t b = 0; b < count; ++b, tile += height * rounded_row_bytes) {
                const code_sums sums =
                    write_codes(tile + row * block_depth, values + b * block_depth, inverses[b]);
                // The members after the codes, in their order.
                const auto put_member = [&](int member, auto value) {
                    std::memcpy(tile + height * (block_depth + 4 * member) + 4 * row, &value, 4);
                };
                const int in_first_slice =
                    slices_of(scheme.bits) == 2 ? sums.first_half : sums.whole;
                put_member(0, scales[b]);
                put_member(1, scales[b] * static_cast<float>(sums.whole));
                put_member(2, in_first_slice * -scheme.zero_code());
                put_member(3, (sums.whole - in_first_slice) * -scheme.zero_code());
            }
        }
    }

private:
    struct code_sums {
        int whole;
        int first_half;
    };

    TESSEL_HOST_INLINE static std::int32_t largest_bits(const float* block) {
        std::int32_t largest = 0;
        for (int i = 0; i < block_depth; ++i)
            largest = std::max(largest, static_cast<std::int32_t>(to_bits(abs(block[i]))));
        return largest;
    }

    TESSEL_HOST_INLINE static code_sums write_codes(std::byte* to, const float* block,
                                                    float inverse) {
        // Each sum fits in 16 bits, so one integer holds both.
        std::uint32_t codes[block_depth];
        std::uint32_t both = 0;
        for (int i = 0; i < block_depth; ++i) codes[i] = nearest_integer(block[i] * inverse);
        for (int i = 0; i < block_depth / 2; ++i)
            both += (codes[i] << 16) + codes[i] + codes[i + block_depth / 2];
        std::uint8_t bytes[block_depth];
        for (int i = 0; i < block_depth; ++i) bytes[i] = static_cast<std::uint8_t>(codes[i]);
        std::memcpy(to, bytes, block_depth);
        const int whole = static_cast<std::int16_t>(both);
        return {whole, static_cast<std::int16_t>((both - static_cast<std::uint32_t>(whole)) >> 16)};
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::low_bit
