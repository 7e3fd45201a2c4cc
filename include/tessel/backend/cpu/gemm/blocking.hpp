// How a product is cut into blocks that fit the caches, and into tasks for threads.
//
// A block of b (depth x columns) stays in L2 while strips of a, a tile tall, pass by it from L1.
// Only the kernel and `depth` decide the order of sums, and they do not depend on the threads.
#pragma once

#include <tessel/backend/cpu/gemm/dot_kernel.hpp>
#include <tessel/backend/cpu/gemm/packing.hpp>

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The size of equal parts of `total`, each at most about `most` and a multiple of `unit`.
inline index_t even_part(index_t total, index_t most, index_t unit) {
    return round_up(total <= most ? total : ceil_div(total, ceil_div(total, most)), unit);
}

/// How many threads this many multiplications repay.
inline int threads_for(double work) {
    constexpr double work_per_thread = 1 << 16;
    return static_cast<int>(
        std::clamp(work / work_per_thread, 1.0, static_cast<double>(thread_pool::threads())));
}

/// An axis of the result, in blocks that start on multiples of `unit`. Each of `shares` groups of
/// threads gets `blocks_per_share` of them.
struct axis_cut {
    index_t extent;
    index_t unit;
    index_t units;
    index_t shares = 1;
    index_t blocks_per_share = 1;

    index_t blocks() const { return shares * blocks_per_share; }

    index_t start(index_t block) const {
        return block == 0 ? 0 : block == blocks() ? extent : units * block / blocks() * unit;
    }

    index_t longest_of(index_t parts) const {
        return parts == 1 ? extent
                          : std::max(extent - units * (parts - 1) / parts * unit,
                                     ceil_div(units * (parts - 1) / parts, parts - 1) * unit);
    }

    void cut(index_t most) {
        if (extent <= most) return;
        blocks_per_share = ceil_div(units, shares * std::max<index_t>(most / unit, 1));
    }
};

struct blocking {
    bool takes_dots;       // rather than tiles
    bool reads_b_in_place; // rather than from a copy
    index_t depth;
    axis_cut rows, columns;
    int threads;
};

/// Too few to repay a copy of b.
inline constexpr index_t few_rows = 8;

/// Dots save a copy of b, or lanes that would idle, but adding up their lanes takes eight steps.
inline bool suits_dots(const gemm_shape& p, index_t lanes, bool b_is_by_columns) {
    if (p.k < lanes) return false;
    if (b_is_by_columns) return p.m <= few_rows || (p.n < lanes && p.k >= 4 * lanes);
    return p.m > few_rows && p.n * (p.k + 8 * lanes) < lanes * p.k;
}

/// Chooses the kernel, the depth and whether to copy b. Gives the widest block.
template <class In>
index_t choose_depth(blocking& plan, const gemm_operands<In>& p, const panel_format& format) {
    constexpr index_t size = sizeof(compute_t<In>);
    constexpr index_t beyond_caches = 8 << 20; // bytes
    const index_t k = std::max<index_t>(p.k, 1);
    const index_t half_of_l2 = l2_cache_bytes() / 2 / size;
    const bool by_columns = !p.b_is_packed && p.b.row_stride == 1;
    const bool by_rows = !p.b_is_packed && p.b.column_stride == 1 && p.n >= format.lanes;

    plan.takes_dots = suits_dots(p, format.lanes, by_columns && !by_rows);
    if (plan.takes_dots) {
        plan.reads_b_in_place = by_columns;
        plan.depth = even_part(k, 8192, format.lanes);
        return std::max(format.width, half_of_l2 / plan.depth);
    }

    const index_t b_span = std::abs(p.b.row_stride) * k;
    const bool stays_cached = by_rows && b_span <= 2 * half_of_l2 && p.m <= 128;
    plan.reads_b_in_place = p.m <= few_rows ? p.b_is_packed || by_rows
                                            : (p.b_is_packed || stays_cached) && !narrow_float<In>;
    if (plan.reads_b_in_place && by_rows && b_span * size > beyond_caches && p.n * size > 1024) {
        // Wide rows are read a few at a time, so that each is a long stream.
        plan.depth = even_part(k, 32, 1);
        return 2048;
    }
    if (p.m <= few_rows && plan.reads_b_in_place) {
        // Each weight is used at once, so a panel is best read from end to end.
        plan.depth = even_part(k, 4096, steps_per_fetch);
        return std::max(wide_vectors * format.lanes, half_of_l2 / plan.depth);
    }
    plan.depth = even_part(k, 4096 / size, steps_per_fetch);
    return std::min<index_t>(half_of_l2 / plan.depth, 1024);
}

/// Gives each thread a rectangle of the result, as small as can be, counting what it has to load.
inline void share_out(blocking& plan, index_t shares, index_t rows_per_load_of_b) {
    constexpr index_t columns_per_load_of_a = 8;
    index_t least = 0;
    for (index_t across = shares; across >= 1; --across) {
        if (shares % across != 0 || across > plan.columns.units) continue;
        const index_t down = std::min(shares / across, plan.rows.units);
        const index_t cost = (plan.rows.longest_of(down) + rows_per_load_of_b) *
                             (plan.columns.longest_of(across) + columns_per_load_of_a);
        if (least != 0 && cost >= least) continue;
        least = cost;
        plan.rows.shares = down;
        plan.columns.shares = across;
    }
}

template <class In>
blocking choose_blocking(const gemm_operands<In>& p, const panel_format& format) {
    blocking plan{};
    const index_t most_columns = choose_depth(plan, p, format);
    // A ragged end joins the panel before it, whose columns it overlaps.
    const index_t panels = std::max<index_t>(ceil_div(p.n & -format.lanes, format.width), 1);
    plan.rows = {p.m, 1, p.m};
    plan.columns = {p.n, format.width, panels};

    // A lone row is bound by loading b, which takes as long as four rows' arithmetic.
    const double work = static_cast<double>(p.batches) * static_cast<double>(p.m + 3) *
                        static_cast<double>(p.n) * static_cast<double>(p.k + 8);
    plan.threads = threads_for(work);
    if (plan.threads > 1 && p.batches < 8 * index_t{plan.threads}) {
        share_out(plan, plan.threads / std::gcd<index_t>(plan.threads, p.batches),
                  plan.reads_b_in_place ? 4 : 16);
    }
    plan.rows.cut(1536);
    plan.columns.cut(most_columns);
    return plan;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
