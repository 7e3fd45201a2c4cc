// The GEMM microkernel that computes one tile of C in vector registers.
//
// A tile is up to 6 rows by 4 vectors, or by 2 vectors where there are only 16 registers. Each step
// along k is a rank-1 update: it loads one row of a panel of B (see packing.hpp), broadcasts one
// element of A for each row, and multiplies and adds. As A is only broadcast, it may have any
// strides and needs no packing. There is a kernel for every smaller size too, so edges need no
// padding. With a dot-product instruction, the elements are words and a step takes 2 or 4 inputs.
#pragma once

#include <tessel/backend/cpu/gemm/microkernel.hpp>
#include <tessel/backend/cpu/simd/word_dot.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The steps along k between two rounds of prefetching. 16 floats of A are one cache line.
inline constexpr int steps_per_prefetch = 16;

inline constexpr int most_tile_rows = 6;

/// The arithmetic of a step as multiply-adds. B's elements are `W`: float, double or a 16-bit
/// float.
template <class W>
struct multiply_adds {
    using result = compute_t<W>;
    using sum = result;
    using b_element = W;
    static constexpr int group = 1;

    template <class Isa>
    TESSEL_HOST_INLINE static void start(vec<Isa, sum>& sums, const result*, index_t) {
        sums = vec<Isa, sum>{};
    }

    template <class Isa, int Vectors>
    TESSEL_HOST_INLINE static void add(vec<Isa, sum> (&sums)[Vectors], const result* a,
                                       const vec<Isa, sum> (&b)[Vectors]) {
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[v] += *a * b[v];
    }
};

/// The arithmetic of a step as dot products of words of `In`.
template <class In>
struct word_products {
    using result = float;
    using sum = word_sum_t<In>;
    using b_element = std::int32_t;
    static constexpr int group = inputs_per_word<In>;

    /// If B is flipped, packing has left the initial sum in the last word of A's row.
    template <class Isa>
    TESSEL_HOST_INLINE static void start(vec<Isa, sum>& sums, const float* row, index_t stride) {
        if constexpr (word_dot<Isa, In>::flips_b) {
            broadcast<Isa>(sums, row + stride - 1);
        } else {
            sums = vec<Isa, sum>{};
        }
    }

    template <class Isa, int Vectors>
    TESSEL_HOST_INLINE static void add(vec<Isa, sum> (&sums)[Vectors], const float* a,
                                       const word_vec<Isa> (&b)[Vectors]) {
        word_vec<Isa> repeated;
        broadcast<Isa>(repeated, a);
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) word_dot<Isa, In>::add(sums[v], repeated, b[v]);
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static void broadcast(word_vec<Isa>& to, const float* from) {
        std::int32_t word = 0;
        std::memcpy(&word, from, sizeof word);
        byte_dot<Isa>::repeat(to, word);
    }
};

