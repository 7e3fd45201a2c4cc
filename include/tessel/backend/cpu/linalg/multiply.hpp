// Products of blocks on one thread, with the GEMM's microkernels.
//
// A factorisation makes many products, most of them small, from inside its own tasks. The GEMM's
// driver would plan each one and ask for scratch, so this is a plainer loop around the same tiles.
// A is read in place with any strides. B is packed a block at a time, unless it is row-major and
// too little used to repay that.
#pragma once

#include <tessel/backend/cpu/gemm/shared_double_kernels.hpp>
#include <tessel/backend/cpu/linalg/block.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// One thread's means to copy and multiply blocks. The rows of every output must be contiguous.
template <class T>
class worker {
public:
    static constexpr index_t packed_elements = 1 << 16;
    static constexpr index_t spare_elements = 1 << 15;
    static constexpr index_t scratch_elements = packed_elements + spare_elements;

    explicit worker(T* scratch) : kernel_(&multiply_add_microkernel<T>()), scratch_(scratch) {}

    /// Scratch that the worker itself leaves alone.
    T* spare() const { return scratch_ + packed_elements; }

    void copy(const block<T>& to, const block<const T>& from) const {
        kernel_->pack_b(to.data, to.row_stride,
                        {from.data, from.row_stride, from.column_stride, from.rows, from.columns});
    }

    /// c = alpha a b + beta c. With beta 0, c is not read. If a has no columns, beta must be 1.
    TESSEL_OUTLINE void multiply(const block<T>& c, T alpha, const block<const T>& a,
                                 const block<const T>& b, T beta) const {
        if (c.is_empty() || a.is_empty()) return;
        tile<T> t = blank;
        t.alpha = alpha;
        const index_t lanes = kernel_->format.lanes;
        const bool is_narrow = c.columns < lanes;
        const bool takes_dots = is_narrow && a.column_stride == 1 && a.columns >= 4 * lanes;
        const index_t depth = even_part(a.columns, takes_dots ? deepest_dots : deepest, 1);
        for (index_t k = 0; k < a.columns; k += depth) {
            t.depth = std::min(depth, a.columns - k);
            t.beta = k == 0 ? beta : 1;
            const block<const T> left = a.column_range(k, t.depth);
            const block<const T> right = b.row_range(k, t.depth);
            if (!is_narrow) {
                multiply_wide(t, c, left, right);
            } else if (takes_dots && t.depth >= lanes) {
                multiply_by_dots(t, c, left, right);
            } else {
                multiply_padded(t, c, left, right);
            }
        }
    }

    /// c -= a b
    void subtract_product(const block<T>& c, const block<const T>& a,
                          const block<const T>& b) const {
        multiply(c, -1, a, b, 1);
    }

private:
    static constexpr index_t deepest = 256;
    static constexpr index_t deepest_dots = 2048;
    /// This many rows of A meet one panel of B, which stays in L1, before they move to the next.
    static constexpr index_t band_rows = 8 * index_t{most_tile_rows};
    static constexpr tile<T> blank{}; // copying this is faster than zeroing a tile

    /// Runs the tiles down one panel of B, which `t` describes, for all the rows of `a`.
    void run_tiles(tile<T>& t, T* c, index_t c_stride, const block<const T>& a,
                   index_t vectors) const {
        const tile_table<T>& tiles = *kernel_->tiles;
        for (index_t i = 0; i < a.rows; i += t.rows * t.repeats) {
            t.rows = strip_rows(a.rows - i, most_tile_rows, 1);
            const index_t whole = (a.rows - i) / most_tile_rows;
            const bool has_rest = whole * most_tile_rows < a.rows - i;
            t.repeats = t.rows == most_tile_rows ? std::max<index_t>(whole - has_rest, 1) : 1;
            t.set_a(a.row(i), a.row_stride, a.column_stride);
            t.set_c(c + i * c_stride, c_stride);
            tiles.sized(t.rows, vectors)(t);
        }
    }

    void multiply_wide(tile<T>& t, const block<T>& c, const block<const T>& a,
                       const block<const T>& b) const {
        const panel_format& format = kernel_->format;
        const bool is_compact = b.row_stride <= 160 || t.depth <= 16;
        const bool packs = b.column_stride != 1 || (c.rows > 24 && !is_compact);
        const index_t widest = packs ? (packed_elements / t.depth) & -format.width : c.columns;
        t.prefetches = a.column_stride == 1 && c.rows * c.row_stride >= 1 << 16;
        for (index_t first = 0; first < c.columns; first += widest) {
            const index_t end = std::min(first + widest, c.columns);
            for (index_t i = 0; i < c.rows; i += band_rows) {
                const block<const T> band = a.row_range(i, std::min(band_rows, c.rows - i));
                for (index_t j = first; j < end; j += format.width) {
                    const index_t width = format.stored_width(end - j);
                    t.overlap = static_cast<int>(std::max<index_t>(j + width - end, 0));
                    T* const panel = scratch_ + (packs ? (j - first) * t.depth : 0);
                    if (packs && i == 0) {
                        pack_panel(kernel_->pack_b, format, panel,
                                   {&b(0, j), b.row_stride, b.column_stride, 0, sizeof(T)}, 0,
                                   t.depth, width - t.overlap);
                    }
                    t.b = packs ? panel : &b(0, j);
                    t.b_step = packs ? width : b.row_stride;
                    t.b_overlap = packs ? 0 : t.overlap;
                    run_tiles(t, &c(i, j), c.row_stride, band, format.vectors_in(width));
                }
            }
        }
    }

    /// For a result that is narrower than a vector, if the rows of A are contiguous.
    void multiply_by_dots(tile<T>& t, const block<T>& c, const block<const T>& a,
                          const block<const T>& b) const {
        const dot_table<T>& dots = *kernel_->dots.plain;
        t.b = b.data;
        t.b_panel_stride = b.column_stride;
        if (b.row_stride != 1) {
            t.b = scratch_;
            t.b_panel_stride = padded_stride<T>(t.depth);
            copy({scratch_, c.columns, t.depth, t.b_panel_stride}, b.transposed());
        }
        for (index_t i = 0; i < c.rows; i += t.rows) {
            t.rows = strip_rows(c.rows - i, dots.most_rows, 1);
            t.set_a(a.row(i), a.row_stride, 1);
            t.set_c(c.row(i), c.row_stride);
            dots.by_rows[t.rows - 1](t, c.columns);
        }
    }

    /// For any other narrow result. B is padded to a vector, and the sums go through scratch.
    void multiply_padded(tile<T> t, const block<T>& c, const block<const T>& a,
                         const block<const T>& b) const {
        const index_t lanes = kernel_->format.lanes;
        const block<T> sums{scratch_ + t.depth * lanes, band_rows, lanes, lanes};
        std::fill_n(scratch_, t.depth * lanes, T{});
        copy({scratch_, t.depth, c.columns, lanes}, b);
        t.b = scratch_;
        t.b_step = lanes;
        const T beta = std::exchange(t.beta, 0);
        for (index_t first = 0; first < c.rows; first += band_rows) {
            const index_t rows = std::min(band_rows, c.rows - first);
            run_tiles(t, sums.data, lanes, a.row_range(first, rows), 1);
            for (index_t j = 0; j < c.columns; ++j) {
                for (index_t i = 0; i < rows; ++i) {
                    T& result = c(first + i, j);
                    result = beta != 0 ? sums(i, j) + beta * result : sums(i, j);
                }
            }
        }
    }

    const microkernel<T>* kernel_;
    T* scratch_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg
