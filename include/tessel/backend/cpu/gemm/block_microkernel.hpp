// The vector microkernel for block formats: up to 8 rows of int8 activations times one panel.
//
// As in quantized_microkernel.hpp, a 32-bit lane holds four consecutive codes of one column, and is
// multiplied by four activations that are broadcast, so no horizontal sum is needed. A slice is
// summed exactly in integers, and then scaled and accumulated in float. An offset is the same for
// all 32 weights, so it costs one more multiply-add, with the sum of the block's activations.
#pragma once

#include <tessel/backend/cpu/gemm/block_reader.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD::low_bit {

template <int Bits, int Rows>
struct vector_kernel {
    /// Multiplies one tile, so `task.tiles` must be 1.
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const panel_task& task) {
        panel_task t = task; // a local, so that stores cannot alias it
        const index_t blocks = t.layout.blocks();
        const auto* const x = reinterpret_cast<const tile*>(t.x);
        // The sums stay in registers if enough are free. Otherwise they accumulate in `t.sums`.
        constexpr bool has_registers = lanes<Isa, float> == half_panel && Rows <= 6;
        vec<Isa, float> held[2 * Rows];
        float* const sums = has_registers ? reinterpret_cast<float*>(held) : t.sums;
        TESSEL_UNROLL
        for (int at = 0; at < Rows * panel_columns; at += lanes<Isa, float>)
            store<Isa>(sums + at, vec<Isa, float>{});
        panel_cursor<Isa, Bits> w(t.panel, t.layout);
        for (index_t block = 0; block < blocks; ++block) {
            w.enter(block);
            if (Rows > 1 && t.lead != 0) {
                for (index_t byte = 0; byte < t.step; byte += cache_line)
                    prefetch<cache::l2>(t.position, t.lead + byte);
            }
            t.ahead.reach(t.position += t.step);
            if (Rows == 1 || t.distance != 0) w.prefetch_ahead(t.distance);
            for (int column = 0; column < half_panel; column += lanes<Isa, float>)
                add_block<Isa>(sums + column, w, column, x[block]);
        }
        if constexpr (has_registers) {
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) store<Isa>(t.sums + i * half_panel, held[i]);
        }
    }

private:
    using tile = rounded_tile<Rows>;
    template <class Isa>
    using words = vec<Isa, std::int32_t>;

    static constexpr int slices = slices_of(Bits);
    static constexpr int slice_steps = block_steps / slices;

    template <class Isa>
    TESSEL_HOST_INLINE static void add_block(float* sums, const panel_cursor<Isa, Bits>& w,
                                             int column, const tile& x) {
        using floats = vec<Isa, float>;
        floats factors[2];
        TESSEL_UNROLL
        for (int slice = 0; slice < slices; ++slice) {
            words<Isa> exact[Rows][2];
            if constexpr (byte_dot<Isa>::has_quads) {
                sum_in_quads<Isa>(exact, w, column, x, slice);
            } else {
                sum_in_pairs<Isa>(exact, w, column, x, slice);
            }
            w.get_scales(factors, column, slice);
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) {
                const floats sum = __builtin_convertvector(exact[i / 2][i % 2], floats);
                add_product<Isa>(sums + i * half_panel, sum * x.scales[i / 2], factors[i % 2]);
            }
        }
        if (!w.has_offset()) return;
        w.get_offsets(factors, column);
        TESSEL_UNROLL
        for (int i = 0; i < 2 * Rows; ++i)
            add_product<Isa>(sums + i * half_panel, x.totals[i / 2] - floats{}, factors[i % 2]);
    }

    /// One expression, so that any compiler fuses it just as it does in the kernel for AMX.
    template <class Isa>
    TESSEL_HOST_INLINE static void add_product(float* to, const vec<Isa, float>& a,
                                               const vec<Isa, float>& b) {
        vec<Isa, float> total;
        load<Isa>(total, to);
        store<Isa>(to, total + a * b);
    }

    /// The order is 0, 4, 1, 5, ... where steps s and s + 4 share a plane and a slice.
    static constexpr int step_of(int slice, int turn) {
        return Bits == 6 ? slice * slice_steps + turn : turn / 2 + turn % 2 * 4;
    }

    /// Sums a slice with an instruction that accumulates four byte products in 32 bits.
    template <class Isa>
    TESSEL_HOST_INLINE static void sum_in_quads(words<Isa> (&exact)[Rows][2],
                                                const panel_cursor<Isa, Bits>& w, int column,
                                                const tile& x, int slice) {
        // Arm's instruction takes signed weights. Flipping the top bit of each byte subtracts the
        // zero point of 128, so the sums then need no correction.
        constexpr bool flips = Bits == 8 && byte_dot<Isa>::signed_weights;
        constexpr auto flip = static_cast<std::int32_t>(flips ? 0x80808080U : 0);
        TESSEL_UNROLL
        for (int i = 0; i < 2 * Rows; ++i)
            byte_dot<Isa>::repeat(exact[i / 2][i % 2], flips ? 0 : x.starts[slice][i / 2]);
        TESSEL_UNROLL
        for (int turn = 0; turn < slice_steps; ++turn) {
            words<Isa> codes[2];
            w.get_codes(codes, column, step_of(slice, turn));
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                words<Isa> four;
                byte_dot<Isa>::repeat(four, x.steps[r][step_of(slice, turn)]);
                byte_dot<Isa>::add_quads(exact[r][0], codes[0] ^ flip, four);
                byte_dot<Isa>::add_quads(exact[r][1], codes[1] ^ flip, four);
            }
        }
    }

    /// Sums a slice in 16-bit lanes, in passes that are too short to overflow them. One pair of
    /// products with 8-bit codes could already overflow, so those take a pass for each nibble.
    template <class Isa>
    TESSEL_HOST_INLINE static void sum_in_pairs(words<Isa> (&exact)[Rows][2],
                                                const panel_cursor<Isa, Bits>& w, int column,
                                                const tile& x, int slice) {
        constexpr int passes = Bits == 4 ? 1 : 2;
        constexpr int pass_steps = Bits == 8 ? block_steps : block_steps >> (Bits - 4);
        TESSEL_UNROLL
        for (int pass = 0; pass < passes; ++pass) {
            words<Isa> pairs[Rows][2];
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) pairs[i / 2][i % 2] = words<Isa>{};
            TESSEL_UNROLL
            for (int turn = 0; turn < pass_steps; ++turn) {
                const int step = step_of(slice, (pass * pass_steps + turn) % block_steps);
                words<Isa> codes[2];
                w.get_codes(codes, column, step);
                if constexpr (Bits == 8) {
                    codes[0] = codes[0] >> 4 * pass & low_nibbles;
                    codes[1] = codes[1] >> 4 * pass & low_nibbles;
                }
                TESSEL_UNROLL
                for (int r = 0; r < Rows; ++r) {
                    words<Isa> four;
                    byte_dot<Isa>::repeat(four, x.steps[r][step]);
                    byte_dot<Isa>::add_pairs(pairs[r][0], codes[0], four);
                    byte_dot<Isa>::add_pairs(pairs[r][1], codes[1], four);
                }
            }
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Rows; ++i) {
                if (pass == 0) byte_dot<Isa>::repeat(exact[i / 2][i % 2], x.starts[slice][i / 2]);
                byte_dot<Isa>::add_widened(exact[i / 2][i % 2], pairs[i / 2][i % 2],
                                           Bits == 8 ? 1 << 4 * pass : 1);
            }
            // The optimiser would otherwise keep one pass's loads for the next, and run out of
            // registers.
            if (Bits == 8 && Rows > 1) asm("" : : : "memory");
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::low_bit
