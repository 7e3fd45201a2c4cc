// A rectangular part of a matrix, which is what the dense factorisations pass around.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/shared/gemm.hpp>

#include <algorithm>
#include <concepts>
#include <type_traits>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// Strides are in elements.
template <class T>
struct block {
    T* data;
    index_t rows;
    index_t columns;
    index_t row_stride;
    index_t column_stride = 1;

    T* row(index_t i) const { return data + i * row_stride; }
    T& operator()(index_t i, index_t j) const { return data[i * row_stride + j * column_stride]; }
    bool is_empty() const { return rows == 0 || columns == 0; }

    /// An empty part keeps the pointer, because its corner may lie outside the matrix.
    block part(index_t i, index_t j, index_t height, index_t width) const {
        T* const corner = height > 0 && width > 0 ? &(*this)(i, j) : data;
        return {corner, height, width, row_stride, column_stride};
    }

    block row_range(index_t first, index_t count) const { return part(first, 0, count, columns); }
    block column_range(index_t first, index_t count) const { return part(0, first, rows, count); }

    /// Everything below and to the right of (i, j), that element included.
    block from(index_t i, index_t j) const { return part(i, j, rows - i, columns - j); }

    block transposed() const { return {data, columns, rows, column_stride, row_stride}; }

    /// It is a template because nvcc would otherwise warn that a const block converts to itself.
    template <std::same_as<const T> Const>
        requires(!std::is_const_v<T>)
    operator block<Const>() const {
        return {data, rows, columns, row_stride, column_stride};
    }
};

/// A parameter that takes a `block<T>` too, and leaves `T` to be deduced from the others.
template <class T>
using const_block = std::type_identity_t<block<const T>>;

template <class T>
block<T> block_of(const matrix<T>& batch, index_t index, index_t rows, index_t columns) {
    return {batch.at(index, 0, 0), rows, columns, batch.row_stride, batch.column_stride};
}

template <class T>
inline constexpr index_t per_cache_line = cache_line / sizeof(T);

/// A stride for rows of scratch. It is an odd number of cache lines, so that a column spreads over
/// all the sets of a cache.
template <class T>
constexpr index_t padded_stride(index_t columns) {
    return ((columns + per_cache_line<T> - 1) / per_cache_line<T> | 1) * per_cache_line<T>;
}

/// Zeroes a block whose rows are contiguous.
template <class T>
void clear(const block<T>& x) {
    if (x.is_empty()) return;
    for (index_t i = 0; i < x.rows; ++i) std::fill_n(x.row(i), x.columns, T{});
}

template <class T>
void set_identity(const block<T>& x) {
    clear(x);
    for (index_t i = 0; i < std::min(x.rows, x.columns); ++i) x(i, i) = 1;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg
