// Cuts the elements of an elementwise program into tiles, and shares those among the threads.
#pragma once

#include <tessel/backend/cpu/programs/fold_kernels.hpp>
#include <tessel/backend/cpu/programs/interpreter.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Tiles cover the first two axes of the space. They are numbered with the reduced axes moving
/// fastest, so those that add up to one tile of the output follow each other.
class tile_grid {
public:
    explicit tile_grid(const program_launch& launch) : space_(launch.space) {
        choose_shape(interpreter::longest_tile(launch.code), launch.reduces);
        for (const bool reduced : {true, false}) {
            for (int axis = 0; axis < space_.rank; ++axis) {
                if (space_.is_reduced(axis) != reduced || space_.axes[axis].extent <= step(axis))
                    continue;
                order_[moving_axes_++] = axis;
                (reduced ? reduced_tiles : kept_tiles) *= tiles_along(axis);
            }
        }
    }

    tile_shape shape{};
    index_t kept_tiles = 1;
    index_t reduced_tiles = 1;

    class cursor : public program_tile {
    public:
        cursor(const tile_grid& grid, index_t number) : grid_(grid), space_(grid.space_) {
            for (int k = 0; k < space_.operand_count; ++k) offsets[k] = 0;
            for (int axis = 0; axis < space_.rank; ++axis) place_[axis] = 0;
            for (int i = 0; number > 0; ++i) {
                const int axis = grid.order_[i];
                move(axis, number % grid.tiles_along(axis) * grid.step(axis));
                number /= grid.tiles_along(axis);
            }
            clip();
        }

        void advance() {
            for (int i = 0; i < grid_.moving_axes_; ++i) {
                const int axis = grid_.order_[i];
                const bool wraps = place_[axis] + grid_.step(axis) >= space_.axes[axis].extent;
                move(axis, wraps ? -place_[axis] : grid_.step(axis));
                if (!wraps) break;
            }
            clip();
        }

    private:
        void move(int axis, index_t distance) {
            place_[axis] += distance;
            for (int k = 0; k < space_.operand_count; ++k)
                offsets[k] += distance * space_.axes[axis].strides[k];
        }

        void clip() {
            shape = {std::min(grid_.shape.rows, space_.axes[1].extent - place_[1]),
                     std::min(grid_.shape.columns, space_.axes[0].extent - place_[0])};
        }

        const tile_grid& grid_;
        const iteration_space& space_;
        index_t place_[max_rank];
    };

private:
    void choose_shape(index_t longest, bool reduces) {
        const index_t width = space_.axes[0].extent;
        const index_t height = space_.axes[1].extent;
        shape = {1, std::min(width, longest)};
        if (height == 1) return;
        // A nearly square tile uses whole cache lines of an operand that lies the other way.
        constexpr index_t narrow_columns = 32;
        if (!reduces && has_transposed_operand()) shape.columns = std::min(width, narrow_columns);
        // Taking several rows means copying the operands that have gaps, so long rows go alone.
        if (4 * shape.columns <= longest) shape.rows = std::min(height, longest / shape.columns);
    }

    bool has_transposed_operand() const {
        for (int k = 0; k < space_.operand_count; ++k) {
            const index_t down = std::abs(space_.axes[1].strides[k]);
            if (down != 0 && down < cache_line && std::abs(space_.axes[0].strides[k]) > cache_line)
                return true;
        }
        return false;
    }

    index_t step(int axis) const { return axis == 0 ? shape.columns : axis == 1 ? shape.rows : 1; }
    index_t tiles_along(int axis) const { return ceil_div(space_.axes[axis].extent, step(axis)); }

    const iteration_space& space_;
    int order_[max_rank];
    int moving_axes_ = 0;
};

/// Runs a program on one tile after another.
class tile_sweep {
public:
    tile_sweep(const program_launch& launch, const tile_grid& grid, index_t first)
        : machine(launch, grid.shape.count()), tile(grid, first), next_(grid, first),
          prefetcher_(launch, grid.shape), stores_(!launch.reduces) {}

    void run() {
        if (prefetcher_.is_active()) {
            next_.advance();
            prefetcher_.aim(next_.offsets);
        }
        machine.run(tile, stores_, prefetcher_);
    }

    interpreter machine;
    tile_grid::cursor tile;

private:
    tile_grid::cursor next_;
    tile_prefetcher prefetcher_;
    bool stores_;
};

