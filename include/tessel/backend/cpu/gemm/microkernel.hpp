// The innermost kernel of a matrix product: a tile of the result, held in vector registers.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/core/math.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// c = relu?(alpha a b + beta c + bias) for one tile. Strides are in elements.
template <class T>
struct tile {
    const T* a;
    index_t a_row_stride;
    index_t a_step; // along k
    const void* b;
    index_t b_step;         // along k
    index_t b_panel_stride; // for tiles wider than a panel
    index_t depth;
    T* c;
    index_t c_row_stride;
    const T* bias;     // for each column; may be null
    const T* row_bias; // for each row; may be null
    T alpha;
    T beta;
    bool relu;
    /// A shallow tile waits for memory, unless it fetches its c and the next tile's a as it goes.
    /// A deep one is up to 20% slower for doing so.
    bool fetches_ahead;
    /// A row that ends within a vector gets a last vector that starts this many columns early, and
    /// so computes them twice. That needs no mask and no padding.
    int overlap;
    int b_overlap; // 0 if b's panel already holds that vector
    /// How many of the tallest tiles to compute, each below the last.
    index_t repeats;

    void aim_at(const T* rows, index_t row_stride, index_t step) {
        a = rows;
        a_row_stride = row_stride;
        a_step = step;
    }
};

inline constexpr int steps_per_fetch = 16;

// The largest tile leaves registers for one row of b and one element of a.
inline constexpr int most_tile_rows = 6;
template <class Isa>
inline constexpr int panel_vectors = Isa::registers / 8;
/// A lone row takes this many vectors, to have enough sums and memory streams in flight.
inline constexpr int wide_vectors = 8;

/// Finishes one row of a tile, and stores it.
template <class Isa, class T, int Vectors>
TESSEL_HOST_INLINE void write_row(vec<Isa, T> (&sums)[Vectors], const tile<T>& t, index_t row) {
    using V = vec<Isa, T>;
    constexpr int last = Vectors - 1;
    constexpr int n = lanes<Isa, T>;
    T* const c = t.c + row * t.c_row_stride;
    const T row_bias = t.row_bias != nullptr ? t.row_bias[row] : -T{0};
    V other;
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = sums[v] * t.alpha + row_bias;
    if (t.bias != nullptr) {
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            load<Isa>(other, t.bias + v * n - (v == last ? t.overlap : 0));
            sums[v] += other;
        }
    }
    if (t.beta != 0) {
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            load<Isa>(other, c + v * n - (v == last ? t.overlap : 0));
            sums[v] += t.beta * other;
        }
    }
    const V floor = V{} + (t.relu ? 0 : -infinity<T>);
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) Isa::raise_to(sums[v], floor);
    if (Vectors == 1 && t.overlap != 0) { // those columns are the previous tile's, and are done
        load<Isa>(other, c - t.overlap);
        replace_first<Isa, T>(t.overlap, sums[0], other);
    }
    TESSEL_UNROLL
    for (int v = 0; v < Vectors; ++v) store<Isa>(c + v * n - (v == last ? t.overlap : 0), sums[v]);
}

/// Finishes sums that are in memory. Tiles at the edges share it, which halves their code.
template <class T, int Vectors>
struct write_rows_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const tile<T>& t, const T* sums, index_t first, int rows) {
        const tile<T> local = t; // which stores to c cannot change
        for (int r = 0; r < rows; ++r) {
            vec<Isa, T> row[Vectors];
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v)
                load<Isa>(row[v], sums + (r * Vectors + v) * lanes<Isa, T>);
            write_row<Isa>(row, local, first + r);
        }
    }
};

