// How a product is cut into blocks that fit the caches, and into tasks for threads.
//
// A block of b (depth x columns) stays in L2 while strips of a, a tile tall, pass by it from L1.
// Only `depth` decides the order of sums, and it follows from the shape alone.
#pragma once

#include <tessel/backend/cpu/product_panels.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

struct blocking {
    index_t rows;
    index_t columns;
    index_t depth;
    index_t row_blocks;
    index_t column_blocks;
    int threads;
    bool reads_b_in_place; // rather than from a copy in panels
};

/// The size of equal parts of `total`, each at most about `most` and a multiple of `unit`.
inline index_t even_part(index_t total, index_t most, index_t unit) {
    return round_up(ceil_div(total, ceil_div(total, std::max(most, unit))), unit);
}

template <class In>
blocking choose_blocking(const factors<In>& p, const panel_format& format) {
    constexpr index_t size = sizeof(compute_t<In>);
    constexpr index_t few_rows = 8; // too few to repay a copy of b
    const index_t k = std::max<index_t>(p.k, 1);

    blocking plan{};
    plan.reads_b_in_place = p.m <= few_rows ? p.b_is_packed || p.b.column_stride == 1
                                            : p.b_is_packed && !narrow_float<In>;
    if (plan.reads_b_in_place && !p.b_is_packed && p.b.row_stride * size > 1024) {
        // Wide rows are read a few at a time, so that each is a long stream.
        plan.depth = even_part(k, 16, 1);
        plan.columns = 2048;
    } else if (p.m <= few_rows && plan.reads_b_in_place) {
        // Each weight is used at once, so a panel is best read from end to end.
        plan.depth = even_part(k, 4096, steps_per_fetch);
        plan.columns = std::max(p.m == 1 ? wide_vectors * format.lanes : format.width,
                                task_elements / plan.depth);
    } else {
        plan.depth = even_part(k, 4096 / size, steps_per_fetch);
        plan.columns = std::min<index_t>(l2_cache_bytes() / 2 / size / plan.depth, 1024);
    }
    plan.columns = even_part(p.n, plan.columns / format.width * format.width, format.width);
    plan.rows = even_part(p.m, 1536, most_tile_rows);

    // A lone row is bound by loading b, which takes as long as four rows' arithmetic.
    const double work = static_cast<double>(p.batches) * static_cast<double>(p.m + 3) *
                        static_cast<double>(p.n) * static_cast<double>(k + 8);
    constexpr double work_per_thread = 1 << 17;
    plan.threads = static_cast<int>(
        std::clamp(work / work_per_thread, 1.0, static_cast<double>(thread_pool::threads())));

    // Split further until the threads get equal shares, on the side where less is read twice.
    for (;;) {
        plan.row_blocks = ceil_div(p.m, plan.rows);
        plan.column_blocks = ceil_div(p.n, plan.columns);
        const index_t tasks = p.batches * plan.row_blocks * plan.column_blocks;
        if (tasks % plan.threads == 0 || tasks >= 8 * index_t{plan.threads}) return plan;
        const bool rows_split = plan.rows > 2 * index_t{most_tile_rows};
        const bool columns_split = plan.columns > format.width;
        const index_t cost_of_b = plan.reads_b_in_place ? 1 : 4;
        if (columns_split && (!rows_split || plan.columns * cost_of_b >= plan.rows)) {
            plan.columns = even_part(p.n, plan.columns - format.width, format.width);
        } else if (rows_split) {
            plan.rows = even_part(p.m, plan.rows - most_tile_rows, most_tile_rows);
        } else {
            return plan;
        }
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
