// Copies a block of a matrix from any strides to row-major order, converting its type if needed.
// GEMM packing and transposes are both built on this. A row-major source is copied in vectors, a
// column-major one is transposed in registers one square at a time, and the edges and all other
// layouts are copied element by element.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <algorithm>
#include <utility>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The lane of two concatenated vectors of `n` lanes that goes to `lane` of the low (0) or the high
/// (1) `half` of their interleaving. Each `group` of lanes is interleaved apart, `unit` at a time.
constexpr int zip_source(int n, int group, int unit, int half, int lane) {
    const int place = lane % group / unit;
    return place % 2 * n + lane / group * group + half * group / 2 + place / 2 * unit + lane % unit;
}

template <int Group, int Unit, class V, int... Lane>
TESSEL_HOST_INLINE void zip_lanes(V& low, V& high, const V& a, const V& b,
                                  std::integer_sequence<int, Lane...>) {
    constexpr int n = sizeof...(Lane);
#ifdef __clang__
    low = __builtin_shufflevector(a, b, zip_source(n, Group, Unit, 0, Lane)...);
    high = __builtin_shufflevector(a, b, zip_source(n, Group, Unit, 1, Lane)...);
#else // nvcc 12 lacks __builtin_shufflevector
    using word = std::conditional_t<sizeof(V) / n == 4, std::int32_t, std::int64_t>;
    const typename vector_of<word, n>::type first_halves = {zip_source(n, Group, Unit, 0, Lane)...};
    const typename vector_of<word, n>::type second_halves = {
        zip_source(n, Group, Unit, 1, Lane)...};
    low = __builtin_shuffle(a, b, first_halves);
    high = __builtin_shuffle(a, b, second_halves);
#endif
}

/// Interleaves the lanes of `a` and `b`. See `zip_source` for the other parameters.
template <int Lanes, int Group = Lanes, int Unit = 1, class V>
TESSEL_HOST_INLINE void zip(V& low, V& high, const V& a, const V& b) {
    zip_lanes<Group, Unit>(low, high, a, b, std::make_integer_sequence<int, Lanes>{});
}

/// Reorders `Rows` vectors so that memory order runs down their columns, in log2(Rows) rounds of
/// interleaving. Each round moves one bit of a lane's row number to the bottom of its address.
template <int Lanes, int Rows, int Group = Lanes, class V>
TESSEL_HOST_INLINE void interleave_rows(V* rows) {
    TESSEL_UNROLL
    for (int round = 0; round < __builtin_ctz(Rows); ++round) {
        V mixed[Rows];
        TESSEL_UNROLL
        for (int i = 0; i < Rows / 2; ++i)
            zip<Lanes, Group>(mixed[2 * i], mixed[2 * i + 1], rows[i], rows[i + Rows / 2]);
        TESSEL_UNROLL
        for (int i = 0; i < Rows; ++i) rows[i] = mixed[i];
    }
}

/// Transposes a square of vectors in registers.
template <int Lanes, class V>
TESSEL_HOST_INLINE void transpose_vectors(V (&rows)[Lanes]) {
    if constexpr (sizeof(V) == 32) {
        // AVX2 needs two instructions for a shuffle that mixes lanes across the middle of a vector.
        // So the four quadrants are transposed in place, and then two of them are swapped.
        constexpr int half = Lanes / 2;
        interleave_rows<Lanes, half, half>(rows);
        interleave_rows<Lanes, half, half>(rows + half);
        TESSEL_UNROLL
        for (int i = 0; i < half; ++i) {
            const V upper = rows[i], lower = rows[i + half];
            zip<Lanes, Lanes, half>(rows[i], rows[i + half], upper, lower);
        }
    } else {
        interleave_rows<Lanes, Lanes>(rows);
    }
}

/// Transposes an n x n square, where n is the number of lanes. 16-bit floats are converted to
/// float.
template <class Isa, class From>
TESSEL_HOST_INLINE void transpose_square(compute_t<From>* to, index_t to_stride, const From* from,
                                         index_t from_stride) {
    using T = compute_t<From>;
    constexpr int n = lanes<Isa, T>;
    vec<Isa, T> rows[n];
    TESSEL_UNROLL
    for (int i = 0; i < n; ++i) load<Isa>(rows[i], from + i * from_stride);
    transpose_vectors(rows);
    TESSEL_UNROLL
    for (int i = 0; i < n; ++i) store<Isa>(to + i * to_stride, rows[i]);
}

/// A block of a matrix whose element type is erased. Strides are in elements.
struct block_source {
    const void* data;
    index_t row_stride;
    index_t column_stride;
    index_t rows;
    index_t columns;
};

/// Copies a block in any layout to rows that start `to_stride` apart.
template <class To, class From>
struct copy_block_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(To* to, index_t to_stride, const block_source& source) {
        auto [data, row_stride, column_stride, rows, columns] = source;
        // The rows of a packed panel are so short that a loop over each would cost more than the
        // conversion. They have no gaps, so they are taken as one.
        if (column_stride == 1 && row_stride == columns && to_stride == columns)
            columns *= std::exchange(rows, 1);
        const auto* const from = static_cast<const From*>(data);
        index_t vector_rows = 0;
        index_t vector_columns = 0;
        if constexpr (std::same_as<To, compute_t<From>> && (sizeof(To) == 4 || sizeof(To) == 8)) {
            constexpr int n = lanes<Isa, To>;
            vector_columns = columns / n * n;
            if (column_stride == 1) {
                vector_rows = rows;
                for (index_t i = 0; i < rows; ++i) {
                    for (index_t j = 0; j < vector_columns; j += n) {
                        vec<Isa, To> v;
                        load<Isa>(v, from + i * row_stride + j);
                        store<Isa>(to + i * to_stride + j, v);
                    }
                }
            } else if (row_stride == 1) {
                vector_rows = rows / n * n;
                // A cache line of the result is filled at once, as with a stride that is a power of
                // two it would be evicted before the next sweep came back to it.
                constexpr index_t line = cache_line / sizeof(To);
                for (index_t first = 0; first < vector_columns; first += line) {
                    const index_t end = std::min(first + line, vector_columns);
                    for (index_t i = 0; i < vector_rows; i += n) {
                        for (index_t j = first; j < end; j += n) {
                            transpose_square<Isa>(to + i * to_stride + j, to_stride,
                                                  from + i + j * column_stride, column_stride);
                        }
                    }
                }
            }
        }
        for (index_t i = vector_columns == columns ? vector_rows : 0; i < rows; ++i) {
            for (index_t j = i < vector_rows ? vector_columns : 0; j < columns; ++j) {
                to[i * to_stride + j] = convert<To>(from[i * row_stride + j * column_stride]);
            }
        }
    }
};

template <class To>
using copy_block_fn = void (*)(To*, index_t, const block_source&);

} // namespace tessel::detail::host::inline TESSEL_BUILD
