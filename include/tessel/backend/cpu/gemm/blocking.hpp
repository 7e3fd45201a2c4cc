// Plans a GEMM, C[m, n] = A[m, k] B[k, n]: which kernel to use, whether to pack B, the sizes of the
// cache blocks, and how to divide C among threads.
//
// A block of B (`depth` rows by some columns) stays in the L2 cache. Strips of A, each as tall as
// one microkernel tile, are multiplied by it from L1. Only the choice of kernel and `depth` affect
// the order of additions, and neither depends on the number of threads, so results do not either.
//
// docs/performance.md records the speed of these rules as a whole (`./dev bench dense`). No
// measurement of a single threshold is recorded, so each comment gives the reasoning instead.
#pragma once

#include <tessel/backend/cpu/gemm/dot_kernel.hpp>
#include <tessel/backend/cpu/gemm/packing.hpp>

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Splits `total` into the fewest equal parts of at most `most`, and returns their size rounded up
/// to a multiple of `unit`. Equal parts avoid a short, inefficient last block.
inline index_t even_part(index_t total, index_t most, index_t unit) {
    return round_up(total <= most ? total : ceil_div(total, ceil_div(total, most)), unit);
}

/// The number of threads to use for `work` multiply-adds. Each thread must get enough work to
/// outweigh the cost of handing it a task.
inline int threads_for(double work) {
    constexpr double work_per_thread = 1 << 16;
    return static_cast<int>(
        std::clamp(work / work_per_thread, 1.0, static_cast<double>(thread_pool::threads())));
}

/// Divides one axis of C into blocks that start on multiples of `unit`. The axis is first split
/// into `shares`, one for each group of threads, and each share into `blocks_per_share` cache
/// blocks.
struct axis_partition {
    index_t extent;
    index_t unit;
    index_t units;
    index_t shares = 1;
    index_t blocks_per_share = 1;

    index_t blocks() const { return shares * blocks_per_share; }

    index_t start(index_t block) const {
        return block == 0 ? 0 : block == blocks() ? extent : units * block / blocks() * unit;
    }

    /// The length of the longest part when the axis is split into `parts`.
    index_t longest_of(index_t parts) const {
        return parts == 1 ? extent
                          : std::max(extent - units * (parts - 1) / parts * unit,
                                     ceil_div(units * (parts - 1) / parts, parts - 1) * unit);
    }

    /// Subdivides each share into blocks of at most about `most` elements.
    void cut(index_t most) {
        if (extent <= most) return;
        blocks_per_share = ceil_div(units, shares * std::max<index_t>(most / unit, 1));
    }
};

struct blocking {
    bool uses_dot_kernel;  // otherwise the microkernel
    bool reads_b_in_place; // otherwise B is packed into scratch first
    index_t depth;         // the length of a block along k
    axis_partition rows, columns;
    int threads;
};

/// With at most this many rows, each element of B is used too few times to pay for packing it.
inline constexpr index_t few_rows = 8;

/// With very few rows or columns, the dot-product kernel beats the microkernel: it reads a
/// column-major B without packing it, and it keeps every SIMD lane busy when n is less than a
/// vector. It pays for a horizontal sum for each result, counted here as eight steps along k, so it
/// loses when k is short.
inline bool prefers_dot_kernel(const gemm_shape& p, index_t lanes, bool b_is_by_columns) {
    if (p.k < lanes) return false;
    if (b_is_by_columns) return p.m <= few_rows || (p.n < lanes && p.k >= 4 * lanes);
    return p.m > few_rows && p.n * (p.k + 8 * lanes) < lanes * p.k;
}

