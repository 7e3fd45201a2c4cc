// The innermost kernel for quantised weights: a few rows of x times one panel.
#pragma once

#include <tessel/backend/cpu/simd/int8_dot.hpp>
#include <tessel/backend/shared/quantized.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// 32 inputs of one row of x, rounded to 8 bits.
struct alignas(8) rounded_block {
    std::int32_t steps[block_steps];
    float scale;
    std::int32_t start; // of each sum; it takes out what the weights' `zero_code` adds
};

struct quantized_tile {
    const std::byte* panel;
    const rounded_block* x; // `blocks` for each row
    index_t blocks;
    index_t group_blocks;
    /// A tall tile fetches two cache lines from here for each block, on behalf of later tiles.
    const std::byte* wanted;
    float* sums; // [rows, panel_columns]
};

inline constexpr int tallest_quantized_tile = 6;
inline constexpr int tall_tile_fetch = 2 * cache_line;

/// A block's products are summed exactly, in integers, and then scaled and added up in float. A
/// lane belongs to one column throughout, so nothing is ever summed across a vector.
template <int Bits, int Rows>
struct quantized_tile_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const quantized_tile& t) {
        constexpr int parts = half_panel / lanes<Isa, float>;
        vec<Isa, float> sums[parts][Rows][2];
        for (int part = 0; part < parts; ++part) {
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) sums[part][i / 2][i % 2] = vec<Isa, float>{};
        }
        const index_t blocks = t.blocks;
        const std::byte* w = t.panel;
        const std::byte* scales = w;
        for (index_t block = 0; block < blocks; ++block, w += block_bytes) {
            if ((block & (t.group_blocks - 1)) == 0) {
                scales = w;
                w += quantized_layout::scale_bytes;
            }
            fetch_ahead(w, t.wanted, block);
            for (int part = 0; part < parts; ++part) {
                const int byte = part * Isa::vector_bytes;
                add_block<Isa>(sums[part], w + byte, scales + byte, t.x + block, blocks);
            }
        }
        float* const out = t.sums;
        for (int part = 0; part < parts; ++part) {
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) {
                store<Isa>(out + i * half_panel + part * lanes<Isa, float>,
                           sums[part][i / 2][i % 2]);
            }
        }
    }

