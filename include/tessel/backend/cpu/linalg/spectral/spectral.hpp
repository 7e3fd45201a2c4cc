// `eigh` and `svd` on the CPU. Reflections reduce the matrix to two diagonals, divide and conquer
// solves that problem, and the reflections then carry its vectors back.
#pragma once

#include <tessel/backend/cpu/linalg/householder.hpp>
#include <tessel/backend/cpu/linalg/spectral/divide_and_conquer.hpp>
#include <tessel/backend/cpu/linalg/spectral/reduction.hpp>
#include <tessel/backend/shared/spectral.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {
namespace spectral {

template <class T>
class solver {
public:
    TESSEL_OUTLINE solver(arena& memory, const svd_problem<T>& p, bool is_svd)
        : p_(p), is_svd_(is_svd), reduced_(memory, p.n, p.m, !is_svd),
          inner_(memory, p.n, is_svd, p.u_columns > 0) {
        if (p.u_columns == 0) return;
        spare_[0] = memory.take<T>(p.u_columns, p.m);
        const index_t size = block_size();
        spare_[1] = memory.take<T>(round_up(p.n, size), p.m + size);
    }

    TESSEL_OUTLINE void run(const linalg::team<T>& team, index_t batch) {
        const index_t m = p_.m;
        const index_t n = p_.n;
        T* const values = p_.values + batch * n;
        const block<T> u{p_.u + batch * m * p_.u_columns, m, p_.u_columns, p_.u_columns};
        T* const vh = p_.vh != nullptr ? p_.vh + batch * n * n : nullptr;
        if (!reduced_.run(team, linalg::block_of(p_.a, batch, m, n).transposed())) {
            constexpr T unknown = std::numeric_limits<T>::quiet_NaN();
            std::fill_n(values, n, unknown);
            std::fill_n(u.data, m * u.columns, unknown);
            std::fill_n(vh, vh != nullptr ? n * n : 0, unknown);
            return;
        }
        inner_.run(team, reduced_.diagonal, reduced_.off_diagonal, spare_);
        for (index_t i = 0; i < n; ++i) {
            const double value = inner_.value(i);
            values[i] = static_cast<T>(
                reduced_.exponent == 0 ? value : std::ldexp(value, reduced_.exponent));
        }
        if (u.columns == 0) return;
        // The transpose was reduced, so its left and right have changed places.
        carry_back(team, u.transposed(), is_svd_ ? inner_.left : inner_.right, reduced_.right);
        if (is_svd_) carry_back(team, {vh, n, n, n}, inner_.right, reduced_.left);
    }

private:
    /// Up to this many reflections are applied one by one.
    static constexpr index_t most_unblocked = 48;

    index_t block_size() const { return p_.n <= 128 ? 16 : p_.n <= 1024 ? 32 : largest_block; }

    /// Sorts the inner problem's vectors, extends them by the identity, and reflects them into the
    /// rows of `to`. Threads take strips of rows, which stay in their caches throughout.
    TESSEL_OUTLINE void carry_back(const linalg::team<T>& team, const block<T>& to,
                                   const block<T>& vectors, const reflections<T>& by) const {
        const index_t count = p_.n - by.shift;
        const index_t size = block_size();
        const index_t blocks = count > most_unblocked ? ceil_div(count, size) : 0;
        const auto reflector = [&](index_t k) {
            const index_t first = k * size;
            return linalg::block_reflector<T>(
                by.vectors.part(first, first, std::min(size, count - first), to.columns - first),
                spare_[1].row(first));
        };
        team.share(blocks, [&](const linalg::worker<T>& self, index_t k) {
            reflector(k).prepare(self, by.tau + k * size);
        });

        const auto reflect = best_kernel<linalg::reflect_kernel<T>>();
        const index_t strip = strip_height(to);
        team.share(ceil_div(to.rows, strip), [&](const linalg::worker<T>& self, index_t task) {
            const index_t first = task * strip;
            const index_t padded = round_up(to.columns, band);
            const block<T> rows{spare_[0].row(first), std::min(strip, to.rows - first), to.columns,
                                spare_[0].row_stride};
            for (index_t i = first; i < first + rows.rows; ++i) {
                T* const row = spare_[0].row(i);
                const index_t known = i < p_.n ? p_.n : 0;
                if (known > 0) std::copy_n(vectors.row(inner_.slot_of(i)), known, row);
                std::fill(row + known, row + padded, T{});
                if (known == 0) row[i] = 1;
            }
            for (index_t k = blocks - 1; k >= 0; --k)
                reflector(k).apply(self, rows.from(0, k * size), false);
            for (index_t j = count - 1; blocks == 0 && j >= 0; --j) {
                const index_t column = round_down(j, band);
                if (by.tau[j] == 0) continue;
                reflect(rows.from(0, column), by.vectors.row(j) + column, by.tau[j]);
            }
            const block<T> done = to.row_range(first, rows.rows);
            done.column_stride == 1 ? self.copy(done, rows)
                                    : self.copy(done.transposed(), rows.transposed());
        });
    }

    /// An even number of strips, each of about half the L2 cache at most.
    static index_t strip_height(const block<T>& x) {
        if (x.rows <= most_unblocked) return x.rows;
        const index_t tallest = std::max<index_t>((1 << 20) / (x.columns * index_t{sizeof(T)}), 96);
        return round_up(ceil_div(x.rows, round_up(ceil_div(x.rows, tallest), 2)), band);
    }

    const svd_problem<T>& p_;
    bool is_svd_;
    reduction<T> reduced_;
    divide_and_conquer<T> inner_;
    block<T> spare_[2] = {};
};

template <class T>
TESSEL_OUTLINE void submit(queue& q, const svd_problem<T>& p, bool is_svd) {
    arena counted;
    const solver<T> measured(counted, p, is_svd);
    // The inner problem takes about as long as this many multiply-adds for each of n^2 elements.
    constexpr index_t inner_cost = 512;
    const linalg::matrix_cost cost{linalg::volume(p.n, p.n, 4 * p.m + inner_cost),
                                   counted.bytes() / index_t{sizeof(T)}};
    linalg::submit_batch<T>(q, p.batches, cost,
                            [=](const linalg::team<T>& team, T* workspace, index_t batch) {
                                arena memory(workspace);
                                solver<T>(memory, p, is_svd).run(team, batch);
                            });
}

} // namespace spectral

template <class T>
void decompose(queue& q, const eigen_problem<T>& p) {
    spectral::submit(q, p.as_svd(), false);
}

template <class T>
void decompose(queue& q, const svd_problem<T>& p) {
    spectral::submit(q, p, true);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
