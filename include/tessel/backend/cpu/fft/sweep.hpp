// The transform of an array along one axis. It finds a plan for the way in which the lines lie,
// copies those that the plan cannot take where they are, and shares them out among the threads.
#pragma once

#include <tessel/backend/cpu/fft/planner.hpp>
#include <tessel/backend/shared/plan_cache.hpp>
#include <tessel/core/layout.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

struct plan_key {
    const kernel_set* kernels;
    index_t length;
    bool is_real;
    arrangement lines;

    bool operator==(const plan_key&) const = default;
};

TESSEL_RARE inline std::shared_ptr<const plan> make_plan(const plan_key& key) {
    const without_traps quiet;
    const planner choices(*key.kernels, key.lines);
    return key.is_real ? choices.real_plan(key.length) : choices.complex_plan(key.length);
}

TESSEL_OUTLINE inline std::shared_ptr<const plan> find_plan(const plan_key& key) {
    return plan_cache<plan_key, const plan>::find(key, make_plan);
}

/// Up to this much scratch lies on the stack, as the pool would cost as much as a short transform
/// does. A transform of 4,096 real floats needs two padded rows of 16 KiB, and just fits.
inline constexpr index_t stack_bytes = 33 << 10;

/// The lines on one side of a sweep. Its strides are in bytes.
struct line_layout {
    any_view starts; ///< the first element of each line; neighbours lie along its last axis
    index_t length;
    index_t step;   ///< between the elements of a line
    index_t stride; ///< between neighbouring lines
    bool is_copied = false;

    index_t size() const { return starts.element_size; }
    index_t offset(index_t line) const { return starts.element(line) - starts.data; }
    index_t copy_stride() const { return is_copied ? buffer_stride(length * size()) : 0; }
};

class sweep {
public:
    /// One of the two may be real. They may be the same view.
    TESSEL_OUTLINE sweep(const kernel_set& kernels, const any_view& to, const any_view& from,
                         int axis, bool inverse, double scale)
        : inverse_(inverse), scale_(scale) {
        any_view starts[] = {to, from};
        for (any_view& x : starts) {
            x.count /= x.extent(axis);
            x.axes[axis].extent = 1;
        }
        if (to.rank > 2) order_axes(starts);
        merge_axes(starts);
        to_ = layout_of(starts[0], to.axes[axis]);
        from_ = layout_of(starts[1], from.axes[axis]);
        neighbours_ = starts[0].extent(-1);

        const bool is_real = to.element_size != from.element_size;
        const index_t length = std::max(to_.length, from_.length);
        const bool are_columns = !is_real && neighbours_ > 1 && 2 * neighbours_ >= kernels.lanes &&
                                 to_.stride == kernels.size && from_.stride == kernels.size;
        const arrangement lines = are_columns                    ? arrangement::columns
                                  : neighbours_ >= kernels.lanes ? arrangement::many_rows
                                                                 : arrangement::few_rows;
        plan_ = find_plan({&kernels, length, is_real, lines});
        if (!plan_->takes_columns) {
            to_.is_copied = to_.step != to_.size();
            from_.is_copied = from_.step != from_.size() || to.data == from.data;
        }
        divide_work(length, is_real);
    }

    index_t scratch_bytes() const { return spaced_bytes(task_bytes_, line_threads_); }

    void run(std::byte* scratch) const { run(to_.starts.data, from_.starts.data, scratch); }

    /// The same for other arrays with these layouts. They must be one array if the first two were.
    void run(std::byte* to, std::byte* from, std::byte* scratch) const {
        const without_traps quiet;
        if (blocks_ > 1 || to_.is_copied || from_.is_copied) return run_tasks(to, from, scratch);
        plan_->run({rows_of(to_, to), rows_of(from_, from), neighbours_, inverse_, scale_, scratch,
                    plan_threads_, ahead_});
    }

private:
    static line_layout layout_of(const any_view& starts, const axis_layout& line) {
        const index_t size = starts.element_size;
        return {starts, line.extent, line.extent > 1 ? line.stride * size : size,
                starts.stride(-1) * size};
    }

    /// A block is some neighbouring lines, and a task is some blocks. A few long lines are instead
    /// taken one by one, with all the threads on each.
    void divide_work(index_t length, bool is_real) {
        // Threads that share a line exchange half of it through L3. With two, that began to pay at
        // about a quarter of L2, both on a Sapphire Rapids Xeon and on AMD's Zen 5.
        const index_t shared_line_bytes = std::max<index_t>(l2_cache_bytes() / 4, 256 << 10);
        constexpr index_t task_bytes = 32 << 10;
        const index_t line_bytes = length * plan_->kernels.size / (is_real ? 2 : 1);
        const index_t lines = to_.starts.count;
        block_lines_ = blocks_per_run_ = blocks_ = blocks_per_task_ = tasks_ = 1;
        if (lines > 1) {
            // A copy of neighbouring columns should use the whole of each cache line.
            const bool copies = to_.is_copied || from_.is_copied;
            const index_t least = copies && length <= 1 << 18 ? cache_line / from_.size() : 1;
            const index_t wanted = std::max(task_bytes / line_bytes, least);
            block_lines_ = std::min(round_up(wanted, plan_->group), neighbours_);
            blocks_per_run_ = ceil_div(neighbours_, block_lines_);
            blocks_ = lines / neighbours_ * blocks_per_run_;
            blocks_per_task_ =
                std::max({task_bytes / (block_lines_ * line_bytes), blocks_ / 256, index_t{1}});
            tasks_ = ceil_div(blocks_, blocks_per_task_);
        }

        const int threads = thread_pool::threads();
        const bool is_long = std::max(line_bytes, plan_->shared_bytes / 2) >= shared_line_bytes;
        if (is_long && !plan_->takes_columns && tasks_ < 4 * index_t{threads} &&
            tasks_ % threads != 0) {
            plan_threads_ = threads;
        } else if (is_long || lines * line_bytes >= 4 * task_bytes) {
            line_threads_ = static_cast<int>(std::min<index_t>(threads, tasks_));
        }
        if (lines > 1 && lines * line_bytes > 512 << 10) look_ahead(line_bytes);
        task_bytes_ = block_lines_ * (to_.copy_stride() + from_.copy_stride()) +
                      plan_->scratch_bytes(plan_threads_);
    }

