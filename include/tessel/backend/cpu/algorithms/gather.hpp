// Adding to picked rows. Each row of the table belongs to one thread, which adds to it in the order
// of the indices, so the result is that of a plain loop.
#pragma once

#include <tessel/backend/cpu/launch/rows.hpp>
#include <tessel/backend/shared/gather.hpp>

#include <algorithm>
#include <bit>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T, class Index, class Value>
struct scatter_add_kernel {
    /// `owners` is a power of two.
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const indexed_rows<T, Index, const Value>* pairs,
                                       index_t count, index_t width, index_t owner,
                                       index_t owners) {
        const auto rows = *pairs; // a local, so that stores cannot alias it
        for (index_t i = 0; i < count; ++i) {
            const index_t row = rows.row_of(i);
            // Neighbouring rows go together, as they may share a cache line.
            if (((row >> 2) & (owners - 1)) != owner || !rows.guard.admits(row)) continue;
            rows.each_pair(row_team(width), row, i,
                           [](T& total, const Value& value) { total += convert<T>(value); });
        }
    }
};

template <class T, class Index, class Value>
void scatter_add_rows(queue& q, const indexed_rows<T, Index, const Value>& rows, index_t count,
                      index_t width) {
    const auto kernel = best_kernel<scatter_add_kernel<T, Index, Value>>();
    q.submit([=] {
        // Every owner reads all the indices, which pays only if rows are wide enough.
        const index_t worthwhile = std::min(width / 4, count * width / task_elements);
        const auto owners = static_cast<int>(std::bit_floor(
            static_cast<unsigned>(std::clamp<index_t>(worthwhile, 1, thread_pool::threads()))));
        parallel_tasks(owners, owners,
                       [&](index_t owner, int) { kernel(&rows, count, width, owner, owners); });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