inline void map_tiles(const program_launch& launch, const tile_grid& grid, index_t begin,
                      index_t end) {
    tile_sweep sweep(launch, grid, begin);
    interpreter& machine = sweep.machine;
    tile_grid::cursor& tile = sweep.tile;
    for (index_t number = begin; number < end; ++number, tile.advance()) {
        sweep.run();
        for (int k = 0; k < launch.code.result_count; ++k)
            machine.store(k, machine.block_of(k, tile), tile.shape, machine.result(k));
    }
}

/// Each piece is one segment of the tiles that add up to a tile of the output.
inline void reduce_pieces(const program_launch& launch, const tile_grid& grid, index_t begin,
                          index_t end) {
    const program_reduction& reduction = launch.reduction;
    const dtype lane = launch.code.results[0].lane;
    const auto size = static_cast<index_t>(size_of(lane));
    const auto [accumulate, fold] = find_fold_functions(reduction.kind, lane);
    const bool folds_columns = launch.space.is_reduced(0);
    const bool folds_rows = launch.space.is_reduced(1);
    const auto first_tile = [&](index_t piece) {
        if (reduction.segments == 1) return piece * grid.reduced_tiles;
        return piece / reduction.segments * grid.reduced_tiles +
               piece % reduction.segments * grid.reduced_tiles / reduction.segments;
    };

    tile_sweep sweep(launch, grid, first_tile(begin));
    interpreter& machine = sweep.machine;
    tile_grid::cursor& tile = sweep.tile;
    std::byte* const totals = machine.spare(1);
    std::byte* const folded = machine.spare(2);
    for (index_t piece = begin; piece < end; ++piece) {
        strided_block target = machine.block_of(0, tile);
        if (reduction.segments > 1)
            target.data += piece % reduction.segments * reduction.segment_stride;
        const tile_shape kept{folds_rows ? 1 : tile.shape.rows,
                              folds_columns ? 1 : tile.shape.columns};
        // Rows are added up as whole tiles, and only at the end into one row.
        const index_t layers = folds_rows && !folds_columns ? grid.shape.rows : 1;
        const index_t kept_count = kept.count();
        const index_t tiles = first_tile(piece + 1) - first_tile(piece);
        if (!folds_columns) fill_block(totals, reduction.neutral, layers * kept_count, size);
        for (index_t i = 0; i < tiles; ++i, tile.advance()) {
            sweep.run();
            if (folds_columns) {
                fold(i == 0 ? totals : folded, machine.result(0),
                     folds_rows ? tile_shape{1, tile.shape.count()} : tile.shape);
                if (i > 0) accumulate(totals, folded, kept_count);
            } else {
                accumulate(totals, machine.result(0), tile.shape.count());
            }
        }
        for (index_t left = layers; left > 1; left -= left / 2)
            accumulate(totals, totals + (left - left / 2) * kept_count * size,
                       left / 2 * kept_count);
        machine.store(0, target, kept, totals);
    }
}

/// How many tiles are worth a task of their own.
inline index_t tiles_per_task(const program_launch& launch, const tile_grid& grid) {
    // A task starts by finding its kernels and filling its constants, so it should not be too
    // short.
    const index_t elements = launch.code.step_count > 4 ? task_elements : 2 * task_elements;
    return ceil_div(elements, grid.shape.count());
}

inline lowering_options lowering_for(const queue&, bool reduces) {
    return {.pins_leaves = true, .rounds_outputs = reduces};
}

/// It follows from the shape alone, so that the number of threads does not change a sum.
inline index_t segments_for(const queue&, const program_launch& launch) {
    constexpr index_t enough_pieces = 64;
    const tile_grid grid(launch);
    const index_t most = grid.reduced_tiles / (2 * tiles_per_task(launch, grid));
    // Short segments also keep the rounding errors of a long sum from piling up.
    constexpr index_t longest_segment = 4096;
    return std::max({index_t{1}, std::min(most, enough_pieces / grid.kept_tiles),
                     grid.reduced_tiles / longest_segment});
}

inline void run_program(queue& q, const program_launch& launch) {
    const auto run = [](const program_launch& job) {
        const tile_grid grid(job);
        const auto body = job.reduces ? reduce_pieces : map_tiles;
        if (grid.kept_tiles * grid.reduced_tiles == 1) {
            const without_traps quiet;
            return body(job, grid, 0, 1);
        }
        const index_t segments = job.reduction.segments;
        parallel_ranges(grid.kept_tiles * segments,
                        ceil_div(tiles_per_task(job, grid) * segments, grid.reduced_tiles),
                        [&](index_t begin, index_t end) { body(job, grid, begin, end); });
    };
    if (q.capturing()) return q.submit([run, launch] { run(launch); });
    run(launch);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
