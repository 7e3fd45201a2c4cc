// Runs row kernels, such as softmax and the norms, on the CPU. Such a kernel is written for a team
// that works on one row together. Here the team is the SIMD lanes of one thread, and the rows are
// divided among the thread pool.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/lanes.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

class row_team {
public:
    /// `has_wide_vectors` says that a vector holds `lane_count` floats. Pass a compile-time
    /// constant, so that the tests of it fold away.
    explicit row_team(index_t columns, bool has_wide_vectors = false)
        : columns_(columns), has_wide_vectors_(has_wide_vectors) {}

    /// A team for only the first `columns` of the row.
    row_team first(index_t columns) const {
        return row_team(std::min(columns, columns_), has_wide_vectors_);
    }

    /// `Narrow` says that 16-bit elements are read or written. GCC sizes its vectors by the
    /// narrowest type in a loop, so it takes twice the lanes to fill AVX-512's.
    template <bool Narrow = false, class Body>
    TESSEL_HOST_INLINE void each(const Body& body) const {
        index_t column = 0;
        if constexpr (Narrow) {
            for (; has_wide_vectors_ && columns_ - column >= 2 * lane_count;
                 column += 2 * lane_count) {
                TESSEL_INDEPENDENT
                for (int i = 0; i < 2 * lane_count; ++i) body(column + i);
            }
        }
        each_in_lanes(column, columns_, body);
    }

    template <class Body>
    TESSEL_HOST_INLINE void once(const Body& body) const {
        body();
    }

    /// Combines `term(column)` over the row, in any order. `neutral` is the identity of `op`.
    /// `Narrow` is as for `each`, and does not change the order.
    template <bool Narrow = false, class T, class Op, class Term>
    TESSEL_HOST_INLINE T reduce(T neutral, const Op& op, const Term& term) const {
        index_t column = 0;
        T total = neutral;
        if (columns_ >= lane_count) {
            // A long row is summed in two levels, first within stretches and then across them. That
            // keeps the rounding error far smaller than one running sum would.
            constexpr index_t stretch = 256 * lane_count;
            T lanes[lane_count];
            for (T& lane : lanes) lane = neutral;
            while (columns_ - column >= lane_count) {
                T recent[lane_count];
                for (T& lane : recent) lane = neutral;
                const index_t last = std::min(column + stretch, columns_) - lane_count;
                if constexpr (Narrow) {
                    for (; has_wide_vectors_ && column + lane_count <= last;
                         column += 2 * lane_count) {
                        T terms[2 * lane_count];
                        TESSEL_INDEPENDENT
                        for (int i = 0; i < 2 * lane_count; ++i) terms[i] = term(column + i);
                        for (int i = 0; i < lane_count; ++i)
                            recent[i] = op(op(recent[i], terms[i]), terms[lane_count + i]);
                    }
                }
                for (; column <= last; column += lane_count) {
                    TESSEL_INDEPENDENT
                    for (int i = 0; i < lane_count; ++i)
                        recent[i] = op(recent[i], term(column + i));
                }
                for (int i = 0; i < lane_count; ++i) lanes[i] = op(lanes[i], recent[i]);
            }
            for (int i = 0; i < 8; ++i) lanes[i] = op(lanes[i], lanes[i + 8]);
            for (int i = 0; i < 4; ++i) lanes[i] = op(lanes[i], lanes[i + 4]);
            total = op(op(lanes[0], lanes[2]), op(lanes[1], lanes[3]));
        }
        for (; column < columns_; ++column) total = op(total, term(column));
        return total;
    }

private:
    index_t columns_;
    bool has_wide_vectors_;
};

template <class F>
struct rows_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const F* functor, index_t columns, index_t begin,
                                       index_t end) {
        const F f = *functor;
        const row_team team(columns, lanes<Isa, float> == lane_count);
        for (index_t row = begin; row < end; ++row) f(team, row);
    }
};

/// Calls `f(team, row)` for each row.
template <class F>
void for_each_row(queue& q, index_t rows, index_t columns, const F& f) {
    const auto kernel = best_kernel<rows_kernel<F>>();
    // An estimate of a row's fixed cost, in elements. It only affects the size of tasks.
    constexpr index_t row_overhead = 128;
    q.submit([=] {
        parallel_ranges(rows, ceil_div(task_elements, 2 * columns + row_overhead),
                        [&](index_t begin, index_t end) { kernel(&f, columns, begin, end); });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
