// The AMX microkernel for block formats: tiles of 16 rows of int8 activations times one panel.
//
// A part of the panel that fits in L1 is first decoded to signed bytes and float factors, once for
// all the rows. One instruction then multiplies a slice of 16 rows by 16 columns. Each slice has
// scales of its own, so its integer sums must leave the tile registers to be scaled on vectors,
// where the 16 rows' totals stay in registers. The products run two slices ahead of that, so that
// the vectors never wait for them.
#pragma once

#include <tessel/backend/cpu/gemm/block_reader.hpp>
#include <tessel/backend/cpu/simd/amx.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD::low_bit {

/// Needs tile registers that are `slice_steps` words deep.
template <class Amx, int Bits>
struct amx_kernel {
    static constexpr int slices = slices_of(Bits);
    static constexpr int slice_steps = block_steps / slices;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const panel_task& task) {
        static_assert(lanes<Isa, float> == amx_side);
        panel_task t = task; // a local, so that stores cannot alias it
        const index_t blocks = t.layout.blocks();
        const index_t depth = ceil_div(blocks, ceil_div(blocks, most_blocks));
        alignas(cache_line) decoded_slice decoded[2][most_blocks * slices];
        alignas(cache_line) exact_sums exact[2];
        panel_cursor<Isa, Bits> w(t.panel, t.layout);
        // The slices share out the prefetching of what follows.
        const index_t panel_bytes = t.layout.panel_bytes();
        const index_t share = ceil_div(panel_bytes, 2 * t.tiles * blocks * slices);
        index_t fetched = 0;
        for (index_t first = 0; first < blocks; first += depth) {
            const index_t count = std::min(depth, blocks - first);
            for (index_t i = 0; i < count; ++i) {
                w.enter(first + i);
                decode<Isa>(decoded, i * slices, w, t.layout.scheme.zero_code());
            }
            const position start{reinterpret_cast<const tile*>(t.x) + first, decoded,
                                 count * slices, blocks};
            pipeline products(exact, start, 2 * t.tiles * count * slices);
            for (index_t half_tile = 0; half_tile < 2 * t.tiles; ++half_tile) {
                float* const sums =
                    t.sums + half_tile / 2 * amx_side * panel_columns + half_tile % 2 * amx_side;
                const tile* const x = start.x + half_tile / 2 * blocks;
                vec<Isa, float> totals[amx_side];
                TESSEL_UNROLL
                for (int r = 0; r < amx_side; ++r) {
                    totals[r] = vec<Isa, float>{};
                    if (first > 0) load<Isa>(totals[r], sums + r * panel_columns);
                }
                for (index_t slice = 0; slice < count * slices; ++slice) {
                    fetched = std::min(fetched + share, panel_bytes);
                    t.ahead.reach(t.panel + fetched);
                    add_scaled<Isa>(totals, products.next(), x[slice / slices],
                                    decoded[half_tile % 2][slice], w.has_offset());
                }
                TESSEL_UNROLL
                for (int r = 0; r < amx_side; ++r) store<Isa>(sums + r * panel_columns, totals[r]);
            }
        }
    }

private:
    using tile = rounded_tile<amx_side>;
    using exact_sums = std::int32_t[amx_side][amx_side];

    /// Decoded, this many blocks take 25 KiB, about half of L1.
    static constexpr index_t most_blocks = 20;

    /// One slice of half a panel.
    struct decoded_slice {
        std::int32_t codes[slice_steps][amx_side];
        float scales[amx_side];
        float offsets[amx_side];
    };
    using decoded_half = decoded_slice[most_blocks * slices];

    /// Goes through the slices of each half of the panel, for one tile after another.
    struct position {
        const tile* x;
        const decoded_half* w;
        index_t slice_count;
        index_t x_stride;
        index_t slice = 0;
        int side = 0;

        TESSEL_HOST_INLINE void advance() {
            if (++slice < slice_count) return;
            slice = 0;
            x += side * x_stride;
            side = 1 - side;
        }
    };

    /// Gives the integer sums of one position after another. Tile registers are not renamed, so two
    /// sets of them take turns.
    class pipeline {
    public:
        TESSEL_HOST_INLINE pipeline(exact_sums* sums, const position& start, index_t count)
            : sums_(sums), ahead_(start), count_(count) {
            multiply<0>();
            multiply<1>();
            Amx::template store<0>(sums_[0], sizeof sums_[0][0]);
        }

        TESSEL_HOST_INLINE const exact_sums& next() {
            const bool is_odd = (given_++ & 1) != 0;
            if (is_odd) {
                multiply<1>();
                Amx::template store<0>(sums_[0], sizeof sums_[0][0]);
            } else {
                multiply<0>();
                Amx::template store<1>(sums_[1], sizeof sums_[0][0]);
            }
            return sums_[is_odd];
        }

    private:
        template <int Set>
        TESSEL_HOST_INLINE void multiply() {
            if (count_-- <= 0) return;
            const position& p = ahead_;
            Amx::template zero<Set>();
            Amx::template load<4 + Set>(p.x[p.slice / slices].steps[0] +
                                            p.slice % slices * slice_steps,
                                        sizeof p.x->steps[0]);
            Amx::template load<6 + Set>(p.w[p.side][p.slice].codes, sizeof sums_[0][0]);
            Amx::template multiply<std::int8_t, Set, 4 + Set, 6 + Set>();
            ahead_.advance();
        }

        exact_sums* sums_;
        position ahead_;
        index_t count_;
        index_t given_ = 0;
    };

    template <class Isa>
    TESSEL_HOST_INLINE static void decode(decoded_half* to, index_t first,
                                          const panel_cursor<Isa, Bits>& w, int zero_code) {
        using bytes = vec<Isa, std::uint8_t>;
        using words = vec<Isa, std::int32_t>;
        const auto zero =
            (bytes)(words{} + static_cast<int>(static_cast<unsigned>(zero_code) * 0x01010101U));
        TESSEL_UNROLL
        for (int step = 0; step < block_steps; ++step) {
            words codes[2];
            w.get_codes(codes, 0, step);
            TESSEL_UNROLL
            for (int h = 0; h < 2; ++h) {
                store<Isa>(to[h][first + step / slice_steps].codes[step % slice_steps],
                           (words)((bytes)codes[h] - zero));
            }
        }
        vec<Isa, float> factors[2];
        TESSEL_UNROLL
        for (int slice = 0; slice < slices; ++slice) {
            w.get_scales(factors, 0, slice);
            store<Isa>(to[0][first + slice].scales, factors[0]);
            store<Isa>(to[1][first + slice].scales, factors[1]);
        }
        if (!w.has_offset()) return;
        w.get_offsets(factors, 0);
        store<Isa>(to[0][first].offsets, factors[0]);
        store<Isa>(to[1][first].offsets, factors[1]);
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void add_scaled(vec<Isa, float> (&totals)[amx_side],
                                              const exact_sums& exact, const tile& x,
                                              const decoded_slice& w, bool has_offset) {
        using floats = vec<Isa, float>;
        floats factor;
        load<Isa>(factor, w.scales);
        TESSEL_UNROLL
        for (int r = 0; r < amx_side; ++r) {
            vec<Isa, std::int32_t> sum;
            load<Isa>(sum, exact[r]);
            totals[r] += __builtin_convertvector(sum, floats) * x.scales[r] * factor;
        }
        if (!has_offset) return;
        load<Isa>(factor, w.offsets);
        TESSEL_UNROLL
        for (int r = 0; r < amx_side; ++r) totals[r] += x.totals[r] * factor;
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::low_bit
