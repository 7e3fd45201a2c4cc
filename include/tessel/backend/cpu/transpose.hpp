// Copies of matrix blocks between layouts.
#pragma once

#include <tessel/backend/cpu/simd.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Interleaves the lanes of `a` and `b`. The indices are spelt out because nvcc mistranslates a
/// parameter pack here.
template <int Lanes, class V>
TESSEL_HOST_INLINE void zip(V& low, V& high, const V& a, const V& b) {
    // clang-format off
    if constexpr (Lanes == 2) {
        low = __builtin_shufflevector(a, b, 0, 2);
        high = __builtin_shufflevector(a, b, 1, 3);
    } else if constexpr (Lanes == 4) {
        low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
        high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    } else if constexpr (Lanes == 8) {
        low = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        high = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        low = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        high = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
    // clang-format on
}

/// Transposes a square of one vector's width in registers, widening 16-bit floats.
template <class Isa, class From>
TESSEL_HOST_INLINE void transpose_square(compute_t<From>* to, index_t to_stride, const From* from,
                                         index_t from_stride) {
    using T = compute_t<From>;
    constexpr int n = lanes<Isa, T>;
    vec<Isa, T> rows[n];
    TESSEL_UNROLL
    for (int i = 0; i < n; ++i) load<Isa>(rows[i], from + i * from_stride);
    TESSEL_UNROLL
    for (int round = 0; round < __builtin_ctz(n); ++round) {
        vec<Isa, T> mixed[n];
        TESSEL_UNROLL
        for (int i = 0; i < n / 2; ++i)
            zip<n>(mixed[2 * i], mixed[2 * i + 1], rows[i], rows[i + n / 2]);
        TESSEL_UNROLL
        for (int i = 0; i < n; ++i) rows[i] = mixed[i];
    }
    TESSEL_UNROLL
    for (int i = 0; i < n; ++i) store<Isa>(to + i * to_stride, rows[i]);
}

/// A block of a matrix of unnamed element type. Strides are in elements.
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
        const auto [data, row_stride, column_stride, rows, columns] = source;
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
                for (index_t j = 0; j < vector_columns; j += n) {
                    for (index_t i = 0; i < vector_rows; i += n) {
                        transpose_square<Isa>(to + i * to_stride + j, to_stride,
                                              from + i + j * column_stride, column_stride);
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
