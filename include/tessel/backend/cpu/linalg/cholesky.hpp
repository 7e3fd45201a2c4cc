// Blocked Cholesky factorisation of a row-major matrix.
//
// A panel of columns of L is factorised as its transpose, a few long rows in scratch, so that
// vectors run along it. That copy is also the right-hand factor of the products that update the
// later blocks of columns.
#pragma once

#include <tessel/backend/cpu/linalg/triangular.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// Turns a leaf of rows that starts on the diagonal into rows of U, and sets `info` if a pivot
/// fails. Rows must have room for whole vectors. It zeroes what lies left of the diagonal, and the
/// `margin` columns before the leaf.
template <class T>
struct cholesky_leaf_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(block<T> u, index_t margin, index_t* info) {
        constexpr int n = lanes<Isa, T>;
        TESSEL_UNROLL
        for (int i = 0; i < leaf_size; ++i) {
            if (i == u.rows) break;
            T* const row = u.row(i);
            const int diagonal = i / n * n; // where the vector that holds the pivot starts
            vec<Isa, T> rest;
            eliminate<Isa>(rest, u, i, diagonal);
            const T pivot = rest[i % n];
            if (!(pivot > 0)) return void(*info = i + 1);
            const T root = std::sqrt(pivot);
            const T reciprocal = 1 / root;
            rest *= reciprocal;
            replace_first<Isa, T>(i % n + 1, rest, vec<Isa, T>{} + root);
            replace_first<Isa, T>(i % n, rest, vec<Isa, T>{});
            store<Isa>(row + diagonal, rest);
            for (index_t j = diagonal + n; j < u.columns; j += n) {
                eliminate<Isa>(rest, u, i, j);
                store<Isa>(row + j, rest * reciprocal);
            }
            for (index_t j = -margin; j < diagonal; j += n) store<Isa>(row + j, vec<Isa, T>{});
        }
    }

private:
    /// The vector of row i that starts at column j, less its share of each row above.
    template <class Isa>
    TESSEL_HOST_INLINE static void eliminate(vec<Isa, T>& rest, const block<T>& u, int i,
                                             index_t j) {
        load<Isa>(rest, u.row(i) + j);
        TESSEL_UNROLL
        for (int k = 0; k < leaf_size; ++k) {
            if (k >= i) break;
            vec<Isa, T> above;
            load<Isa>(above, u.row(k) + j);
            rest -= u.row(k)[i] * above;
        }
    }
};

template <class T>
class blocked_cholesky {
public:
    static index_t workspace_for(index_t n) { return 2 * panel_width(n) * padded_stride<T>(n); }

    blocked_cholesky(const block<const T>& input, T* lower, std::int32_t* info, T* workspace)
        : input_(input), l_{lower, input.rows, input.rows, input.rows}, info_(info),
          workspace_(workspace), width_(panel_width(input.rows)) {}

    void run(const team<T>& threads) const {
        *info_ = 0;
        const index_t panels = ceil_div(l_.rows, width_);
        factor_with_lookahead(threads, panels, panels, *this);
    }

    /// The first panel reads the input itself.
    void load(const worker<T>& self, index_t j) const {
        if (j == 0) return;
        const block<T> home = below_diagonal(l_, j);
        clear(l_.part(0, j * width_, j * width_, home.columns));
        self.copy(home, below_diagonal(input_, j));
    }

    void factor(const worker<T>& self, index_t k) const {
        const block<T> home = below_diagonal(l_, k);
        const block<T> u = panel(k);
        self.copy(u, (k == 0 ? below_diagonal(input_, 0) : home).transposed());
        const index_t whole_lines = round_up(u.columns, per_cache_line<T>);
        clear(block<T>{u.data, u.rows, whole_lines, u.row_stride}.from(0, u.columns));
        for (index_t i = 0; i < u.rows && *info_ == 0; i += leaf_size) {
            const index_t count = std::min<index_t>(leaf_size, u.rows - i);
            const block<T> rows = u.part(i, i, count, u.columns - i);
            // Short rows ride along in the leaf's kernel, which mostly waits for its square roots.
            const index_t in_leaf = rows.columns <= 3 * index_t{leaf_size} ? rows.columns : count;
            self.subtract_product(rows, u.part(0, i, i, count).transposed(),
                                  u.part(0, i, i, rows.columns));
            index_t failed = 0;
            best_kernel<cholesky_leaf_kernel<T>>()(rows.column_range(0, in_leaf), i, &failed);
            if (failed != 0) *info_ = static_cast<std::int32_t>(k * width_ + i + failed);
            solve_in_place(self, rows.column_range(0, count).transposed(),
                           {.upper = false, .unit_diagonal = false}, rows.from(0, in_leaf));
        }
        self.copy(home, u.transposed());
    }

    void update(const worker<T>& self, index_t k, index_t j) const {
        const index_t offset = (j - k) * width_;
        const block<T> c = below_diagonal(l_, j);
        const block<T> a = below_diagonal(l_, k).from(offset, 0);
        const block<T> b = panel(k).column_range(offset, c.columns);
        // The square on the diagonal goes in steps, which leave out most of its upper triangle.
        constexpr index_t step = 256 / sizeof(T);
        index_t i = 0;
        for (; i + step < c.columns; i += step) {
            self.subtract_product(c.part(i, 0, step, i + step), a.row_range(i, step),
                                  b.column_range(0, i + step));
        }
        self.subtract_product(c.from(i, 0), a.from(i, 0), b);
    }

private:
    /// From a sweep on two cores of a Sapphire Rapids Xeon.
    static index_t panel_width(index_t n) { return n <= 128 ? n : n <= 512 ? 96 : 128; }

    /// Block j of columns, from its diagonal down.
    template <class Element>
    block<Element> below_diagonal(const block<Element>& x, index_t j) const {
        const index_t first = j * width_;
        return x.part(first, first, x.rows - first, std::min(width_, x.rows - first));
    }

    block<T> panel(index_t k) const {
        const block<T> home = below_diagonal(l_, k);
        return {workspace_ + k % 2 * width_ * padded_stride<T>(l_.rows), home.columns, home.rows,
                padded_stride<T>(home.rows)};
    }

    block<const T> input_;
    block<T> l_;
    std::int32_t* info_;
    T* workspace_; // two panels
    index_t width_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T>
void factorize(queue& q, const cholesky_problem<T>& p) {
    using namespace linalg;
    const matrix_cost cost{volume(p.n, p.n, p.n) / 6, blocked_cholesky<T>::workspace_for(p.n)};
    submit_batch<T>(q, p.batches, cost, [=](const team<T>& threads, T* workspace, index_t i) {
        const blocked_cholesky<T> cholesky(block_of(p.a, i, p.n, p.n), p.lower + i * p.n * p.n,
                                           p.info + i, workspace);
        cholesky.run(threads);
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