    /// Rows look a few kilobytes, or two rows, ahead. A plan for columns is told the step of one
    /// row.
    void look_ahead(index_t line_bytes) {
        const index_t rows = std::max({plan_->group, 4096 / line_bytes, index_t{2}});
        const auto distance = [&](const line_layout& side) {
            return plan_->takes_columns ? side.step : side.is_copied ? 0 : rows * side.stride;
        };
        if (plan_->takes_columns || line_bytes <= 128 << 10)
            ahead_ = {distance(from_), distance(to_)};
    }

    /// The rows that the plan takes, if it takes the lines where they are.
    byte_rows rows_of(const line_layout& side, std::byte* start) const {
        return {start, plan_->takes_columns ? side.step : side.stride};
    }

    TESSEL_OUTLINE void run_tasks(std::byte* to, std::byte* from, std::byte* scratch) const {
        share_tasks(tasks_, line_threads_, [&](index_t task, int thread) {
            const index_t end = std::min(blocks_, (task + 1) * blocks_per_task_);
            for (index_t block = task * blocks_per_task_; block < end; ++block) {
                const index_t first = block % blocks_per_run_ * block_lines_;
                const index_t line = block / blocks_per_run_ * neighbours_ + first;
                run_block(rows_of(to_, to + to_.offset(line)),
                          rows_of(from_, from + from_.offset(line)),
                          std::min(block_lines_, neighbours_ - first),
                          scratch_of(thread, scratch, task_bytes_));
            }
        });
    }

    void run_block(const byte_rows& to, const byte_rows& from, index_t count,
                   std::byte* scratch) const {
        const byte_rows source{scratch, from_.copy_stride()};
        const byte_rows results{source[block_lines_], to_.copy_stride()};
        if (from_.is_copied) copy_lines(from_, from.data, source, count, /*gathers=*/true);
        plan_->run({to_.is_copied ? results : to, from_.is_copied ? source : from, count, inverse_,
                    scale_, results[block_lines_], plan_threads_, ahead_});
        if (to_.is_copied) copy_lines(to_, to.data, results, count, /*gathers=*/false);
    }

    /// Copies `count` lines from an array to the rows of a buffer, or back.
    TESSEL_OUTLINE void copy_lines(const line_layout& side, std::byte* start,
                                   const byte_rows& buffer, index_t count, bool gathers) const {
        const byte_rows across{start, side.step};
        if (side.stride == plan_->kernels.size && side.size() == side.stride && count > 1) {
            const transpose_operands operands =
                gathers ? transpose_operands{buffer, across, side.length, count}
                        : transpose_operands{across, buffer, count, side.length};
            return plan_->kernels.transpose(&operands);
        }
        if (side.step == side.size()) { // the source of a transform in place
            for (index_t i = 0; i < count; ++i)
                std::memcpy(buffer[i], start + i * side.stride,
                            static_cast<std::size_t>(side.length * side.step));
            return;
        }
        const auto copy = side.size() == 4   ? copy_strided<4>
                          : side.size() == 8 ? copy_strided<8>
                                             : copy_strided<16>;
        constexpr index_t chunk = 64; // so that neighbouring lines find their cache lines in L1
        for (index_t at = 0; at < side.length; at += chunk) {
            for (index_t i = 0; i < count; ++i) {
                const byte_rows line = across.from(at, i * side.stride);
                const byte_rows packed{buffer[i] + at * side.size(), side.size()};
                copy(gathers ? packed : line, gathers ? line : packed,
                     std::min(chunk, side.length - at));
            }
        }
    }

    template <std::size_t Size>
    static void copy_strided(byte_rows to, byte_rows from, index_t count) {
        for (index_t i = 0; i < count; ++i) std::memcpy(to[i], from[i], Size);
    }

    std::shared_ptr<const plan> plan_;
    line_layout to_;
    line_layout from_;
    bool inverse_;
    double scale_;
    index_t neighbours_; // how many lines make an evenly spaced run
    index_t block_lines_ = 0;
    index_t blocks_per_run_ = 0;
    index_t blocks_ = 0;
    index_t blocks_per_task_ = 0;
    index_t tasks_ = 0;
    index_t task_bytes_ = 0; // of scratch
    lookahead ahead_;
    int line_threads_ = 1; // that take different lines
    int plan_threads_ = 1; // that share one
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