/// `W` is how b is stored: as `T`, or in 16 bits.
template <class T, class W, int Rows, int Vectors>
struct tile_kernel {
    static constexpr bool is_tallest = Rows == most_tile_rows;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(const tile<T>& t) {
        for (index_t row = 0; row < (is_tallest ? t.repeats : 1) * Rows; row += Rows) {
            vec<Isa, T> sums[Rows][Vectors];
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                TESSEL_UNROLL
                for (int v = 0; v < Vectors; ++v) sums[r][v] = vec<Isa, T>{};
            }
            accumulate<Isa>(sums, t, row);
            write<Isa>(sums, t, row);
        }
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static void accumulate(vec<Isa, T> (&sums)[Rows][Vectors], const tile<T>& t,
                                              index_t row) {
        const T* a = t.a + row * t.a_row_stride;
        const auto* b = static_cast<const W*>(t.b);
        for (index_t done = 0; done < t.depth;) {
            index_t steps = t.depth - done;
            if constexpr (is_tallest) {
                if (t.fetches_ahead) {
                    fetch_ahead<Isa>(t, a, t.c + row * t.c_row_stride, done / steps_per_fetch);
                    steps = std::min<index_t>(steps, steps_per_fetch);
                }
            }
            for (done += steps; steps > 0; --steps, a += t.a_step, b += t.b_step)
                step<Isa>(sums, t, a, b);
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void fetch_ahead(const tile<T>& t, const T* a, const T* c,
                                               index_t round) {
        constexpr index_t size = sizeof(T);
        TESSEL_UNROLL
        for (int r = Rows; r < 2 * Rows; ++r) prefetch<cache::l2>(a, r * t.a_row_stride * size);
        for (index_t r = 2 * round; r < 2 * round + 2 && r < Rows; ++r) {
            TESSEL_UNROLL
            for (int byte = 0; byte < Vectors * Isa::vector_bytes; byte += cache_line) {
                prefetch<cache::l2>(c, r * t.c_row_stride * size + byte);
            }
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void step(vec<Isa, T> (&sums)[Rows][Vectors], const tile<T>& t,
                                        const T* a, const W* b) {
        constexpr index_t bytes_ahead = 8 * sizeof(W);
        vec<Isa, T> weights[Vectors];
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            const int column = v % panel_vectors<Isa> * lanes<Isa, T>;
            const W* const from = b + v / panel_vectors<Isa> * t.b_panel_stride + column;
            load<Isa>(weights[v], v == Vectors - 1 ? from - t.b_overlap : from);
            if (Rows <= 4 && column * sizeof(W) % cache_line == 0) { // bound by memory
                prefetch<cache::l1>(from, bytes_ahead * t.b_step);
            }
        }
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r) {
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v) sums[r][v] += a[r * t.a_row_stride] * weights[v];
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void write(vec<Isa, T> (&sums)[Rows][Vectors], const tile<T>& t,
                                         index_t row) {
        if constexpr (is_tallest && 2 * Vectors >= panel_vectors<Isa>) {
            const tile<T> local = t; // which stores to c cannot change
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) write_row<Isa>(sums[r], local, row + r);
        } else {
            alignas(cache_line) T spilt[Rows][Vectors][lanes<Isa, T>];
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                TESSEL_UNROLL
                for (int v = 0; v < Vectors; ++v) store<Isa>(spilt[r][v], sums[r][v]);
            }
            kernel_for<write_rows_kernel<T, Vectors>, Isa>()(t, &spilt[0][0][0], row, Rows);
        }
    }
};

template <class T>
using tile_fn = void (*)(const tile<T>&);

/// The tile kernels of the instruction set in use, for sums in `T` and b stored as `W`.
template <class T, class W>
struct tile_table {
    /// For 16-bit b there are only tiles of full width and up to 4 rows, as it is widened once for
    /// taller blocks.
    static constexpr int most_rows = std::same_as<T, W> ? most_tile_rows : 4;

    tile_fn<T> by_size[most_rows][4] = {}; // [rows - 1][vectors - 1]
    tile_fn<T> wide_row = nullptr;

    static const tile_table& get() {
        static const tile_table table = for_active_isa([](auto set) { return tile_table(set); });
        return table;
    }

private:
    template <class Isa>
    explicit tile_table(Isa) {
        wide_row = kernel_for<tile_kernel<T, W, 1, wide_vectors>, Isa>();
        add<Isa, most_rows, panel_vectors<Isa>>();
    }

    template <class Isa, int Rows, int Vectors>
    void add() {
        by_size[Rows - 1][Vectors - 1] = kernel_for<tile_kernel<T, W, Rows, Vectors>, Isa>();
        if constexpr (Rows > 1) {
            add<Isa, Rows - 1, Vectors>();
        } else if constexpr (Vectors > 1 && std::same_as<T, W>) {
            add<Isa, most_rows, Vectors - 1>();
        }
    }
};

/// The height of the next tile when `rows` are left. The last two share theirs evenly, as a low
/// tile waits for its loads.
inline int tile_height(index_t rows, int most) {
    return static_cast<int>(rows <= most ? rows : std::min<index_t>(most, (rows + 1) / 2));
}

/// How many tiles in a row have that height, if the most is `most_tile_rows`.
inline index_t whole_tiles(index_t rows) {
    return std::max<index_t>(rows / most_tile_rows - (rows % most_tile_rows != 0), 1);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
