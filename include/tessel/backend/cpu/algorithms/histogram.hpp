// Histograms by privatisation. Each thread counts into a table of its own, so no atomics are
// needed, and a second pass adds the tables up.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// `bin_of(element)` is below `bins`, or negative for an element that is left out.
template <class Count, class T, class BinOf>
void count_in_bins(queue& q, Count* counts, index_t bins, const T* x, index_t length,
                   const BinOf& bin_of) {
    // Each extra table must be cleared and added up, so a thread is only worth using if it has more
    // elements to count than there are bins.
    const index_t worthwhile = length / std::max(bins, task_elements);
    const auto threads =
        static_cast<int>(std::clamp<index_t>(worthwhile, 1, thread_pool::threads()));
    const index_t stride = round_up(bins, cache_line); // so that no two tables share a cache line
    const auto scratch = q.allocate(threads * stride * sizeof(Count));
    auto* const tables = static_cast<Count*>(scratch->data);
    q.submit([=] {
        std::fill_n(tables, threads * stride, Count{0});
        parallel_ranges(length, task_elements, threads,
                        [&](index_t begin, index_t end, int thread) {
                            const BinOf find = bin_of; // a local, so that stores cannot alias it
                            Count* const own = tables + thread * stride;
                            for (index_t i = begin; i < end; ++i) {
                                if (const index_t bin = find(x[i]); bin >= 0) ++own[bin];
                            }
                        });
        parallel_ranges(bins, task_elements, [&](index_t begin, index_t end) {
            std::copy(tables + begin, tables + end, counts + begin);
            for (int thread = 1; thread < threads; ++thread) {
                for (index_t bin = begin; bin < end; ++bin)
                    counts[bin] += tables[thread * stride + bin];
            }
        });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
