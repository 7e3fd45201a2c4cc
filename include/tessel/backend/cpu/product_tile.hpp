// The innermost kernel of a matrix product: a tile of the result, held in vector registers.
#pragma once

#include <tessel/backend/cpu/simd.hpp>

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
    /// How many tiles to compute, each below the last.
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

/// `W` is how b is stored: as `T`, or in 16 bits.
template <class T, class W, int Rows, int Vectors>
struct tile_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const tile<T>& t) {
        for (index_t row = 0; row < t.repeats * Rows; row += Rows) {
            vec<Isa, T> sums[Rows][Vectors];
            each([&](int r, int v) { sums[r][v] = vec<Isa, T>{}; });
            T* const c = t.c + row * t.c_row_stride;
            accumulate<Isa>(sums, t, t.a + row * t.a_row_stride, c);
            if (t.alpha != 1) each([&](int r, int v) { sums[r][v] *= t.alpha; });
            if (t.row_bias != nullptr)
                each([&](int r, int v) { sums[r][v] += t.row_bias[row + r]; });
            write<Isa>(sums, t, c);
        }
    }

private:
    template <class Visit>
    TESSEL_HOST_INLINE static void each(const Visit& visit) {
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r) {
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v) visit(r, v);
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void accumulate(vec<Isa, T> (&sums)[Rows][Vectors], const tile<T>& t,
                                              const T* a, const T* c) {
        const auto* b = static_cast<const W*>(t.b);
        const index_t a_row_stride = t.a_row_stride;
        const index_t a_step = t.a_step;
        const index_t b_step = t.b_step;
        const index_t b_panel_stride = t.b_panel_stride;
        const index_t b_overlap = t.b_overlap;
        for (index_t done = 0; done < t.depth;) {
            index_t steps = t.depth - done;
            if (Rows == most_tile_rows && t.fetches_ahead) {
                fetch_ahead<Isa>(t, a, c, done / steps_per_fetch);
                steps = std::min<index_t>(steps, steps_per_fetch);
            }
            for (done += steps; steps > 0; --steps, a += a_step, b += b_step) {
                step<Isa>(sums, a, a_row_stride, b, b_step, b_panel_stride, b_overlap);
            }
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
    TESSEL_HOST_INLINE static void step(vec<Isa, T> (&sums)[Rows][Vectors], const T* a,
                                        index_t a_row_stride, const W* b, index_t b_step,
                                        index_t b_panel_stride, index_t b_overlap) {
        constexpr int n = lanes<Isa, T>;
        constexpr index_t steps_ahead = 8;
        vec<Isa, T> weights[Vectors];
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            const int column = v % panel_vectors<Isa> * n;
            const W* const from = b + v / panel_vectors<Isa> * b_panel_stride + column;
            load<Isa>(weights[v], v == Vectors - 1 ? from - b_overlap : from);
            if (Rows <= 4 && column * sizeof(W) % cache_line == 0) { // bound by memory
                prefetch<cache::l1>(from, steps_ahead * b_step * index_t{sizeof(W)});
            }
        }
        each([&](int r, int v) { sums[r][v] += a[r * a_row_stride] * weights[v]; });
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void write(vec<Isa, T> (&sums)[Rows][Vectors], const tile<T>& t,
                                         T* c) {
        using V = vec<Isa, T>;
        constexpr int n = lanes<Isa, T>;
        const index_t stride = t.c_row_stride;
        const int overlap = t.overlap;
        const auto column = [=](int v) { return v * n - (v == Vectors - 1 ? overlap : 0); };
        if (t.bias != nullptr) {
            each([&](int r, int v) {
                V bias;
                load<Isa>(bias, t.bias + column(v));
                sums[r][v] += bias;
            });
        }
        if (t.beta != 0) {
            each([&](int r, int v) {
                V before;
                load<Isa>(before, c + r * stride + column(v));
                sums[r][v] += t.beta * before;
            });
        }
        if (t.relu) each([&](int r, int v) { Isa::raise_to(sums[r][v], V{}); });
        if (Vectors == 1 && overlap != 0) { // those columns are the previous tile's, and are done
            each([&](int r, int) {
                V done;
                load<Isa>(done, c + r * stride - overlap);
                replace_first<Isa, T>(overlap, sums[r][0], done);
            });
        }
        each([&](int r, int v) { store<Isa>(c + r * stride + column(v), sums[r][v]); });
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
        wide_row = compiled_for<tile_kernel<T, W, 1, wide_vectors>, Isa>();
        add<Isa, most_rows, panel_vectors<Isa>>();
    }

    template <class Isa, int Rows, int Vectors>
    void add() {
        by_size[Rows - 1][Vectors - 1] = compiled_for<tile_kernel<T, W, Rows, Vectors>, Isa>();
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
