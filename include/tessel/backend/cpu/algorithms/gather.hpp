// Gathers rows, and adds to them, which is the backward pass of a gather.
//
// For adding, the table's rows are divided among threads, called owners. Every owner scans all the
// indices and adds only to its own rows, in order. That needs no atomics, and gives exactly the
// result of a serial loop.
#pragma once

#include <tessel/backend/cpu/launch/rows.hpp>
#include <tessel/backend/shared/gather.hpp>

#include <algorithm>
#include <bit>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T, class Value>
struct scatter_add_kernel {
    /// Adds the rows that belong to `owner`. `owners` must be a power of two.
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const indexed_rows<T, const Value>* pairs, index_t count,
                                       index_t width, index_t owner, index_t owners) {
        const auto rows = *pairs; // a local, so that stores cannot alias it
        for (index_t i = 0; i < count; ++i) {
            const index_t row = rows.row_of(i);
            // Ownership goes by groups of four rows. Short rows may share a cache line, and this
            // reduces false sharing between threads.
            if (((row >> 2) & (owners - 1)) != owner || !rows.guard.admits(row)) continue;
            rows.each_pair(row_team(width), row, i,
                           [](T& total, const Value& value) { total += convert<T>(value); });
        }
    }
};

template <class T, class Value>
void scatter_add_rows(queue& q, const indexed_rows<T, const Value>& rows, index_t count,
                      index_t width) {
    const auto kernel = best_kernel<scatter_add_kernel<T, Value>>();
    q.submit([=] {
        // Every owner reads all the indices, so more threads help only if rows are wide enough for
        // the additions to outweigh that scan.
        const index_t worthwhile = std::min(width / 4, count * width / task_elements);
        const auto owners = static_cast<int>(std::bit_floor(
            static_cast<unsigned>(std::clamp<index_t>(worthwhile, 1, thread_pool::threads()))));
        parallel_tasks(owners, owners,
                       [&](index_t owner, int) { kernel(&rows, count, width, owner, owners); });
    });
}

template <class T, class Out>
void gather_rows(queue& q, const indexed_rows<const T, Out>& rows, index_t count, index_t width) {
    for_each_row(q, count, width, gather_row<T, Out>{rows});
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
