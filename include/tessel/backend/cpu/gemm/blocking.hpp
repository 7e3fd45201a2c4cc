// Plans a GEMM, C[m, n] = A[m, k] B[k, n]: which kernel to use, whether to pack B, the sizes of the
// cache blocks, and how to divide C among threads.
//
// A block of B (`depth` rows by some columns) stays in the L2 cache. Strips of A, each as tall as
// one microkernel tile, are multiplied by it from L1. Only the choice of kernel and `depth` affect
// the order of additions, and neither depends on the number of threads, so results do not either.
//
// docs/performance.md records the speed of these rules as a whole (`./dev bench dense`). Those for
// AMX and for a row-major B come from sweeps on a Sapphire Rapids Xeon. For the others no single
// measurement is recorded, so each comment gives the reasoning instead.
#pragma once

#include <tessel/backend/cpu/gemm/operands.hpp>
#include <tessel/backend/cpu/gemm/vector_tiles.hpp>
#include <tessel/backend/cpu/system/parallel.hpp>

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
    bool prefetches_b;     // AMX prefetches the next block of B
    index_t depth;         // the length of a block along k
    axis_partition rows, columns;
    int threads;
};

/// With very few rows or columns, the dot-product kernel beats the microkernel: it reads a
/// column-major B without packing it, and it keeps every SIMD lane busy when n is less than a
/// vector. It pays for a horizontal sum for each result, counted here as eight steps along k, so it
/// loses when k is short.
template <class T>
bool prefers_dot_kernel(const gemm_shape& p, const microkernel<T>& kernel, bool b_is_by_columns) {
    const index_t lanes = kernel.format.lanes;
    const index_t words = kernel.format.in_words(p.k);
    if (kernel.dots.plain == nullptr || words < lanes) return false;
    if (kernel.tiles->spans_panels) // even a tile that is mostly padding beats the vectors
        return b_is_by_columns && p.m <= (p.n < lanes ? few_rows : 2);
    if (!b_is_by_columns) return p.m > few_rows && p.n * (words + 8 * lanes) < lanes * words;
    // Packing costs the same for any number of rows, and the horizontal sums for any depth.
    const bool packing_costs_more = p.m <= kernel.dots.most_rows && p.m * lanes <= 4 * words;
    return p.m <= few_rows || packing_costs_more || (p.n < lanes && words >= 4 * lanes);
}

/// The kernels that can read this B without a copy, or null.
template <class T>
const tile_table<T>* in_place_tiles(const gemm_factors& p, const microkernel<T>& kernel) {
    if (p.b_is_packed) return kernel.packed_tiles;
    if (p.n < kernel.format.lanes) return nullptr;
    if (p.b.column_stride == 1) return kernel.plain_tiles;
    return p.b.row_stride == 1 ? kernel.transposed_tiles : nullptr;
}

/// `choose_depth` for AMX. It is so fast that reading and writing partial sums would take longer
/// than the products, so blocks are deep, although a strip of A then does not fit L1.
template <class T>
index_t choose_deep_blocks(blocking& plan, const gemm_factors& p, const microkernel<T>& kernel) {
    const panel_format& format = kernel.format;
    const index_t size = sizeof(T) / format.group; // of a packed input
    const index_t k = std::max<index_t>(p.k, 1);
    plan.depth = even_part(k, (p.m <= 128 ? 16384 : 8192) / size, format.depth_unit);
    // The transposed kernels transpose A and C to save transposing B, which pays for a short A.
    plan.reads_b_in_place = in_place_tiles(p, kernel) != nullptr && (p.b_is_packed || p.m <= 48);

    // Up to some hundreds of rows, fetching a large B takes about as long as multiplying by it. The
    // two can overlap if the next block follows this one in memory, and L2 has room for both.
    const index_t l2 = l2_cache_bytes();
    const bool is_sequential = p.b_is_packed || (p.b.row_stride == 1 && p.b.column_stride == k);
    plan.prefetches_b =
        is_sequential && format.group > 1 && k <= plan.depth && k * p.n * size > l2 && p.m <= 512;
    constexpr index_t widest = 4096;
    if (p.m <= kernel.tiles->most_rows && plan.reads_b_in_place) return widest; // B is read once
    return std::min(l2 / (plan.prefetches_b ? 4 : 2) / size / plan.depth, widest);
}

