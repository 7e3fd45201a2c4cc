// The layout in which tiles read the right-hand matrix: panels of a few vectors' width, one after
// another, each stored row by row. The last may be narrower, and its last vector ends where the
// matrix does. A matrix that is narrower than a vector is packed column by column instead.
#pragma once

#include <tessel/backend/cpu/gemm/microkernel.hpp>
#include <tessel/backend/cpu/launch/transpose.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/gemm.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Both are powers of two.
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

    index_t in_whole_vectors(index_t columns) const { return (columns + lanes - 1) & -lanes; }
    index_t vectors_in(index_t columns) const { return columns >> __builtin_ctzll(lanes); }

    /// The stored width of the panel that starts `columns_left` before the matrix ends.
    index_t stored_width(index_t columns_left) const {
        return std::min(width, in_whole_vectors(columns_left));
    }
};

/// Copies `source` to rows `width` wide, with zeros after it.
template <class To>
void copy_padded(copy_block_fn<To> copy, To* rows, index_t width, const block_source& source) {
    if (source.columns < width) std::fill_n(rows, source.rows * width, To{});
    copy(rows, width, source);
}

/// Copies the `columns` of b, at most a panel's and at least a vector from its left edge.
template <class To, class From>
void fill_panel(copy_block_fn<To> copy, const panel_format& format, To* panel,
                const matrix<const From>& b, index_t rows, index_t columns) {
    const index_t width = format.stored_width(columns);
    const index_t whole = columns & -format.lanes;
    if (whole > 0) copy(panel, width, {b.data, b.row_stride, b.column_stride, rows, whole});
    if (whole == columns) return;
    copy(panel + whole, width,
         {b.at(0, 0, columns - format.lanes), b.row_stride, b.column_stride, rows, format.lanes});
}

template <class T>
index_t packed_size(const queue&, index_t k, index_t n) {
    return k * panel_format::of<T>().in_whole_vectors(n);
}

template <class T>
void pack_matrix(queue& q, T* packed, matrix<const T> b, index_t k, index_t n) {
    const auto format = panel_format::of<T>();
    const auto copy = best_kernel<copy_block_kernel<T, T>>();
    q.submit([=] {
        if (n < format.lanes) return copy(packed, k, {b.data, b.column_stride, b.row_stride, n, k});
        const index_t grain = ceil_div(task_elements, k * format.width) * format.width;
        parallel_ranges(n, grain, [&](index_t begin, index_t end) {
            for (index_t j = begin; j < end; j += format.width) {
                fill_panel<T, T>(copy, format, packed + j * k,
                                 {b.at(0, 0, j), b.row_stride, b.column_stride}, k,
                                 std::min(format.width, n - j));
            }
        });
    });
}

/// `p`, with packed weights that are not in panels described as the matrix that they are.
template <class In>
gemm_operands<In> with_plain_columns(gemm_operands<In> p, const panel_format& format) {
    if (p.k == 0) { // the factors' pointers may be null, and must take no offset
        p.a = p.b = {};
        p.b_is_packed = false;
    } else if (p.b_is_packed && p.n < format.lanes) {
        p.b = {p.b.data, 1, p.k, 0};
        p.b_is_packed = false;
    }
    return p;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
