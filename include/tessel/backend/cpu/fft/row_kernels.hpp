// The kernels around the passes: copies and transposes of tiles, and the steps along a row that
// real transforms and Bluestein's method need. They take any extents.
#pragma once

#include <tessel/backend/cpu/fft/passes.hpp>
#include <tessel/backend/cpu/simd/partial.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// Copies the first `bytes` of each row, which are less than a vector. `pads` fills the rest of the
/// target's vector with zeros, as what was there could be subnormal, and slow.
struct copy_edge {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(byte_rows to, byte_rows from, index_t rows, index_t bytes,
                                       bool pads) {
        const first_bytes<Isa> part(bytes);
        for (index_t row = 0; row < rows; ++row) {
            widest_vector<Isa, float> x;
            part.load(x.parts, from[row]);
            pads ? x.store(to[row]) : part.store(to[row], x.parts);
        }
    }
};

struct transpose_operands {
    byte_rows to;
    byte_rows from;
    index_t rows; ///< of the source
    index_t columns;
    /// If not null, each number is first turned by an angle. The table has a vector of cosines and
    /// one of sines for each [vector of columns][row], with the rows padded to whole squares.
    const std::byte* angles = nullptr;
    /// If not null, `angles` holds only one vector of columns. This table has the root of unity
    /// that each [vector of columns][row] is turned by in addition.
    const std::byte* offsets = nullptr;
    bool inverse = false;
    lookahead ahead = {};
};

template <class T>
struct transpose_tile {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const transpose_operands* operands) {
        using V = widest_vector<Isa, T>;
        constexpr index_t side = V::lanes, size = 2 * sizeof(T);
        transpose_operands o = *operands;
        if (o.angles == nullptr && o.rows >= side && o.columns >= side) return whole_squares<V>(o);
        const rotation<V> turn(o.inverse);
        for (index_t column = 0; column < o.columns; column += side) {
            if (o.offsets != nullptr) o.angles = operands->angles;
            for (index_t row = 0; row < o.rows; row += side) {
                const index_t height = o.rows - row, width = o.columns - column;
                const bool is_whole = side == 1 || (height >= side && width >= side);
                const std::byte* source = o.from[row] + column * size;
                std::byte* target = o.to[column] + row * size;
                if (o.ahead.read != 0) prefetch_rows<side>(source, o.ahead.read, o.from.stride);
                if (o.ahead.write != 0) prefetch_rows<side>(target, o.ahead.write, o.to.stride);
                V x[side];
                if (is_whole) {
                    TESSEL_UNROLL
                    for (int i = 0; i < side; ++i) {
                        if (i > 0) step_by(source, o.from.stride);
                        x[i] = V::load(source);
                    }
                } else {
                    const first_bytes<Isa> part(width * size);
                    TESSEL_UNROLL
                    for (int i = 0; i < side; ++i) {
                        if (i > 0 && i < height) step_by(source, o.from.stride);
                        V edge; // apart, so that `x` stays in registers if Clang calls `load`
                        part.load(edge.parts, source);
                        x[i] = edge; // the last row stands in for missing ones
                    }
                }
                if (o.angles != nullptr) turn_square(x, o, turn);
                V::transpose(x);
                if (is_whole) {
                    TESSEL_UNROLL
                    for (int i = 0; i < side; ++i) {
                        if (i > 0) step_by(target, o.to.stride);
                        x[i].store(target);
                    }
                } else {
                    const first_bytes<Isa> part(height * size);
                    TESSEL_UNROLL
                    for (int i = 0; i < side; ++i) {
                        const V edge = x[i];
                        if (i < width) part.store(target + i * o.to.stride, edge.parts);
                    }
                }
            }
        }
    }

private:
    /// The last square of each direction overlaps the one before. That needs no masked stores,
    /// which take 12 cycles each on AMD's Zen 3.
    template <class V>
    TESSEL_HOST_INLINE static void whole_squares(const transpose_operands& o) {
        constexpr index_t side = V::lanes, size = 2 * sizeof(T);
        const index_t last_row = o.rows - side, last_column = o.columns - side;
        const bool prefetches = o.ahead.read != 0 || o.ahead.write != 0;
        for (index_t column = 0;; column = std::min(column + side, last_column)) {
            for (index_t row = 0;; row = std::min(row + side, last_row)) {
                const std::byte* source = o.from[row] + column * size;
                std::byte* target = o.to[column] + row * size;
                if (prefetches) {
                    if (o.ahead.read != 0) prefetch_rows<side>(source, o.ahead.read, o.from.stride);
                    if (o.ahead.write != 0) prefetch_rows<side>(target, o.ahead.write, o.to.stride);
                }
                V x[side];
                TESSEL_UNROLL
                for (int i = 0; i < side; ++i) x[i] = V::load(source + i * o.from.stride);
                V::transpose(x);
                TESSEL_UNROLL
                for (int i = 0; i < side; ++i) x[i].store(target + i * o.to.stride);
                if (row == last_row) break;
            }
            if (column == last_column) return;
        }
    }

    /// Moves the tables on to the next square.
    template <class V>
    TESSEL_HOST_INLINE static void turn_square(V* x, transpose_operands& o,
                                               const rotation<V>& turn) {
        const byte_rows cosines{const_cast<std::byte*>(o.angles), 2 * V::bytes};
        const byte_rows sines = cosines.from(0, V::bytes);
        o.angles = cosines[V::lanes];
        if (o.offsets == nullptr) {
            TESSEL_UNROLL
            for (int i = 0; i < V::lanes; ++i)
                x[i] = turn.turned(x[i], V::load(cosines[i]), V::load(sines[i]));
            return;
        }
        const T* offset = reinterpret_cast<const T*>(o.offsets);
        o.offsets += V::bytes;
        TESSEL_UNROLL
        for (int i = 0; i < V::lanes; ++i, offset += 2) {
            const V c = V::load(cosines[i]), s = V::load(sines[i]);
            x[i] = turn.turned(x[i], (c * offset[0]).minus(s, offset[1]),
                               (s * offset[0]).plus(c, offset[1]));
        }
    }
};

