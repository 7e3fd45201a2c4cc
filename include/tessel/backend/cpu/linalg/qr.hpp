// Blocked Householder QR, and products with its Q. As in householder.hpp, columns lie in rows.
//
// A panel is factorised in scratch, a leaf at a time. Within a leaf the reflections are applied one
// by one; a leaf reaches the rest of its panel, and a panel the later blocks, as a block reflector.
#pragma once

#include <tessel/backend/cpu/linalg/householder.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

/// Up to this many elements, rows stay in L1, and blocks of reflections do not repay their forming.
template <class T>
inline constexpr index_t unblocked_elements = (32 << 10) / sizeof(T);

/// From a sweep of square matrices on two cores of a Sapphire Rapids Xeon.
inline index_t reflections_per_block(index_t columns) {
    return columns <= 384 ? 32 : columns <= 1200 ? 48 : 96;
}

/// The scratch for a panel: its vectors, and then its block reflector.
template <class T>
index_t panel_elements(index_t count, index_t length) {
    return count * padded_stride<T>(length) + block_reflector<T>::workspace_for(count, length);
}

template <class T>
class blocked_qr {
public:
    static index_t workspace_for(index_t m, index_t n) {
        const index_t width = panel_width(m, n);
        return (n > width ? 2 : 1) * panel_elements<T>(width, m);
    }

    blocked_qr(const block<const T>& input, T* reflectors, T* tau, T* workspace)
        : input_(input.transposed()), a_{reflectors, input.columns, input.rows, input.rows},
          tau_(tau), workspace_(workspace), width_(panel_width(input.rows, input.columns)) {}

    void run(const team<T>& threads) const {
        factor_with_lookahead(threads, ceil_div(std::min(a_.rows, a_.columns), width_),
                              ceil_div(a_.rows, width_), *this);
    }

    /// The first panel reads the input itself.
    void load(const worker<T>& self, index_t j) const {
        if (j > 0) self.copy(rows_of(a_, j), rows_of(input_, j));
    }

    void factor(const worker<T>& self, index_t k) const {
        const block<T> home = rows_of(a_, k).from(0, k * width_);
        const block<T> p = padded_rows(panel_memory(k), home.rows, home.columns);
        T* const tau = tau_ + k * width_;
        self.copy(p, k == 0 ? rows_of(input_, 0) : home);
        const index_t count = std::min(p.rows, p.columns);
        for (index_t first = 0, end = 0; first < count; first = end) {
            const bool fits = (p.rows - first) * (p.columns - first) <= unblocked_elements<T>;
            end = fits ? count : std::min(first + leaf_size, count);
            factor_leaf(fits ? p : p.row_range(0, end), home, tau, first);
            if (fits || end == p.rows) continue;
            const block_reflector<T> leaf(p.part(first, first, end - first, p.columns - first),
                                          reflector_memory(k));
            leaf.prepare(self, tau + first);
            leaf.apply(self, p.from(end, first), /*transposed=*/true);
        }
        for (index_t i = 0; i < p.rows; ++i) {
            const index_t first = i < count ? i + 1 : 0;
            std::copy(p.row(i) + first, p.row(i) + p.columns, home.row(i) + first);
        }
        if ((k + 1) * width_ < a_.rows) reflector(k).prepare(self, tau);
    }

    void update(const worker<T>& self, index_t k, index_t j) const {
        reflector(k).apply(self, rows_of(a_, j).from(0, k * width_), /*transposed=*/true);
    }

private:
    static index_t panel_width(index_t m, index_t n) {
        return n <= 64 ? n : reflections_per_block(std::min(m, n));
    }

    template <class Element>
    block<Element> rows_of(const block<Element>& x, index_t j) const {
        return x.row_range(j * width_, std::min(width_, x.rows - j * width_));
    }

    T* panel_memory(index_t k) const {
        return workspace_ + k % 2 * panel_elements<T>(width_, a_.columns);
    }

    T* reflector_memory(index_t k) const {
        return panel_memory(k) + width_ * padded_stride<T>(a_.columns);
    }

    block_reflector<T> reflector(index_t k) const {
        const index_t length = a_.columns - k * width_;
        return {{panel_memory(k), std::min(width_, length), length, padded_stride<T>(length)},
                reflector_memory(k)};
    }

    /// Turns the rows of `p` from `first` on into vectors, and moves their parts of R to `home`.
    static void factor_leaf(const block<T>& p, const block<T>& home, T* tau, index_t first) {
        const auto make_reflector = best_kernel<reflector_kernel<T>>();
        const auto reflect = best_kernel<reflect_kernel<T>>();
        for (index_t i = first; i < std::min(p.rows, p.columns); ++i) {
            T* const v = p.row(i);
            std::copy_n(v, i + 1, home.row(i));
            std::fill_n(v, i + 1, T{});
            const index_t line = i & -per_cache_line<T>;
            make_reflector(v + line, p.columns - line, &home(i, i), tau + i);
            v[i] = 1;
            if (tau[i] != 0) reflect(p.from(i + 1, line), v + line, tau[i]);
        }
    }

