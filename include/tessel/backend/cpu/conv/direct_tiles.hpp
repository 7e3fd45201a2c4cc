// GEMM's vector tile (gemm/vector_tiles.hpp) for a patch matrix that is never stored.
//
// Element k of pixel i's patch is `source[starts[i] + offsets[k]]`. The tile only broadcasts those
// elements, so the two tables cost it one more load in each step, and its rows may come from any
// lines and images. The panels of the filter are those of GEMM.
#pragma once

#include <tessel/backend/cpu/conv/lookahead.hpp>
#include <tessel/backend/cpu/gemm/vector_tiles.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// A tile prefetches once in this many steps.
inline constexpr index_t steps_per_round = 24;

/// A column of tiles, over one panel. It computes c = a b + bias + addend, and then ReLU if asked.
struct direct_column {
    const float* a; // the source
    const index_t* starts;
    const index_t* offsets;
    index_t run; // the offsets come in runs of this many consecutive numbers
    const float* b;
    const float* joined_b; // the next panel, for tiles that are a vector wider than this one
    index_t rows;
    index_t depth;
    float* c;
    index_t c_row_stride;
    const float* addend; // laid out as c, which it may be; may be null
    const float* bias;   // may be null
    index_t overlap;     // the last vector starts this many columns early
    bool relu;
    image_lookahead next; // takes a step in each round

    /// Sets c, and makes it the addend too.
    void set_c(float* first, index_t row_stride) {
        addend = c = first;
        c_row_stride = row_stride;
    }
};

/// Whether a last panel of one vector joins the one before it. On its own it needs a load for each
/// FMA, and ran at three quarters of the usual rate on a Zen 3.
template <class Isa>
inline constexpr bool joins_panels = Isa::vector_bytes == 32;

/// Narrow tiles are taller, so that they have enough independent sums to hide an FMA's latency.
constexpr int direct_tile_rows(index_t vectors, index_t most_vectors) {
    if (vectors > most_vectors) return 4;
    return vectors < most_vectors ? 8 : most_tile_rows;
}

template <int Vectors>
struct direct_column_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(direct_column& column) {
        constexpr int tall = direct_tile_rows(Vectors, panel_vectors<Isa>);
        // Tiles of two heights cover any but a very short column, with no wasted rows.
        const index_t tiles = ceil_div(column.rows, tall);
        const index_t tall_rows = (column.rows - tiles * (tall - 1)) * tall;
        const bool prefetches = !column.next.is_idle();
        index_t row = 0;
        for (; row < tall_rows; row += tall) run_tile<Isa, tall, true>(column, row, prefetches);
        for (; row < column.rows; row += tall - 1)
            run_tile<Isa, tall - 1, false>(column, row, prefetches);
    }

