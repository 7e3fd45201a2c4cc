// The layout in which tiles read the right-hand matrix: panels of a few vectors' width, one after
// another, each stored row by row. The last may be narrower, and is padded with zeros.
#pragma once

#include <tessel/backend/cpu/product_tile.hpp>
#include <tessel/backend/cpu/queue.hpp>
#include <tessel/backend/cpu/transpose.hpp>
#include <tessel/backend/shared/product.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

struct panel_format {
    index_t lanes;
    index_t width;

    template <class T>
    static panel_format of() {
        return for_active_isa([]<class Isa>(Isa) {
            constexpr index_t n = Isa::vector_bytes / sizeof(compute_t<T>);
            return panel_format{n, n * panel_vectors<Isa>};
        });
    }

    /// The stored width of the panel that starts `columns_left` before the matrix ends.
    index_t stored_width(index_t columns_left) const {
        return columns_left >= width ? width : round_up(columns_left, lanes);
    }
};

/// Copies `source`, at most a panel wide, to a panel `width` wide.
template <class To>
void fill_panel(copy_block_fn<To> copy, To* panel, index_t width, const block_source& source) {
    if (source.columns < width) std::fill_n(panel, source.rows * width, To{});
    copy(panel, width, source);
}

template <class T>
index_t packed_size(const queue&, index_t k, index_t n) {
    return k * round_up(n, panel_format::of<T>().lanes);
}

template <class T>
void pack_matrix(queue& q, T* packed, matrix<const T> b, index_t k, index_t n) {
    const auto format = panel_format::of<T>();
    const auto copy = compiled<copy_block_kernel<T, T>>();
    q.submit([=] {
        const index_t grain = ceil_div(task_elements, k * format.width) * format.width;
        parallel_ranges(n, grain, [&](index_t begin, index_t end) {
            for (index_t j = begin; j < end; j += format.width) {
                fill_panel(copy, packed + j * k, format.stored_width(n - j),
                           {b.at(0, 0, j), b.row_stride, b.column_stride, k,
                            std::min(format.width, n - j)});
            }
        });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