/// Chooses the kernel, the block depth and whether to pack B, and stores them in `plan`. Returns
/// the most columns that a block of B may have.
template <class In>
index_t choose_depth(blocking& plan, const gemm_operands<In>& p, const panel_format& format) {
    constexpr index_t size = sizeof(compute_t<In>);
    constexpr index_t beyond_caches = 8 << 20; // bytes; a larger B is assumed to come from DRAM
    const index_t k = std::max<index_t>(p.k, 1);
    // A block of B may fill half of L2, which leaves the rest for A and C. This is in elements.
    const index_t half_of_l2 = l2_cache_bytes() / 2 / size;
    const bool by_columns = !p.b_is_packed && p.b.row_stride == 1;
    const bool by_rows = !p.b_is_packed && p.b.column_stride == 1 && p.n >= format.lanes;

    plan.uses_dot_kernel = prefers_dot_kernel(p, format.lanes, by_columns && !by_rows);
    if (plan.uses_dot_kernel) {
        plan.reads_b_in_place = by_columns;
        plan.depth = even_part(k, 8192, format.lanes);
        return std::max(format.width, half_of_l2 / plan.depth);
    }

    // Packing B costs a pass over it. That is skipped if B is already packed, or if it is row-major
    // and either few rows of A use it or all of it fits in L2. With many rows a 16-bit B is always
    // packed, so that it is converted to float only once.
    const index_t b_span = std::abs(p.b.row_stride) * k;
    const bool stays_cached = by_rows && b_span <= 2 * half_of_l2 && p.m <= 128;
    plan.reads_b_in_place = p.m <= few_rows ? p.b_is_packed || by_rows
                                            : (p.b_is_packed || stays_cached) && !narrow_float<In>;
    if (plan.reads_b_in_place && by_rows && b_span * size > beyond_caches && p.n * size > 1024) {
        // B is large and has long rows, so walking down a narrow panel would touch a new page at
        // each step. Shallow, wide blocks read a few rows as long sequential streams instead, which
        // the hardware prefetcher can follow.
        plan.depth = even_part(k, 32, 1);
        return 2048;
    }
    if (p.m <= few_rows && plan.reads_b_in_place) {
        // With few rows, each element of B is used only by one or two tiles. Keeping B in cache
        // gains little, so a deep block reads each panel from end to end.
        plan.depth = even_part(k, 4096, steps_per_prefetch);
        return std::max(wide_vectors * format.lanes, half_of_l2 / plan.depth);
    }
    // The general case. A strip of A takes 6 rows of 4 KiB, which fits a 32 KiB L1 cache.
    plan.depth = even_part(k, 4096 / size, steps_per_prefetch);
    return std::min<index_t>(half_of_l2 / plan.depth, 1024);
}

/// Splits C into a grid of `shares` rectangles, one for each thread. It tries each factorisation of
/// `shares`, and keeps the one whose largest rectangle costs least. The cost is the area, with
/// loading B counted as `rows_per_load_of_b` extra rows and loading A as a few extra columns.
inline void partition_among_threads(blocking& plan, index_t shares, index_t rows_per_load_of_b) {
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
    // Columns that do not fill a vector never get a panel of their own. They belong to the panel
    // before them, because their vector overlaps its columns (see `tile::overlap`).
    const index_t panels = std::max<index_t>(ceil_div(p.n & -format.lanes, format.width), 1);
    plan.rows = {p.m, 1, p.m};
    plan.columns = {p.n, format.width, panels};

    // A single row is limited by loading B, which takes about as long as the arithmetic of four
    // rows, hence m + 3. The 8 added to k stands for the cost of storing each result.
    const double work = static_cast<double>(p.batches) * static_cast<double>(p.m + 3) *
                        static_cast<double>(p.n) * static_cast<double>(p.k + 8);
    plan.threads = threads_for(work);
    // A large batch keeps all threads busy with whole matrices, so only smaller ones are split.
    if (plan.threads > 1 && p.batches < 8 * index_t{plan.threads}) {
        partition_among_threads(plan, plan.threads / std::gcd<index_t>(plan.threads, p.batches),
                                plan.reads_b_in_place ? 4 : 16);
    }
    plan.rows.cut(1536);
    plan.columns.cut(most_columns);
    return plan;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
