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

    template <int Bits, class Isa>
    static constexpr kernel_set on_vectors() {
        // The tallest tile is limited by registers: each row takes two sums.
        constexpr int most = byte_dot<Isa>::has_quads ? 8 : (Isa::vector_bytes > 16 ? 4 : 2);
        constexpr sized tall = of_height<Bits, Isa, most>();
        return {
            {of_height<Bits, Isa, 1>(), of_height<Bits, Isa, (std::min)(most, 4)>(), tall, tall}};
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
    if (uses(isa::avx512_vnni)) return kernel_set::on_vectors<Bits, avx512_vnni>();
    if (uses(isa::avx2)) return kernel_set::on_vectors<Bits, avx2>();
#elif defined(__aarch64__)
    if (uses(isa::neon_dot)) return kernel_set::on_vectors<Bits, neon_dot>();
#endif
    return kernel_set::on_vectors<Bits, baseline>();
}

/// The loops around the microkernels. Whole tiles of the tallest kernel come first, and the rest of
/// the rows make one tile, which is padded with zeros.
struct driver {
    static constexpr index_t most_band_rows = 128;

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
        constexpr index_t task_blocks = 32; // the least work for a task, in blocks times rows
        parallel_ranges(ceil_div(p.rows, band) * panels, ceil_div(task_blocks, depth * p.rows),
                        [&](index_t begin, index_t end) {
                            const kernel_scope scope(kernels.enter, kernels.leave);
                            for (index_t i = begin; i < end; ++i) {
                                const index_t first = i / panels * band;
                                run_panel(i % panels, first, std::min(first + band, p.rows),
                                          prefetcher_for(i % panels, band < p.rows
                                                                         ? 1
                                                                         : thread_pool::threads()),
                                          finish_arguments);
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

    /// Each thread starts on an equal share of the tasks. Fetching beyond its end would take
    /// weights into the wrong core's cache.
    page_prefetcher prefetcher_for(index_t panel, index_t shares) const {
        const index_t panels = p.layout.panels();
        const index_t share = ((panel + 1) * shares - 1) / panels;
        const auto at = [&](index_t i) { return p.weights + i * p.layout.panel_bytes(); };
        return {at(share * panels / shares), at((share + 1) * panels / shares), at(panel)};
    }

    void run_panel(index_t panel, index_t row, index_t end, page_prefetcher ahead,
                   const void* finish_arguments) const {
        alignas(cache_line) float sums[most_band_rows * panel_columns];
        while (row < end) {
            const kernel_set::sized& kernel = kernels.covering(end - row);
            // A last tile that is padded to the same height goes along with the whole ones.
            const bool joins = kernels.covering((end - row) % kernel.rows).rows == kernel.rows;
            const index_t tiles = joins ? ceil_div(end - row, kernel.rows)
                                        : std::max<index_t>((end - row) / kernel.rows, 1);
            const auto rows = static_cast<int>(std::min(tiles * kernel.rows, end - row));
            if (p.layout.inputs == 0) {
                std::fill_n(sums, rows * panel_columns, 0.0F);
            } else {
                kernel.run({p.weights + panel * p.layout.panel_bytes(), p.layout,
                            rounded + row * row_bytes(), tiles, sums, std::exchange(ahead, {})});
            }
            finish(finish_arguments, sums, row, rows, panel * panel_columns);
            row += rows;
        }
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
