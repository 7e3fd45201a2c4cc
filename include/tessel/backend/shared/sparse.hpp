// A product of a sparse matrix and a dense one, as both back ends take it.
#pragma once

#include <tessel/core/config.hpp>

#include <cstdint>

namespace tessel::detail {

/// Compressed sparse rows. Row i has the entries from `offsets[i]` up to `offsets[i + 1]`, whose
/// columns are in range and differ.
template <class T>
struct csr_view {
    index_t rows;
    index_t columns;
    index_t entries;
    const std::int32_t* offsets;
    const std::int32_t* indices;
    const T* values;
};

/// y [rows, width] = a x [columns, width], with y and x contiguous.
template <class T>
struct csr_product {
    csr_view<T> a;
    T* y;
    const T* x;
    index_t width = 1;
};

} // namespace tessel::detail
