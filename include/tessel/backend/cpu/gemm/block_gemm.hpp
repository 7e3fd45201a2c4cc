// GEMM with weights in a block format on the CPU.
//
// x is first quantised to int8, with one scale for each block of 32 inputs, into tiles as tall as
// the microkernel that will take them. Threads then share out the panels of the weights, for one
// band of rows at a time. All the microkernels add the same numbers in the same order, so a row's
// result does not depend on the rows beside it.
#pragma once

#include <tessel/backend/cpu/gemm/block_amx.hpp>
#include <tessel/backend/cpu/gemm/block_microkernel.hpp>
#include <tessel/backend/cpu/gemm/block_rounding.hpp>
#include <tessel/backend/cpu/gemm/quantized.hpp>

#include <utility>

namespace tessel::detail::host::inline TESSEL_BUILD::low_bit {

/// The microkernels for one width of code.
struct kernel_set {
    struct sized {
        int rows;
        void (*run)(const panel_task&);
    };

    sized by_height[4]; // from the shortest up; the last ones may be the same
    /// What a thread does before and after using them, as in `microkernel`.
    void (*enter)() = nullptr;
    void (*leave)() = nullptr;

    const sized& tallest() const { return by_height[3]; }

    /// The shortest kernel that has at least `rows` rows, or else the tallest.
    const sized& covering(index_t rows) const {
        int i = 0;
        while (i < 3 && by_height[i].rows < rows) ++i;
        return by_height[i];
    }

    /// The tallest tile is limited by registers: each row takes two integer sums.
    template <int Bits, class Isa,
              int Most = byte_dot<Isa>::has_quads ? 8 : (Isa::vector_bytes > 16 ? 4 : 2)>
    static constexpr kernel_set on_vectors() {
        constexpr sized tall = of_height<Bits, Isa, Most>();
        return {
            {of_height<Bits, Isa, 1>(), of_height<Bits, Isa, (std::min)(Most, 4)>(), tall, tall}};
    }

    template <int Bits, class Amx, class Isa>
    static constexpr kernel_set on_amx() {
        using kernel = amx_kernel<Amx, Bits>;
        kernel_set set = on_vectors<Bits, Isa>();
        set.by_height[3] = {amx_side, kernel_for<kernel, Isa>()};
        set.enter = enter_amx<Amx, kernel::slice_steps>;
        set.leave = Amx::release;
        return set;
    }

private:
    template <int Bits, class Isa, int Rows>
    static constexpr sized of_height() {
        return {Rows, kernel_for<vector_kernel<Bits, Rows>, Isa>()};
    }
};

/// The kernels for a product with this many rows. AVX-512 without VNNI takes those of AVX2.
/// `Caller` makes the call dependent, so that they are compiled only in files that use them.
template <int Bits, class Caller>
kernel_set choose_kernels([[maybe_unused]] index_t rows) {
#if defined(__x86_64__)
    if (rows > amx_side / 2 && uses_amx()) return kernel_set::on_amx<Bits, amx, avx512_vnni>();
    // Six rows leave registers for the float sums. That beat eight rows on AMD's Zen 5.
    if (uses(isa::avx512_vnni)) {
        return rows > 8 ? kernel_set::on_vectors<Bits, avx512_vnni, 6>()
                        : kernel_set::on_vectors<Bits, avx512_vnni>();
    }
    if (uses(isa::avx2)) return kernel_set::on_vectors<Bits, avx2>();
#elif defined(__aarch64__)
    if (uses(isa::neon_dot)) return kernel_set::on_vectors<Bits, neon_dot>();
#endif
    return kernel_set::on_vectors<Bits, baseline>();
}

/// The loops around the microkernels. Whole tiles of the tallest kernel come first, and the rest of
/// the rows make one tile, which is padded with zeros.
struct driver {
    static constexpr index_t most_band_rows = 144; // a multiple of each kernel's height

    block_gemm_problem p;
    kernel_set kernels;
    std::byte* rounded;
    void (*round_row)(std::byte*, int, int, const float*, const block_layout&);
    void (*finish)(const void*, float*, index_t, int, index_t);

    index_t row_bytes() const { return p.layout.blocks() * rounded_row_bytes; }

    void run(const void* finish_arguments) const {
        round_rows();
        // A band stays in L2 while the panels of weights stream past it.
        const index_t depth = std::max<index_t>(p.layout.blocks(), 1);
        const index_t fitting = l2_cache_bytes() / 4 / (depth * rounded_row_bytes);
        const index_t bands = ceil_div(p.rows, std::clamp<index_t>(fitting, 32, most_band_rows));
        const index_t band = round_up(ceil_div(p.rows, bands), kernels.tallest().rows);
        const index_t panels = p.layout.panels();
        const index_t shares = band < p.rows ? 1 : thread_pool::threads();
        constexpr index_t task_blocks = 32; // the least work for a task, in blocks times rows
        parallel_ranges(ceil_div(p.rows, band) * panels, ceil_div(task_blocks, depth * p.rows),
                        [&](index_t begin, index_t end) {
                            const kernel_scope scope(kernels.enter, kernels.leave);
                            for (index_t i = begin; i < end; ++i) {
                                const index_t first = i / panels * band;
                                run_panel(i % panels, first, std::min(first + band, p.rows),
                                          prefetcher_for(i % panels, shares), finish_arguments);
                            }
                        });
    }

private:
    /// A task takes whole tiles, because a tile's rows share cache lines.
    void round_rows() const {
        const index_t tall = kernels.tallest().rows;
        const index_t grain = ceil_div(task_elements, std::max<index_t>(p.layout.inputs * tall, 1));
        parallel_ranges(ceil_div(p.rows, tall), grain, [&](index_t begin, index_t end) {
            for (index_t top = begin * tall; top < end * tall; top += tall) {
                const int height = kernels.covering(p.rows - top).rows;
                std::byte* const tile = rounded + top * row_bytes();
                if (top + height > p.rows)
                    std::memset(tile, 0, static_cast<std::size_t>(height * row_bytes()));
                for (int row = 0; row < height && top + row < p.rows; ++row)
                    round_row(tile, height, row, p.x + (top + row) * p.x_stride, p.layout);
            }
        });
    }