/// Computes a tile of `Rows` x `Vectors` vectors. `PanelVectors` is the width of B's panels, or 0
/// if that is the usual one for the instruction set.
template <class Arithmetic, int Rows, int Vectors, int PanelVectors = 0>
struct vector_tile_kernel {
    using T = typename Arithmetic::result;
    using Sum = typename Arithmetic::sum;
    using W = typename Arithmetic::b_element;
    static constexpr bool is_tallest = Rows == most_tile_rows;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const tile<T>& t) {
        for (index_t row = 0; row < (is_tallest ? t.repeats : 1) * Rows; row += Rows) {
            vec<Isa, Sum> sums[Rows][Vectors];
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                TESSEL_UNROLL
                for (int v = 0; v < Vectors; ++v) {
                    Arithmetic::template start<Isa>(sums[r][v], t.a + (row + r) * t.a_row_stride,
                                                    t.a_row_stride);
                }
            }
            accumulate<Isa>(sums, t, row);
            write<Isa>(sums, t, row);
        }
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static void accumulate(vec<Isa, Sum> (&sums)[Rows][Vectors],
                                              const tile<T>& t, index_t row) {
        const T* a = t.a + row * t.a_row_stride;
        const auto* b = static_cast<const W*>(t.b);
        const index_t all_steps = (t.depth + Arithmetic::group - 1) / Arithmetic::group;
        for (index_t done = 0; done < all_steps;) {
            index_t steps = all_steps - done;
            if constexpr (is_tallest) {
                if (t.prefetches) {
                    prefetch_ahead<Isa>(t, a, row, done / steps_per_prefetch);
                    steps = std::min<index_t>(steps, steps_per_prefetch);
                }
            }
            for (done += steps; steps > 0; --steps, a += t.a_step, b += t.b_step)
                step<Isa>(sums, t, a, b);
        }
    }

    /// Prefetches a cache line of each row of the next tile's A, and two rows of this tile's C.
    template <class Isa>
    TESSEL_HOST_INLINE static void prefetch_ahead(const tile<T>& t, const T* a, index_t row,
                                                  index_t round) {
        constexpr index_t size = sizeof(T);
        TESSEL_UNROLL
        for (int r = Rows; r < 2 * Rows; ++r) prefetch<cache::l2>(a, r * t.a_row_stride * size);
        if (rounds_to_bfloat16<Isa> && t.rounded != nullptr) return;
        const T* const c = t.c + row * t.c_row_stride;
        for (index_t r = 2 * round; r < 2 * round + 2 && r < Rows; ++r) {
            TESSEL_UNROLL
            for (int byte = 0; byte < Vectors * Isa::vector_bytes; byte += cache_line) {
                prefetch<cache::l2>(c, r * t.c_row_stride * size + byte);
            }
        }
    }

    /// One rank-1 update of the tile.
    template <class Isa>
    TESSEL_HOST_INLINE static void step(vec<Isa, Sum> (&sums)[Rows][Vectors], const tile<T>& t,
                                        const T* a, const W* b) {
        constexpr int panel = PanelVectors != 0 ? PanelVectors : panel_vectors<Isa>;
        constexpr index_t bytes_ahead = 8 * sizeof(W);
        vec<Isa, compute_t<W>> weights[Vectors];
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            const int column = v % panel * lanes<Isa, T>;
            const W* const from = b + v / panel * t.b_panel_stride + column;
            load<Isa>(weights[v], v == Vectors - 1 ? from - t.b_overlap : from);
            // A short tile does too little arithmetic to hide its loads, so it prefetches B. With
            // AVX-512 all do, as they take four cache lines a step. That gained 9% on a Xeon.
            if ((Rows <= 4 || Isa::vector_bytes == 64) && column * sizeof(W) % cache_line == 0) {
                prefetch<cache::l1>(from, bytes_ahead * t.b_step);
            }
        }
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r)
            Arithmetic::template add<Isa>(sums[r], a + r * t.a_row_stride, weights);
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void write(vec<Isa, Sum> (&sums)[Rows][Vectors], const tile<T>& t,
                                         index_t row) {
        if constexpr (Rows >= most_tile_rows - 1 && Vectors > 1 && std::same_as<Sum, T>) {
            if (write_plain_tile<Isa>(sums, t, row)) return;
        }
        if constexpr (is_tallest && 2 * Vectors >= panel_vectors<Isa>) {
            const tile<T> local = t; // a local copy, so that stores to c cannot alias it
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) write_row<Isa>(sums[r], local, row + r);
        } else {
            alignas(cache_line) Sum spilled[Rows][Vectors][lanes<Isa, T>];
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                TESSEL_UNROLL
                for (int v = 0; v < Vectors; ++v) store<Isa>(spilled[r][v], sums[r][v]);
            }
            kernel_for<write_rows_kernel<T, Sum, Vectors>, Isa>()(t, &spilled[0][0][0], row, Rows);
        }
    }
};

/// The kernels of each size. A 16-bit B has only full-width kernels of up to 4 rows. With many rows
/// the driver converts it to float once, while packing, and uses the float kernels.
template <class Arithmetic, class Isa>
class vector_tiles {
    using T = typename Arithmetic::result;
    static constexpr bool converts_b = narrow_float<typename Arithmetic::b_element>;
    static constexpr int most_rows = converts_b ? 4 : most_tile_rows;

    template <int Rows = most_rows, int Vectors = panel_vectors<Isa>>
    static constexpr tile_table<T> with_sizes(tile_table<T> t) {
        t.by_size[Rows - 1][Vectors - 1] =
            kernel_for<vector_tile_kernel<Arithmetic, Rows, Vectors>, Isa>();
        if constexpr (Rows > 1) {
            return with_sizes<Rows - 1, Vectors>(t);
        } else if constexpr (Vectors > 1 && !converts_b) {
            return with_sizes<most_rows, Vectors - 1>(t);
        } else {
            return t;
        }
    }

public:
    static constexpr tile_table<T> table = with_sizes(
        {.most_rows = most_rows,
         .can_repeat = !converts_b,
         .wide_row = kernel_for<vector_tile_kernel<Arithmetic, 1, wide_vectors>, Isa>()});
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