private:
    template <class Isa, int Rows, bool IsWhole>
    TESSEL_HOST_INLINE static void run_tile(direct_column& t, index_t row, bool prefetches) {
        using V = vec<Isa, float>;
        constexpr int n = lanes<Isa, float>;
        const index_t rows = IsWhole ? Rows : t.rows - row;
        const float* patches[Rows];
        V sums[Rows][Vectors];
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r) {
            patches[r] = t.a + t.starts[row + (r < rows ? r : 0)];
            asm("" : "+r"(patches[r])); // or GCC adds the source's address again in each step
        }
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            V bias{};
            if (t.bias != nullptr) load<Isa>(bias, t.bias + column_of<Isa>(t, v));
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) sums[r][v] = bias;
        }
        constexpr int width = std::min(Vectors, panel_vectors<Isa>) * n;
        const float* b = t.b;
        const float* joined = t.joined_b;
        const index_t* k = t.offsets;
        for (const index_t* const last = k + t.depth; k != last;) {
            const index_t* end = last;
            if (prefetches) {
                t.next.step();
                end = k + std::min<index_t>(last - k, steps_per_round);
            }
            if constexpr (Vectors == 1 && Isa::vector_bytes == 64) {
                if (t.run % 4 == 0) add_runs<Isa, 4>(sums, patches, k, end, b);
                if (t.run == 3) add_runs<Isa, 3>(sums, patches, k, end, b);
            } else if constexpr (Isa::registers > 16 || Vectors == 1) {
                // Other tiles fill their registers. Unrolled, they spill sums and lose a tenth.
                for (; end - k >= 4; k += 4, b += 4 * width) {
                    TESSEL_UNROLL
                    for (int i = 0; i < 4; ++i) step<Isa>(sums, patches, k[i], b + i * width);
                }
            }
            for (; k != end; ++k, b += width) {
                step<Isa>(sums, patches, *k, b, joined);
                if constexpr (Vectors > panel_vectors<Isa>) joined += n;
            }
        }
        write<Isa>(sums, t, row, rows);
    }

    template <class Isa>
    TESSEL_HOST_INLINE static index_t column_of(const direct_column& t, int vector) {
        return vector * lanes<Isa, float> - (vector == Vectors - 1 ? t.overlap : 0);
    }

    template <class Isa, int Rows>
    TESSEL_HOST_INLINE static void step(vec<Isa, float> (&sums)[Rows][Vectors],
                                        const float* const (&patches)[Rows], index_t offset,
                                        const float* b, const float* joined = nullptr) {
        vec<Isa, float> weights[Vectors];
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v)
            load<Isa>(weights[v], v < panel_vectors<Isa> ? b + v * lanes<Isa, float> : joined);
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r)
            multiply_adds<float>::add<Isa>(sums[r], patches[r] + offset, weights);
    }

    /// With one vector, AVX-512 broadcasts within the FMA, which is a single operation only if its
    /// address has no index. So this adds the offset once for each run.
    template <class Isa, int Run, int Rows>
    TESSEL_HOST_INLINE static void add_runs(vec<Isa, float> (&sums)[Rows][Vectors],
                                            const float* const (&patches)[Rows], const index_t*& k,
                                            const index_t* end, const float*& b) {
        for (; k != end; k += Run, b += Run * lanes<Isa, float>) {
            vec<Isa, float> weights[Run][1];
            TESSEL_UNROLL
            for (int i = 0; i < Run; ++i) load<Isa>(weights[i][0], b + i * lanes<Isa, float>);
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                const float* run = patches[r] + *k;
                asm("" : "+r"(run));
                TESSEL_UNROLL
                for (int i = 0; i < Run; ++i)
                    multiply_adds<float>::add<Isa>(sums[r], run + i, weights[i]);
            }
        }
    }

    /// A row's addend is read before any of it is stored, as its last vector may overlap.
    template <class Isa, int Rows>
    TESSEL_HOST_INLINE static void write(vec<Isa, float> (&sums)[Rows][Vectors],
                                         const direct_column& t, index_t row, index_t rows) {
        using V = vec<Isa, float>;
        const V floor = V{} + (t.relu ? 0 : -infinity<float>);
        const index_t stride = t.c_row_stride;
        const index_t last = column_of<Isa>(t, Vectors - 1);
        const auto column = [last](int v) {
            return v == Vectors - 1 ? last : v * lanes<Isa, float>;
        };
        V other;
        if (t.addend != nullptr) {
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                TESSEL_UNROLL
                for (int v = 0; v < Vectors; ++v) {
                    load<Isa>(other, t.addend + (row + (r < rows ? r : 0)) * stride + column(v));
                    sums[r][v] += other;
                }
            }
        }
        float* c = t.c + row * stride;
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r, c += stride) {
            if (r >= rows) break;
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v) {
                Isa::clamp_below(sums[r][v], floor);
                if (Vectors == 1 && last < 0) { // the panel before has finished those columns
                    load<Isa>(other, c + last);
                    replace_first<Isa, float>(-last, sums[r][v], other);
                }
                store<Isa>(c + column(v), sums[r][v]);
            }
        }
    }
};

/// The kernel for tiles that are `vectors` wide.
inline auto direct_column_kernel_for(index_t vectors) {
    return for_active_isa([vectors]<class Isa>(Isa) {
        if constexpr (panel_vectors<Isa> == 4) {
            if (vectors == 4) return kernel_for<direct_column_kernel<4>, Isa>();
        }
        if constexpr (panel_vectors<Isa> == 4 || joins_panels<Isa>) {
            if (vectors == 3) return kernel_for<direct_column_kernel<3>, Isa>();
        }
        if (vectors == 2) return kernel_for<direct_column_kernel<2>, Isa>();
        return kernel_for<direct_column_kernel<1>, Isa>();
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
