// Stream compaction in two passes. The first counts the elements that each block keeps, and a
// prefix sum of the counts gives each block's place in the output. The second copies the kept
// elements, in order.
#pragma once

#include <tessel/backend/cpu/launch/rows.hpp>
#include <tessel/core/operators.hpp>

#include <algorithm>
#include <numeric>

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T, class Keep>
struct count_kept_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(index_t* kept, const T* x, index_t count, const Keep* test) {
        const Keep keep = *test;
        *kept = row_team(count).reduce(0, plus{}, [&](index_t i) { return int{keep(x[i])}; });
    }
};

template <class T, class Count, class Keep>
void select_elements(queue& q, T* out, Count* kept, const T* x, index_t count, const Keep& keep) {
    constexpr index_t block = task_elements;
    const index_t blocks = ceil_div(count, block);
    const auto scratch = q.allocate((blocks + 1) * sizeof(index_t));
    auto* const starts = static_cast<index_t*>(scratch->data);
    const auto count_kept = best_kernel<count_kept_kernel<T, Keep>>();
    q.submit([=] {
        const auto each_block = [&](const auto& body) {
            parallel_ranges(blocks, 1, [&](index_t begin, index_t end) {
                for (index_t b = begin; b < end; ++b)
                    body(b, x + b * block, std::min(block, count - b * block));
            });
        };
        starts[0] = 0;
        each_block([&](index_t b, const T* from, index_t length) {
            count_kept(starts + b + 1, from, length, &keep);
        });
        std::partial_sum(starts, starts + blocks + 1, starts);
        each_block([&](index_t b, const T* from, index_t length) {
            // This loop has no branch on the predicate, which would often be mispredicted. It
            // writes every element, and advances the output only past those that are kept.
            T* to = out + starts[b];
            T* const end = out + starts[b + 1];
            for (index_t i = 0; i < length && to != end; ++i) {
                const T element = from[i];
                *to = element;
                to += int{keep(element)};
            }
        });
        *kept = static_cast<Count>(starts[blocks]);
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
