// Sums down the columns of a matrix, as the gradients of biases and norms need. A task takes one
// chunk of rows and a strip of columns, with neighbouring columns in SIMD lanes, so it reads rows
// contiguously and needs no horizontal sum.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/column_sums.hpp>
#include <tessel/backend/shared/lanes.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

inline constexpr index_t columns_per_task = 128;

template <class Sums, class Term, class Store>
struct column_sums_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(Term term, const Store* store, index_t chunk, index_t rows,
                                       index_t first, index_t width) {
        constexpr int last = Sums::count - 1;
        typename Sums::value_type totals[Sums::count][columns_per_task] = {};
        const index_t end = std::min(rows, (chunk + 1) * column_chunk_rows);
        for (index_t i = chunk * column_chunk_rows; i < end; ++i) {
            each_in_lanes(index_t{0}, width, [&](index_t j) {
                const Sums terms = term(i, first + j, term.read(i, first + j));
                totals[0][j] += terms.of[0];
                if constexpr (last > 0) totals[last][j] += terms.of[last];
            });
        }
        for (index_t j = 0; j < width; ++j) {
            Sums sums;
            for (int k = 0; k <= last; ++k) sums.of[k] = totals[k][j];
            (*store)(chunk, first + j, sums);
        }
    }
};

/// Calls `store(chunk, j, sums)` with the sums of the terms over each chunk of rows.
template <class Sums, class Term, class Store>
void sum_column_chunks(queue& q, index_t chunks, index_t rows, index_t columns, const Term& term,
                       const Store& store) {
    const auto kernel = best_kernel<column_sums_kernel<Sums, Term, Store>>();
    const index_t across = ceil_div(columns, columns_per_task);
    const index_t work =
        std::clamp<index_t>(rows, 1, column_chunk_rows) * std::min(columns, columns_per_task);
    q.submit([=] {
        parallel_ranges(chunks * across, ceil_div(task_elements, work),
                        [&](index_t begin, index_t end) {
                            for (index_t task = begin; task < end; ++task) {
                                const index_t first = task % across * columns_per_task;
                                kernel(term, &store, task / across, rows, first,
                                       std::min(columns_per_task, columns - first));
                            }
                        });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