/// Chooses the kernel, the block depth and whether to pack B, and stores them in `plan`. Returns
/// the most columns that a block of B may have.
template <class T>
index_t choose_depth(blocking& plan, const gemm_factors& p, const microkernel<T>& kernel) {
    constexpr index_t size = sizeof(T);
    const panel_format& format = kernel.format;
    const index_t k = std::max<index_t>(p.k, 1);
    const index_t unit = std::max<index_t>(steps_per_prefetch, format.depth_unit);
    // A block of B may fill half of L2, which leaves the rest for A and C. This is in inputs.
    const index_t half_of_l2 = l2_cache_bytes() / 2 / size * format.group;
    const bool by_rows = !p.b_is_packed && p.b.column_stride == 1 && p.n >= format.lanes;
    const bool by_columns = !p.b_is_packed && p.b.row_stride == 1;

    plan.uses_dot_kernel = prefers_dot_kernel(p, kernel, by_columns && !by_rows);
    if (plan.uses_dot_kernel) {
        plan.reads_b_in_place = by_columns;
        plan.depth = even_part(k, 8192, format.lanes * format.group);
        return std::max(format.width, half_of_l2 / plan.depth);
    }

    if (kernel.tiles->spans_panels) return choose_deep_blocks(plan, p, kernel);

    // Packing B costs a pass over it. That is skipped if B is already packed, or if it is row-major
    // and either few rows of A use it or all of it fits in L2. With many rows, a B that the kernels
    // would convert is always packed, so that it is converted only once.
    const tile_table<T>* const in_place = in_place_tiles(p, kernel);
    const bool fits_l2 = std::abs(p.b.row_stride) * k <= 2 * half_of_l2;
    const bool is_used_little = by_rows && p.m <= (fits_l2 ? 128 : 64);
    plan.reads_b_in_place = p.m <= few_rows
                                ? in_place != nullptr
                                : (p.b_is_packed || is_used_little) && in_place == kernel.tiles;
    if (plan.reads_b_in_place && by_rows && !fits_l2 && p.n * size > 1024) {
        // B is large and has long rows, so walking down a narrow panel would touch a new page at
        // each step. Shallow, wide blocks read a few rows as long sequential streams instead, which
        // the hardware prefetcher can follow.
        plan.depth = even_part(k, p.m <= few_rows ? 32 : 64, 1);
        return 2048;
    }
    if (p.m <= few_rows && plan.reads_b_in_place) {
        // With few rows, each element of B is used only by one or two tiles. Keeping B in cache
        // gains little, so a deep block reads each panel from end to end.
        plan.depth = even_part(k, 4096, unit);
        return std::max(wide_vectors * format.lanes, half_of_l2 / plan.depth);
    }
    // The general case, in which a strip of A fits in L1. Packing a row-major B is quicker in
    // shallow, wide blocks, which matters if it is a large share of the work.
    const index_t strip_row_bytes = by_rows && !plan.reads_b_in_place && p.m <= 256 ? 1024 : 4096;
    plan.depth = even_part(k, strip_row_bytes / size * format.group, unit);
    return std::min<index_t>(half_of_l2 / plan.depth, 1024);
}

/// A weight's gradient has a column-major A, a long k and a small C. Each step along k then reads
/// A in another page, and often in the same few cache sets, so a deep block of it does not stay in
/// any cache. C does, which makes shallow blocks cheap. For 512 x 2048 x 128, they were 1.7 times
/// as fast in float and 1.5 times on AMX.
template <class T>
void shorten_blocks_of_transposed_a(blocking& plan, const gemm_factors& p,
                                    const panel_format& format) {
    const bool is_transposed = p.a.row_stride == 1 && p.a.column_stride >= 128;
    const bool has_small_c = p.m * p.n * index_t{sizeof(T)} <= l2_cache_bytes() / 2;
    if (is_transposed && has_small_c && !plan.uses_dot_kernel && p.m > few_rows && !p.b_is_packed)
        plan.depth = std::min(plan.depth, format.padded(p.m >= p.n ? 128 : 256));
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

template <class T>
blocking choose_blocking(const gemm_factors& p, const microkernel<T>& kernel,
                         int most_threads = max_threads) {
    const panel_format& format = kernel.format;
    blocking plan{};
    const index_t most_columns = choose_depth(plan, p, kernel);
    shorten_blocks_of_transposed_a<T>(plan, p, format);
    // Columns that do not fill a vector never get a panel of their own. They belong to the panel
    // before them, because their vector overlaps its columns (see `tile::overlap`).
    const index_t panels = std::max<index_t>(ceil_div(p.n & -format.lanes, format.width), 1);
    const index_t row_unit = kernel.tiles->row_unit;
    plan.rows = {p.m, row_unit, ceil_div(p.m, row_unit)};
    plan.columns = {p.n, format.width, panels};

    // A single row is limited by loading B, which takes about as long as the arithmetic of four
    // rows, hence m + 3. The 8 added to k stands for the cost of storing each result.
    const double work = static_cast<double>(p.batches) * static_cast<double>(p.m + 3) *
                        static_cast<double>(p.n) * static_cast<double>(format.in_words(p.k) + 8);
    // AMX gets through small products about four times as fast.
    plan.threads =
        threads_for(kernel.tiles->spans_panels && !plan.uses_dot_kernel ? work / 4 : work);
    plan.threads = std::min(plan.threads, most_threads);
    // A large batch keeps all threads busy with whole matrices, so only smaller ones are split.
    if (plan.threads > 1 && p.batches < 8 * index_t{plan.threads}) {
        partition_among_threads(plan, plan.threads / std::gcd<index_t>(plan.threads, p.batches),
                                plan.reads_b_in_place ? 4 : 16);
    }
    // A tall product with a small B is cut finer, so that a core that is slowed by a neighbour
    // leaves tasks to the others. Each task packs B again, which is then a small part of it.
    const bool has_small_b = p.k * p.n * index_t{sizeof(T)} <= l2_cache_bytes() / 8;
    plan.rows.cut(plan.threads > 1 && p.m >= 1024 && has_small_b ? 256 : 1536);
    plan.columns.cut(most_columns);
    return plan;
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
