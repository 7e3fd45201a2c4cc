// The innermost kernel of a matrix product: a tile of the result, held in vector registers.
#pragma once

#include <tessel/backend/cpu/simd.hpp>

#include <algorithm>
#include <utility>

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
    const T* bias; // may be null
    T alpha;
    T beta;
    bool relu;
    /// A shallow tile waits for memory, unless it fetches its c and the next tile's a as it goes.
    /// A deep one is up to 20% slower for doing so.
    bool fetches_ahead;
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
        vec<Isa, T> sums[Rows][Vectors];
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r) {
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v) sums[r][v] = vec<Isa, T>{};
        }
        accumulate<Isa>(sums, t);
        write<Isa>(sums, t);
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static void accumulate(vec<Isa, T> (&sums)[Rows][Vectors],
                                              const tile<T>& t) {
        const T* a = t.a;
        const auto* b = static_cast<const W*>(t.b);
        const index_t a_row_stride = t.a_row_stride;
        const index_t a_step = t.a_step;
        const index_t b_step = t.b_step;
        const index_t b_panel_stride = t.b_panel_stride;
        for (index_t done = 0; done < t.depth;) {
            index_t steps = t.depth - done;
            if (Rows == most_tile_rows && t.fetches_ahead) {
                fetch_ahead<Isa>(t, a, done / steps_per_fetch);
                steps = std::min<index_t>(steps, steps_per_fetch);
            }
            for (done += steps; steps > 0; --steps, a += a_step, b += b_step) {
                step<Isa>(sums, a, a_row_stride, b, b_step, b_panel_stride);
            }
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void fetch_ahead(const tile<T>& t, const T* a, index_t round) {
        constexpr index_t size = sizeof(T);
        TESSEL_UNROLL
        for (int r = Rows; r < 2 * Rows; ++r) prefetch<cache::l2>(a, r * t.a_row_stride * size);
        for (index_t r = 2 * round; r < 2 * round + 2 && r < Rows; ++r) {
            TESSEL_UNROLL
            for (int byte = 0; byte < Vectors * Isa::vector_bytes; byte += cache_line) {
                prefetch<cache::l2>(t.c, r * t.c_row_stride * size + byte);
            }
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void step(vec<Isa, T> (&sums)[Rows][Vectors], const T* a,
                                        index_t a_row_stride, const W* b, index_t b_step,
                                        index_t b_panel_stride) {
        constexpr int n = lanes<Isa, T>;
        constexpr index_t steps_ahead = 8;
        vec<Isa, T> weights[Vectors];
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            const int column = v % panel_vectors<Isa> * n;
            const W* const from = b + v / panel_vectors<Isa> * b_panel_stride + column;
            load<Isa>(weights[v], from);
            if (Rows == 1 && column * sizeof(W) % cache_line == 0) { // bound by memory
                prefetch<cache::l1>(from, steps_ahead * b_step * index_t{sizeof(W)});
            }
        }
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r) {
            const T x = a[r * a_row_stride];
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v) sums[r][v] += x * weights[v];
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void write(vec<Isa, T> (&sums)[Rows][Vectors], const tile<T>& t) {
        using V = vec<Isa, T>;
        constexpr int n = lanes<Isa, T>;
        T* const c = t.c;
        const index_t stride = t.c_row_stride;
        const T alpha = t.alpha;
        const T beta = t.beta;
        TESSEL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            V bias{};
            if (t.bias != nullptr) load<Isa>(bias, t.bias + v * n);
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) sums[r][v] = alpha * sums[r][v] + bias;
        }
        if (beta != 0) {
            TESSEL_UNROLL
            for (int r = 0; r < Rows; ++r) {
                TESSEL_UNROLL
                for (int v = 0; v < Vectors; ++v) {
                    V before;
                    load<Isa>(before, c + r * stride + v * n);
                    sums[r][v] += beta * before;
                }
            }
        }
        const V floor = V{} - (t.relu ? T{0} : infinity<T>);
        TESSEL_UNROLL
        for (int r = 0; r < Rows; ++r) {
            TESSEL_UNROLL
            for (int v = 0; v < Vectors; ++v) {
                Isa::raise_to(sums[r][v], floor);
                store<Isa>(c + r * stride + v * n, sums[r][v]);
            }
        }
    }
};

template <class T>
using tile_fn = void (*)(const tile<T>&);

/// The tile kernels of the instruction set in use, for sums in `T` and b stored as `W`.
template <class T, class W>
struct tile_table {
    /// Tiles are 1, 2, 4 or 6 rows tall: [rows / 2][vectors - 1]. For 16-bit b there are only
    /// those of full width and up to 4 rows, as taller blocks of it are widened once instead.
    tile_fn<T> by_size[4][4] = {};
    tile_fn<T> wide_row = nullptr;

    static const tile_table& get() {
        static const tile_table table = for_active_isa([](auto set) { return tile_table(set); });
        return table;
    }

private:
    template <class Isa>
    explicit tile_table(Isa) {
        wide_row = compiled_for<tile_kernel<T, W, 1, wide_vectors>, Isa>();
        add_width<Isa, panel_vectors<Isa>>();
    }

    template <class Isa, int Vectors>
    void add_width() {
        by_size[0][Vectors - 1] = compiled_for<tile_kernel<T, W, 1, Vectors>, Isa>();
        by_size[1][Vectors - 1] = compiled_for<tile_kernel<T, W, 2, Vectors>, Isa>();
        by_size[2][Vectors - 1] = compiled_for<tile_kernel<T, W, 4, Vectors>, Isa>();
        if constexpr (std::same_as<T, W>) {
            by_size[3][Vectors - 1] = compiled_for<tile_kernel<T, W, 6, Vectors>, Isa>();
            if constexpr (Vectors > 1) add_width<Isa, Vectors - 1>();
        }
    }
};

/// The height of the next tile when `rows` are left. Eight go as 4 + 4, which beats 6 + 2.
inline int tile_height(index_t rows) {
    if (rows >= most_tile_rows && rows != 8) return most_tile_rows;
    return rows >= 4 ? 4 : (rows >= 2 ? 2 : 1);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