struct row_operands {
    std::byte* to;
    const std::byte* from;
    const std::byte* factors; ///< a complex number for each position
    index_t length;
    double scale = 1;
    bool inverse = false;
    lookahead ahead = {}; ///< only for `untangle_row`
};

/// to = from * factors * scale, from `begin` up to `end`. The forward direction takes the factors'
/// conjugates, as everywhere. It may work in place.
template <class T>
struct multiply_row {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const row_operands* operands, index_t begin, index_t end) {
        using V = widest_vector<Isa, T>;
        constexpr index_t size = 2 * sizeof(T);
        const row_operands o = *operands;
        const rotation<V> turn(o.inverse);
        const auto scale = static_cast<T>(o.scale);
        index_t at = begin * size;
        for (; at + V::bytes <= end * size; at += V::bytes) {
            const V w = V::load(o.factors + at);
            turn.turned(V::load(o.from + at) * scale, w.reals(), w.imaginaries()).store(o.to + at);
        }
        if (at == end * size) return;
        const first_bytes<Isa> part(end * size - at);
        V x, w;
        part.load(x.parts, o.from + at);
        part.load(w.parts, o.factors + at);
        x = turn.turned(x * scale, w.reals(), w.imaginaries());
        part.store(o.to + at, x.parts);
    }
};

/// Takes 2 n real numbers as n complex ones, and converts between the spectra of the two, where n
/// is `length`. Bins k and n - k depend only on each other, and are done together, for k from
/// `begin` up to `end`, within [0, n / 2]. Factor k is the root of unity for 1/4 + k / 2n of a
/// circle.
template <class T>
struct untangle_row {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const row_operands* operands, index_t begin, index_t end) {
        using V = widest_vector<Isa, T>;
        const row_operands o = *operands;
        if (begin == 0) {
            outer_bins(o);
            ++begin;
        }
        if (end - begin < V::lanes) return inner_bins<complex_vector<T, 1>>(o, begin, end);
        inner_bins<V>(o, begin, end);
    }

private:
    /// Bins 0 and n are real. Whatever imaginary parts they are given are ignored.
    TESSEL_HOST_INLINE static void outer_bins(const row_operands& o) {
        const T* const from = reinterpret_cast<const T*>(o.from);
        T* const to = reinterpret_cast<T*>(o.to);
        const auto scale = static_cast<T>(o.scale);
        const T a = from[0], b = from[o.inverse ? 2 * o.length : 1];
        to[0] = (a + b) * scale;
        to[o.inverse ? 1 : 2 * o.length] = (a - b) * scale;
        if (!o.inverse) to[1] = to[2 * o.length + 1] = 0;
    }

    template <class V>
    TESSEL_HOST_INLINE static void inner_bins(const row_operands& o, index_t begin, index_t end) {
        constexpr index_t size = 2 * sizeof(T);
        const rotation<V> turn(o.inverse);
        const auto scale = static_cast<T>(o.inverse ? o.scale : o.scale / 2);
        const V signs = V::plus_minus(), conjugate_scale = signs * scale;
        for (index_t next = begin; next < end; next += V::lanes) {
            const index_t k = std::min<index_t>(next, end - V::lanes); // the last may overlap
            const index_t low = k * size, high = (o.length - k - V::lanes + 1) * size;
            if (o.ahead.read != 0) prefetch_rows<2>(o.from + low, o.ahead.read, high - low);
            if (o.ahead.write != 0) prefetch_rows<2>(o.to + low, o.ahead.write, high - low);
            const V a = V::load(o.from + low), b = V::load(o.from + high).reversed();
            const V w = V::load(o.factors + low);
            const V even = a.plus(b, signs);
            const V odd = turn.turned(a.minus(b, signs), w.reals(), w.imaginaries());
            ((even + odd) * scale).store(o.to + low);
            (even - odd).times(conjugate_scale).reversed().store(o.to + high);
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