    block<const T> input_;
    block<T> a_;
    T* tau_;
    T* workspace_;
    index_t width_;
};

/// How `reflect_rows` starts and which way it goes.
enum class reflection { by_q, by_q_transposed, of_identity };

/// LAPACK's ormqr and orgqr: multiplies each of the `padded_rows`, taken as a column, by Q or its
/// transpose. Row i of `reflectors` holds a vector after its element i. The workspace needs
/// `panel_elements(reflections_per_block(rows), length)`.
template <class T>
void reflect_rows(const team<T>& threads, const block<T>& x, const const_block<T>& reflectors,
                  const T* tau, reflection kind, T* workspace) {
    const bool transposed = kind == reflection::by_q_transposed;
    const bool is_blocked = x.rows > 8 && x.rows * x.columns > unblocked_elements<T>;
    const index_t width = is_blocked ? reflections_per_block(x.rows) : 1;
    const index_t steps = ceil_div(reflectors.rows, width);
    for (index_t step = 0; step < steps; ++step) {
        const index_t first = (transposed ? step : steps - 1 - step) * width;
        const index_t line = first & -per_cache_line<T>;
        const block<T> v =
            padded_rows(workspace, std::min(width, reflectors.rows - first), x.columns - line);
        for (index_t i = 0; i < v.rows; ++i) {
            const index_t head = first + i - line;
            std::fill_n(v.row(i), head, T{});
            v(i, head) = 1;
            std::copy_n(reflectors.row(first + i) + first + i + 1, v.columns - head - 1,
                        v.row(i) + head + 1);
        }
        // The earlier columns of the identity are still zero where these reflections act.
        const block<T> rest = x.from(kind == reflection::of_identity ? first : 0, line);
        if (!is_blocked) {
            best_kernel<reflect_kernel<T>>()(rest, v.data, tau[first]);
            continue;
        }
        const block_reflector<T> reflector(v, v.row(v.rows));
        reflector.prepare(threads.member(0), tau + first);
        threads.share(ceil_div(rest.rows, width), [&](const worker<T>& self, index_t task) {
            const index_t count = std::min(width, rest.rows - task * width);
            reflector.apply(self, rest.row_range(task * width, count), transposed);
        });
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T>
void factorize(queue& q, const qr_problem<T>& p) {
    using namespace linalg;
    const index_t count = std::min(p.m, p.n);
    const matrix_cost cost{volume(p.m, p.n, count) * 2 / 3, blocked_qr<T>::workspace_for(p.m, p.n)};
    submit_batch<T>(q, p.batches, cost, [=](const team<T>& threads, T* workspace, index_t i) {
        const blocked_qr<T> qr(block_of(p.a, i, p.m, p.n), p.reflectors + i * p.m * p.n,
                               p.tau + i * count, workspace);
        qr.run(threads);
    });
}

template <class T>
void apply_reflections(queue& q, const reflection_problem<T>& p) {
    using namespace linalg;
    const index_t sides = p.right_sides;
    const index_t side_elements = sides * padded_stride<T>(p.m);
    const index_t width = sides > 8 ? std::min(reflections_per_block(sides), p.count) : 1;
    const matrix_cost cost{volume(p.m, p.count, sides),
                           side_elements + panel_elements<T>(width, p.m)};
    const reflection kind = p.c.data == nullptr ? reflection::of_identity
                            : p.transposed      ? reflection::by_q_transposed
                                                : reflection::by_q;
    submit_batch<T>(q, p.batches, cost, [=](const team<T>& threads, T* workspace, index_t i) {
        const block<T> x = padded_rows(workspace, sides, p.m);
        if (kind == reflection::of_identity) {
            set_identity(x);
        } else {
            threads.member(0).copy(x, block_of(p.c, i, p.m, sides).transposed());
        }
        reflect_rows(threads, x, {p.reflectors + i * p.reflectors_stride, p.count, p.m, p.m},
                     p.tau + i * p.count, kind, workspace + side_elements);
        const block<T> result{p.result + i * p.m * sides, p.m, sides, sides};
        constexpr index_t band = 64;
        threads.share(ceil_div(p.m, band), [&](const worker<T>& self, index_t task) {
            const index_t count = std::min(band, p.m - task * band);
            self.copy(result.row_range(task * band, count),
                      x.transposed().row_range(task * band, count));
        });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