private:
    static constexpr int half_panel = panel_columns / 2;
    static constexpr int step_bytes = 4 * panel_columns;
    static constexpr int block_bytes = Bits * step_bytes;
    static constexpr int nibbles = 0x0f0f0f0f;

    template <class Isa>
    using words = vec<Isa, std::int32_t>;

    TESSEL_HOST_INLINE static void fetch_ahead(const std::byte* w, const std::byte* wanted,
                                               index_t block) {
        if constexpr (Rows <= 2) { // bound by memory
            constexpr int distance = 2048;
            prefetch<cache::l1>(w, distance - cache_line);
            TESSEL_UNROLL
            for (int byte = 0; byte < block_bytes; byte += cache_line)
                prefetch<cache::l1>(w, distance + byte);
        } else {
            prefetch<cache::l2>(wanted, block * tall_tile_fetch);
            prefetch<cache::l2>(wanted, block * tall_tile_fetch + cache_line);
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void add_block(vec<Isa, float> (&sums)[Rows][2], const std::byte* w,
                                             const std::byte* scales, const rounded_block* x,
                                             index_t x_stride) {
        using floats = vec<Isa, float>;
        words<Isa> exact[Rows][2];
        if constexpr (byte_dot<Isa>::has_quads) {
            sum_in_quads<Isa>(exact, w, x, x_stride);
        } else {
            sum_in_pairs<Isa>(exact, w, x, x_stride);
        }
        vec<Isa, std::uint32_t> both;
        load<Isa>(both, reinterpret_cast<const std::uint32_t*>(scales));
        const floats scale[2] = {(floats)(both << 16), (floats)(both & 0xffff0000U)};
        TESSEL_UNROLL
        for (int i = 0; i < 2 * Rows; ++i) {
            const floats sum = __builtin_convertvector(exact[i / 2][i % 2], floats);
            sums[i / 2][i % 2] += sum * x[i / 2 * x_stride].scale * scale[i % 2];
        }
    }

    /// A step's codes for both halves of the panel: whole bytes, or the low or high nibbles.
    template <class Isa>
    TESSEL_HOST_INLINE static void load_step(words<Isa> (&codes)[2], const std::byte* w, int step,
                                             bool whole, bool high) {
        TESSEL_UNROLL
        for (int h = 0; h < 2; ++h) {
            const std::byte* const from = w + step % Bits * step_bytes + h * step_bytes / 2;
            load<Isa>(codes[h], reinterpret_cast<const std::int32_t*>(from));
            if (!whole) codes[h] = (high ? codes[h] >> 4 : codes[h]) & nibbles;
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void sum_in_quads(words<Isa> (&exact)[Rows][2], const std::byte* w,
                                                const rounded_block* x, index_t x_stride) {
        // Flipping the top bit of a byte takes `zero_code` off.
        constexpr bool flips = Bits == 8 && byte_dot<Isa>::signed_weights;
        constexpr int flip = flips ? ~0x7f7f7f7f : 0;
        TESSEL_UNROLL
        for (int i = 0; i < 2 * Rows; ++i)
            byte_dot<Isa>::repeat(exact[i / 2][i % 2], flips ? 0 : x[i / 2 * x_stride].start);
        TESSEL_UNROLL
        for (int turn = 0; turn < block_steps; ++turn) {
            const int step = turn / 2 + turn % 2 * 4; // nibbles of one word follow each other
            words<Isa> codes[2];
            load_step<Isa>(codes, w, step, Bits == 8, step >= 4);
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                words<Isa> four;
                byte_dot<Isa>::repeat(four, x[r * x_stride].steps[step]);
                byte_dot<Isa>::add_quads(exact[r][0], codes[0] ^ flip, four);
                byte_dot<Isa>::add_quads(exact[r][1], codes[1] ^ flip, four);
            }
        }
    }

    /// 16 bits hold a whole block's sums for codes of 4 bits, so those of 8 go as two such.
    template <class Isa>
    TESSEL_HOST_INLINE static void sum_in_pairs(words<Isa> (&exact)[Rows][2], const std::byte* w,
                                                const rounded_block* x, index_t x_stride) {
        TESSEL_UNROLL
        for (int pass = 0; pass < Bits / 4; ++pass) {
            words<Isa> pairs[Rows][2];
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) pairs[i / 2][i % 2] = words<Isa>{};
            TESSEL_UNROLL
            for (int turn = 0; turn < block_steps; ++turn) {
                const int step = turn / 2 + turn % 2 * 4;
                words<Isa> codes[2];
                load_step<Isa>(codes, w, step, false, Bits == 4 ? step >= 4 : pass == 1);
                TESSEL_UNROLL
                for (int r = 0; r < Rows; ++r) {
                    words<Isa> four;
                    byte_dot<Isa>::repeat(four, x[r * x_stride].steps[step]);
                    byte_dot<Isa>::add_pairs(pairs[r][0], codes[0], four);
                    byte_dot<Isa>::add_pairs(pairs[r][1], codes[1], four);
                }
            }
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) {
                if (pass == 0)
                    byte_dot<Isa>::repeat(exact[i / 2][i % 2], x[i / 2 * x_stride].start);
                byte_dot<Isa>::add_widened(exact[i / 2][i % 2], pairs[i / 2][i % 2], 1 << 4 * pass);
            }
            // Or the compiler would keep what the passes share, in more registers than there are.
            if (Bits == 8 && Rows > 1) asm("" : "+r"(w), "+r"(x));
        }
    }
};

/// The tile kernels of the instruction set in use, for one width of code.
struct quantized_tiles {
    struct sized {
        int rows;
        void (*run)(const quantized_tile&);
    };

    sized by_height[3];

    /// The tallest tile that `rows` fill.
    const sized& fitting(index_t rows) const {
        return by_height[rows >= by_height[2].rows ? 2 : (rows >= 2 ? 1 : 0)];
    }

    template <int Bits, class Caller> // so that they are compiled only where a product is
    static const quantized_tiles& get() {
        static const quantized_tiles table = for_integer_isa([]<class Isa>(Isa) {
            constexpr int tall =
                Isa::registers == 32 ? tallest_quantized_tile : (Isa::vector_bytes > 16 ? 4 : 2);
            return quantized_tiles{{{1, kernel_for<quantized_tile_kernel<Bits, 1>, Isa>()},
                                    {2, kernel_for<quantized_tile_kernel<Bits, 2>, Isa>()},
                                    {tall, kernel_for<quantized_tile_kernel<Bits, tall>, Isa>()}}};
        });
        return table;
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
