// Packing of B, the right-hand matrix of a GEMM, into the order in which the microkernel reads it.
//
// B is cut into vertical panels, each as wide as a microkernel tile. The panels are stored one
// after another and each is row-major, so the microkernel reads memory sequentially. The last panel
// may be narrower, and its last vector is shifted left to end where the matrix does. A matrix
// narrower than one vector is packed column-major instead, for the dot-product kernel.
#pragma once

#include <tessel/backend/cpu/gemm/microkernel.hpp>
#include <tessel/backend/cpu/launch/transpose.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/gemm.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The elements in a SIMD vector and in a row of a panel. Both are powers of two.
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

/// Copies `source` into rows that are `width` wide, and pads each row with zeros.
template <class To>
void copy_padded(copy_block_fn<To> copy, To* rows, index_t width, const block_source& source) {
    if (source.columns < width) std::fill_n(rows, source.rows * width, To{});
    copy(rows, width, source);
}

/// Packs `rows` x `columns` of `b` into one panel. If `columns` is not a multiple of the vector,
/// the last vector overlaps earlier columns, so the matrix must have a whole vector that ends
/// there.
template <class To, class From>
void pack_panel(copy_block_fn<To> copy, const panel_format& format, To* panel,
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
                pack_panel<T, T>(copy, format, packed + j * k,
                                 {b.at(0, 0, j), b.row_stride, b.column_stride}, k,
                                 std::min(format.width, n - j));
            }
        });
    });
}

/// Normalises the operands. A packed B that is narrower than a vector is really a column-major
/// matrix, so it is described as one.
template <class In>
gemm_operands<In> with_plain_columns(gemm_operands<In> p, const panel_format& format) {
    if (p.k == 0) { // the pointers may be null, so zero the strides that offset them
        p.a = p.b = {};
        p.b_is_packed = false;
    } else if (p.b_is_packed && p.n < format.lanes) {
        p.b = {p.b.data, 1, p.k, 0};
        p.b_is_packed = false;
    }
    return p;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
