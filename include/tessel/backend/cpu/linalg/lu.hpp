// Blocked LU with partial pivoting, on a row-major matrix, in which swapping rows is cheap.
//
// A panel of columns is copied to compact scratch, and factorised there by Toledo's recursion down
// to the leaves of lu_leaf.hpp. For each later block of columns, one task then swaps the rows,
// solves for its part of U and subtracts a product. The swaps reach the earlier blocks only at the
// end.
#pragma once

#include <tessel/backend/cpu/linalg/lu_leaf.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// Swaps row i with row `pivots[i]`, for each i from `first` up to `end`.
template <class T>
struct swap_rows_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(block<T> x, const std::int32_t* pivots, index_t first,
                                       index_t end) {
        constexpr int n = lanes<Isa, T>;
        for (index_t i = first; i < end; ++i) {
            if (pivots[i] == i) continue;
            T* const upper = x.row(i);
            T* const lower = x.row(pivots[i]);
            const T* const later = x.row(pivots[std::min(i + 2, end - 1)]);
            index_t j = 0;
            for (; j + n <= x.columns; j += n) {
                vec<Isa, T> a;
                vec<Isa, T> b;
                prefetch<cache::l1>(later + j, 0);
                load<Isa>(a, upper + j);
                load<Isa>(b, lower + j);
                store<Isa>(upper + j, b);
                store<Isa>(lower + j, a);
            }
            for (; j < x.columns; ++j) std::swap(upper[j], lower[j]);
        }
    }
};

template <class T>
class blocked_lu {
public:
    static index_t workspace_for(index_t m, index_t n) {
        const index_t width = panel_width(m, n);
        return leaf_size * leaf_stride(m) + (n > width ? 2 * m * padded_stride<T>(width) : 0);
    }

    blocked_lu(const block<const T>& input, T* factors, std::int32_t* pivots, T* workspace)
        : input_(input), a_{factors, input.rows, input.columns, input.columns}, pivots_(pivots),
          workspace_(workspace), width_(panel_width(a_.rows, a_.columns)),
          steps_(std::min(a_.rows, a_.columns)) {}

    /// Gives LAPACK's info.
    std::int32_t run(const team<T>& threads) const {
        const index_t panels = ceil_div(steps_, width_);
        factor_with_lookahead(threads, panels, ceil_div(a_.columns, width_), *this);
        threads.share(panels - 1, [this](const worker<T>&, index_t j) {
            swap_rows_(columns_of(a_, j), pivots_, (j + 1) * width_, steps_);
        });
        for (index_t i = 0; i < steps_; ++i) {
            if (a_(i, i) == 0) return static_cast<std::int32_t>(i + 1);
        }
        return 0;
    }

    void load(const worker<T>& self, index_t j) const {
        self.copy(columns_of(a_, j), columns_of(input_, j));
    }

    void factor(const worker<T>& self, index_t k) const {
        const index_t top = k * width_;
        const block<T> home = columns_of(a_, k).from(top, 0);
        if (a_.columns <= width_) return factor_columns(self, home, pivots_, 0, home.columns);
        const block<T> p = panel(k);
        self.copy(p, home);
        factor_columns(self, p, pivots_ + top, 0, p.columns);
        self.copy(home, p);
        for (index_t i = top; i < std::min(top + width_, steps_); ++i)
            pivots_[i] += static_cast<std::int32_t>(top);
    }

    void update(const worker<T>& self, index_t k, index_t j) const {
        const index_t top = k * width_;
        const index_t count = std::min(width_, steps_ - top);
        swap_rows_(columns_of(a_, j), pivots_, top, top + count);
        eliminate(self, panel(k).column_range(0, count), columns_of(a_, j).from(top, 0));
    }

private:
    /// From a sweep of square matrices on two cores of a Sapphire Rapids Xeon.
    static index_t panel_width(index_t m, index_t n) {
        return n <= 128 ? n : std::min(m, n) <= 512 ? 64 : 128;
    }

    static index_t leaf_height(index_t m) { return round_up(m, lu_leaf<T>::row_unit); }
    static index_t leaf_stride(index_t m) { return padded_stride<T>(leaf_height(m)); }

    template <class Element>
    block<Element> columns_of(const block<Element>& x, index_t j) const {
        return x.column_range(j * width_, std::min(width_, x.columns - j * width_));
    }

    block<T> panel(index_t k) const {
        const index_t stride = padded_stride<T>(width_);
        return {workspace_ + leaf_size * leaf_stride(a_.rows) + k % 2 * a_.rows * stride,
                a_.rows - k * width_, columns_of(a_, k).columns, stride};
    }

    /// Applies factorised columns to others, whose rows have been swapped.
    static void eliminate(const worker<T>& self, const block<T>& l, const block<T>& x) {
        const block<T> u = x.row_range(0, l.columns);
        solve_in_place(self, l.row_range(0, l.columns), {.upper = false, .unit_diagonal = true}, u);
        self.subtract_product(x.from(l.columns, 0), l.from(l.columns, 0), u);
    }

    /// Factorises `count` columns of a panel from its diagonal element `first` on.
    void factor_columns(const worker<T>& self, const block<T>& p, std::int32_t* pivots,
                        index_t first, index_t count) const {
        const block<T> x = p.part(first, first, p.rows - first, count);
        if (x.rows == 0) return;
        if (count <= leaf_size && count <= x.rows)
            return factor_leaf(self, p, pivots, first, count);
        const index_t left = count > x.rows ? x.rows : first_half(count);
        factor_columns(self, p, pivots, first, left);
        eliminate(self, x.column_range(0, left), x.from(0, left));
        factor_columns(self, p, pivots, first + left, count - left);
    }

    /// It swaps whole rows of the panel, so the recursion has none to swap.
    void factor_leaf(const worker<T>& self, const block<T>& p, std::int32_t* pivots, index_t first,
                     index_t count) const {
        const block<T> x = p.part(first, first, p.rows - first, count);
        const block<T> padded{workspace_, count, leaf_height(x.rows), leaf_stride(x.rows)};
        const block<T> columns = padded.column_range(0, x.rows);
        clear(padded.from(0, x.rows));
        self.copy(columns, x.transposed());
        alignas(cache_line) T top[leaf_size * leaf_size] = {};
        best_kernel<lu_leaf<T>>()({columns, top, pivots + first});
        for (index_t i = first; i < first + count; ++i)
            pivots[i] += static_cast<std::int32_t>(first);
        if (count < p.columns) swap_rows_(p, pivots, first, first + count);
        self.copy(x.from(count, 0), columns.transposed().from(count, 0));
        self.copy(x.row_range(0, count), {top, count, count, leaf_size});
    }

    block<const T> input_;
    block<T> a_;
    std::int32_t* pivots_;
    T* workspace_; // a leaf, and then two panels
    index_t width_;
    index_t steps_;
    void (*swap_rows_)(block<T>, const std::int32_t*, index_t,
                       index_t) = best_kernel<swap_rows_kernel<T>>();
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T>
void factorize(queue& q, const lu_problem<T>& p) {
    using namespace linalg;
    const index_t steps = std::min(p.m, p.n);
    const matrix_cost cost{volume(p.m, p.n, steps) / 3, blocked_lu<T>::workspace_for(p.m, p.n)};
    submit_batch<T>(q, p.batches, cost, [=](const team<T>& threads, T* workspace, index_t i) {
        const blocked_lu<T> lu(block_of(p.a, i, p.m, p.n), p.factors + i * p.m * p.n,
                               p.pivots + i * steps, workspace);
        p.info[i] = lu.run(threads);
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
