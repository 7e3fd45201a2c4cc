// Prefix sums by reduce-then-scan. The input is cut into blocks of a fixed size. The first pass
// computes each block's total, a recursive call scans those totals, and the last pass scans each
// block starting from the total before it. The blocks do not depend on the number of threads, so
// neither does the result.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>
#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/reduce.hpp>

#include <algorithm>
#include <optional>

namespace tessel::detail::host::inline TESSEL_BUILD {

inline constexpr index_t scan_block = 1024;

/// The total of a full block. It keeps several accumulators, each on a contiguous run, to hide the
/// latency of `combine` without reordering its operands.
template <class T, class In, class Combine>
T block_total(const In* x, const Combine& combine) {
    constexpr int runs = 8;
    constexpr index_t run_length = scan_block / runs;
    T totals[runs];
    for (int run = 0; run < runs; ++run) totals[run] = convert<T>(x[run * run_length]);
    for (index_t i = 1; i < run_length; ++i) {
        TESSEL_UNROLL
        for (int run = 0; run < runs; ++run) {
            totals[run] = combine(totals[run], convert<T>(x[run * run_length + i]));
        }
    }
    for (int run = 1; run < runs; ++run) totals[0] = combine(totals[0], totals[run]);
    return totals[0];
}

/// Scans one block, which follows elements whose total is `before`. That total is combined into
/// each result last. Starting the running sum from it would round small terms away.
template <bool Exclusive, class T, class Out, class In, class Combine>
void scan_one_block(Out* out, const In* x, index_t count, const std::optional<T> before,
                    const Combine combine) {
    const auto joined = [&](const T& own) { return before ? combine(*before, own) : own; };
    T own = convert<T>(x[0]);
    put(out[0], Exclusive ? *before : joined(own));
    for (index_t i = 1; i < count; ++i) {
        const T next = combine(own, convert<T>(x[i]));
        put(out[i], joined(Exclusive ? own : next));
        own = next;
    }
}

/// An exclusive scan has an `initial` value, and an inclusive one has none. `out` may be `x`.
template <bool Exclusive, class T, class Op, class Out, class In>
void scan_elements(queue& q, Out* out, const In* x, index_t count,
                   const closed_over<T, Op>& combine, const std::optional<T>& initial) {
    constexpr index_t grain = task_elements / scan_block;
    const index_t blocks = ceil_div(count, scan_block);
    const auto scratch = blocks > 1 ? q.allocate((blocks - 1) * sizeof(T)) : nullptr;
    T* const totals = scratch ? static_cast<T*>(scratch->data) : nullptr;
    if (scratch) {
        q.submit([=] {
            parallel_ranges(blocks - 1, grain, [&](index_t begin, index_t end) {
                for (index_t b = begin; b < end; ++b)
                    totals[b] = block_total<T>(x + b * scan_block, combine);
            });
            if (initial) totals[0] = combine(*initial, totals[0]);
        });
        scan_elements<false, T, Op, T, T>(q, totals, totals, blocks - 1, combine, std::nullopt);
    }
    q.submit([=] {
        parallel_ranges(blocks, grain, [&](index_t begin, index_t end) {
            for (index_t b = begin; b < end; ++b) {
                const index_t first = b * scan_block;
                scan_one_block<Exclusive, T>(out + first, x + first,
                                             std::min(scan_block, count - first),
                                             b == 0 ? initial : totals[b - 1], combine);
            }
        });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
