// Calls a functor for each index of a space of rank 1 to 3. The space is flattened and cut into
// ranges for the thread pool, and the loop over the last axis is written so that it vectorises.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/lanes.hpp>
#include <tessel/core/dims.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class F, int Rank>
struct for_each_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const F* functor, const dims<Rank>* space, index_t begin,
                                       index_t end) {
        const F f = *functor; // a local, so that stores cannot alias its captures
        const index_t width = (*space)[Rank - 1];
        for (index_t row = begin / width; row * width < end; ++row) {
            const index_t first = std::max<index_t>(begin - row * width, 0);
            const index_t last = std::min(end - row * width, width);
            if constexpr (Rank == 1) {
                each_in_lanes(first, last, f);
            } else if constexpr (Rank == 2) {
                each_in_lanes(first, last, [&](index_t j) { f(row, j); });
            } else {
                const index_t i = row / (*space)[1];
                const index_t j = row % (*space)[1];
                each_in_lanes(first, last, [&](index_t k) { f(i, j, k); });
            }
        }
    }
};

/// `cost` is the work of one call, relative to one element of a simple map. Costlier calls make
/// shorter tasks.
template <class F, int Rank>
void for_each_index(queue& q, const dims<Rank>& space, index_t cost, const F& f) {
    const auto kernel = best_kernel<for_each_kernel<F, Rank>>();
    q.submit([=] {
        parallel_ranges(space.count(), ceil_div(task_elements, cost),
                        [&](index_t begin, index_t end) { kernel(&f, &space, begin, end); });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
