// Triangular solves, in place on row-major right-hand sides.
//
// The triangle is halved until it has at most 16 rows, which leaves nearly all the work to
// products. The rest is substitution in registers, with a right-hand side in each lane. No block is
// inverted, so the solve is backward stable however ill-conditioned the triangle is.
#pragma once

#include <tessel/backend/cpu/linalg/team.hpp>
#include <tessel/backend/shared/linalg.hpp>

#include <cmath>
#include <limits>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// The size at which every factorisation stops halving. It is a multiple of every vector's lanes.
inline constexpr int leaf_size = 16;

/// The size of the first half, which is a whole number of leaves.
inline index_t first_half(index_t size) { return round_up(size / 2, leaf_size); }

/// Whether multiplying by 1 / x is as good as dividing by x, which takes far longer.
template <class T>
bool has_reciprocal(T x) {
    constexpr T least = std::numeric_limits<T>::min();
    return std::abs(x) >= least && std::abs(x) <= 1 / least;
}

/// Forward substitution with the lower triangle of a leaf.
template <class T>
struct substitute_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const block<const T>& a, const block<T>& sides, bool unit) {
        const block<T> x = sides; // a local copy, so that stores cannot alias it
        T lower[leaf_size][leaf_size];
        T diagonal[leaf_size];
        bool divides = !unit && x.columns <= 4; // for so few, dividing costs little more
        for (index_t i = 0; i < x.rows; ++i) {
            for (index_t k = 0; k < i; ++k) lower[i][k] = a(i, k);
            diagonal[i] = unit ? 1 : a(i, i);
            divides = divides || !has_reciprocal(diagonal[i]);
        }
        for (index_t i = 0; i < x.rows && !divides && !unit; ++i) diagonal[i] = 1 / diagonal[i];

        constexpr int n = lanes<Isa, T>;
        for (index_t j = 0; j < x.columns; j += n) {
            // The last columns, if they do not fill a vector, go through a padded copy.
            T padded[leaf_size][n];
            const block<T> given = x.column_range(j, std::min<index_t>(n, x.columns - j));
            const block<T> strip = given.columns == n ? given : block<T>{padded[0], x.rows, n, n};
            if (given.columns < n) {
                std::memset(padded, 0, sizeof padded);
                copy_columns(strip, given, given.columns);
            }
            vec<Isa, T> rows[leaf_size];
            TESSEL_UNROLL
            for (int i = 0; i < leaf_size; ++i) {
                if (i == x.rows) break;
                load<Isa>(rows[i], strip.row(i));
                TESSEL_UNROLL
                for (int k = 0; k < leaf_size; ++k) {
                    if (k < i) rows[i] -= lower[i][k] * rows[k];
                }
                rows[i] = divides ? rows[i] / diagonal[i] : rows[i] * diagonal[i];
                store<Isa>(strip.row(i), rows[i]);
            }
            if (given.columns < n) copy_columns(given, strip, given.columns);
        }
    }

private:
    TESSEL_HOST_INLINE static void copy_columns(const block<T>& to, const block<T>& from,
                                                index_t count) {
        for (index_t j = 0; j < count; ++j) {
            for (index_t i = 0; i < to.rows; ++i) to.row(i)[j] = from.row(i)[j];
        }
    }
};

struct triangle {
    bool upper;
    bool unit_diagonal;
};

/// x = a^-1 x
template <class T>
void solve_in_place(const worker<T>& self, const const_block<T>& a, triangle kind,
                    const block<T>& x) {
    const index_t n = x.rows;
    if (x.is_empty()) return;
    if (n <= leaf_size) {
        const auto substitute = best_kernel<substitute_kernel<T>>();
        if (!kind.upper) return substitute(a, x, kind.unit_diagonal);
        // With its rows and columns in reverse order, an upper triangle is a lower one.
        return substitute({&a(n - 1, n - 1), n, n, -a.row_stride, -a.column_stride},
                          {x.row(n - 1), n, x.columns, -x.row_stride}, kind.unit_diagonal);
    }
    struct half {
        index_t first, size;
    };
    half early{0, first_half(n)};
    half late{early.size, n - early.size};
    if (kind.upper) std::swap(early, late);
    const block<T> solved = x.row_range(early.first, early.size);
    const block<T> rest = x.row_range(late.first, late.size);
    solve_in_place(self, a.part(early.first, early.first, early.size, early.size), kind, solved);
    self.subtract_product(rest, a.part(late.first, early.first, late.size, early.size), solved);
    solve_in_place(self, a.part(late.first, late.first, late.size, late.size), kind, rest);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T>
void solve_triangular(queue& q, const triangular_problem<T>& p) {
    using namespace linalg;
    const index_t width = even_part(p.right_sides, p.right_sides > 256 ? 128 : 64, 32);
    const matrix_cost cost{volume(p.n, p.n, p.right_sides) / 2, 0};
    submit_batch<T>(q, p.batches, cost, [=](const team<T>& threads, T*, index_t i) {
        const block<T> x{p.x + i * p.n * p.right_sides, p.n, p.right_sides, p.right_sides};
        threads.share(ceil_div(x.columns, width), [&](const worker<T>& self, index_t task) {
            const index_t first = task * width;
            const block<T> part = x.column_range(first, std::min(width, x.columns - first));
            self.copy(part, block_of(p.b, i, x.rows, x.columns).column_range(first, part.columns));
            solve_in_place(self, block_of(p.a, i, p.n, p.n), {p.upper, p.unit_diagonal}, part);
        });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