    /// With up to this many rows, the product is limited by memory.
    static constexpr index_t memory_bound_rows = 16;

    /// On AMD's Zen 5, the `page_prefetcher` took about a fifth longer than one stream of
    /// prefetches, two pages ahead.
    bool prefetches_one_stream() const { return p.rows <= memory_bound_rows && is_amd(); }

    /// With many rows, the vector kernels have time to fetch the next panel in order.
    bool prefetches_next_panel() const {
        return p.rows > memory_bound_rows && kernels.tallest().rows < amx_side;
    }

    index_t prefetch_distance() const {
        return prefetches_one_stream() ? 8192 : p.rows == 1 ? 1024 : 0;
    }

    /// Each thread starts on an equal share of the tasks. This prefetcher runs many pages ahead, so
    /// it stops at the share's end, or it would take those weights into the wrong core's cache.
    page_prefetcher prefetcher_for(index_t panel, index_t shares) const {
        if (prefetches_one_stream() || prefetches_next_panel()) return {};
        const index_t panels = p.layout.panels();
        const index_t share = ((panel + 1) * shares - 1) / panels;
        const auto at = [&](index_t i) { return p.weights + i * p.layout.panel_bytes(); };
        return {at(share * panels / shares), at((share + 1) * panels / shares)};
    }

    /// The tiles take turns to prefetch, each for its share of the panel.
    void run_panel(index_t panel, index_t first, index_t end, const page_prefetcher& ahead,
                   const void* finish_arguments) const {
        alignas(cache_line) float sums[most_band_rows * panel_columns];
        const index_t blocks = p.layout.blocks(), bytes = p.layout.panel_bytes();
        const std::byte* const weights = p.weights + panel * bytes;
        for (index_t row = first, rows = 0; row < end; row += rows) {
            const kernel_set::sized& kernel = kernels.covering(end - row);
            const index_t tiles = tiles_at_once(kernel.rows, end - row);
            rows = std::min(tiles * kernel.rows, end - row);
            if (blocks == 0) {
                std::fill_n(sums, rows * panel_columns, 0.0F);
            } else {
                const std::byte* const position = weights + bytes * (row - first) / (end - first);
                kernel.run({weights, p.layout, rounded + row * row_bytes(), tiles, sums,
                            ahead.skipping_to(position), position,
                            bytes * rows / ((end - first) * blocks),
                            prefetches_next_panel() ? bytes : 0, prefetch_distance()});
            }
            finish(finish_arguments, sums, row, static_cast<int>(rows), panel * panel_columns);
        }
    }

    /// AMX's kernel decodes the panel once for many tiles. The others take one, so that storing its
    /// results overlaps with computing the next.
    index_t tiles_at_once(int height, index_t rows) const {
        if (height < amx_side) return 1;
        // A last tile that is padded to the same height goes along with the whole ones.
        const bool joins = kernels.covering(rows % height).rows == height;
        return joins ? ceil_div(rows, height) : std::max<index_t>(rows / height, 1);
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::low_bit

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Queues the GEMM on the given microkernels. The result must not be empty.
template <class Activation>
void gemm(queue& q, const block_gemm_problem& p, const Activation& activation,
          const low_bit::kernel_set& kernels) {
    using finish = finish_panel_kernel<float, float, Activation>;
    const index_t rows = round_up(p.rows, kernels.tallest().rows);
    const auto scratch = q.allocate(
        static_cast<std::size_t>((rows * p.layout.blocks() + 1) * low_bit::rounded_row_bytes));
    const low_bit::driver driver{p, kernels, static_cast<std::byte*>(scratch->data),
                                 best_kernel<low_bit::round_row_kernel>(), best_kernel<finish>()};
    const typename finish::arguments arguments{
        p.y, p.y_stride, p.bias, p.addend, p.addend_stride, p.layout.outputs, activation};
    q.submit([=] { driver.run(&arguments); });
}

/// The same on the kernels that suit it best.
template <class Activation>
void gemm(queue& q, const block_gemm_problem& p, const Activation& activation) {
    const int bits = p.layout.scheme.bits;
    gemm(q, p, activation,
         bits == 4   ? low_bit::choose_kernels<4, Activation>(p.rows)
         : bits == 5 ? low_bit::choose_kernels<5, Activation>(p.rows)
         : bits == 6 ? low_bit::choose_kernels<6, Activation>(p.rows)
                     : low_bit::choose_kernels<8, Activation>(p.rows));
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
