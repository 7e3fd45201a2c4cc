// The part of a reduction that does not depend on its types or functors.
//
// A pass cuts the lines into tiles, and reduces each line of a tile to one total. If the lines are
// longer than a tile, their totals are the input of a further pass. SIMD lanes run along whichever
// direction is closer together in memory, which gives four methods:
//
//   long rows       A line is reduced to one vector. The vectors of many lines are then folded
//                   together, by combining neighbours until one value is left of each line.
//   short rows      The lines are laid end to end, and their terms are folded in the same way.
//   wide columns    Each lane reduces a line of its own.
//   narrow columns  The same, for too few lines to fill the lanes: several steps along the lines
//                   are laid end to end, and their totals are combined afterwards.
//
// Pairwise work on short lines, such as the distances between points, also takes wide columns. A
// tile of one input's lines is transposed once, and then meets each line of the other input.
//
// The tiles depend only on shapes and strides, so results do not depend on the number of threads.
#pragma once

#include <tessel/backend/cpu/algorithms/reduce_kernels.hpp>
#include <tessel/backend/cpu/launch/tiling.hpp>

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// The most times that one accumulator is added to in a pass, which bounds its rounding error.
inline constexpr index_t reduction_depth = 128;

/// The elements in a tile of long rows. With half as many, sums from memory were 5% slower.
inline constexpr index_t long_row_tile = 16384;

/// The kernels that read one kind of term.
struct term_kernels {
    void (*row_totals)(const void* op, const void* f, const tile_view*, tile_shape, void* totals);
    void (*column_totals)(const void* op, const void* f, const tile_view*, tile_shape, void* totals,
                          bool restart);
    const void* functor;
    const gather_fn* gathers; // for each input
    bool are_the_elements;    // whether the terms are the elements of the one input, unchanged
};

/// A thread's memory. Its sizes follow from the types, and are in elements.
struct reduction_workspace {
    std::byte* totals;
    tile_buffer* buffers; // for each input, as are the tiles
    tile_view* tiles;
};

class reduction_pass;

/// A reduction with its types erased.
struct erased_reduction {
    const void* op; // a `monoid`
    index_t total_size;
    term_kernels terms;
    term_kernels totals; // for the passes after the first
    void (*fold)(const void* op, const void* values, index_t size, index_t count, void* results);
    void (*finish)(const void* finisher, const void* totals, result_run, void* out);
    const void* finisher;
    void* out;
    bool is_whole;
    index_t totals_capacity;
    index_t buffer_capacity;
    /// Sets up a workspace with those capacities, and calls `pass.run_tiles`.
    void (*run_tiles)(const reduction_pass& pass, index_t begin, index_t end);
};

class reduction_pass {
public:
    /// `inputs` are as in `reduction_lines`.
    TESSEL_OUTLINE reduction_pass(const erased_reduction& how, const term_kernels& terms,
                                  std::span<const any_view> inputs)
        : how_(how), terms_(terms), inputs_(inputs), lines_(count_lines(inputs[0])),
          term_axis_(inputs[0].rank - 1),
          line_axis_(second_tile_axis(inputs[0], term_axis_, inputs[0].extent(-1))) {
        // Short lines with gaps are better gathered across the lines, as they then need no folding.
        const bool has_short_lines = inputs[0].extent(-1) < lane_count;
        if (is_pairwise()) {
            plan_pairs();
        } else if (closer_along_lines(inputs, line_axis_) && !(has_short_lines && is_strided(-1))) {
            has_short_lines ? plan_short_rows() : plan_long_rows();
        } else {
            plan_columns();
        }
        pieces_ = tiles_.tiles_along(term_axis_);
    }

    /// The totals that this pass leaves at `partial` for the next, unless it is the last.
    TESSEL_OUTLINE std::optional<any_view> left_at(std::byte* partial) const {
        if (is_last()) return std::nullopt;
        any_view totals;
        totals.data = partial;
        totals.element_size = how_.total_size;
        totals.rank = 2;
        totals.count = lines_ * pieces_;
        totals.axes[0] = how_.is_whole ? axis_layout{1, 0} : axis_layout{lines_, line_step()};
        totals.axes[1] =
            how_.is_whole ? axis_layout{totals.count, 1} : axis_layout{pieces_, piece_step()};
        return totals;
    }

    TESSEL_OUTLINE void run(std::byte* partial) {
        partial_ = partial;
        // A reduction only reads, so it is quicker per element than a map. Its tasks must be
        // several times the usual size to outweigh the cost of handing them to a thread.
        tiles_.in_parallel(4 * task_elements, [this](index_t begin, index_t end) {
            how_.run_tiles(*this, begin, end);
        });
    }

    /// The inputs' buffers are to be cut from `memory`, `bytes` for each.
    TESSEL_OUTLINE void run_tiles(index_t begin, index_t end, const reduction_workspace& work,
                                  std::byte* memory, index_t bytes) const {
        for (std::size_t i = 0; i < inputs_.size(); ++i)
            work.buffers[i] = {memory + i * bytes, inputs_[i].element_size, terms_.gathers[i]};
        for (tile_cursor cursor(tiles_, begin); begin < end; ++begin, cursor.advance()) {
            switch (method_) {
            case method::long_rows: store(cursor, long_rows(cursor, work)); break;
            case method::short_rows: store(cursor, short_rows(cursor, work)); break;
            case method::wide_columns: store(cursor, wide_columns(cursor, work)); break;
            case method::narrow_columns: store(cursor, narrow_columns(cursor, work)); break;
            }
        }
    }

private:
    enum class method { long_rows, short_rows, wide_columns, narrow_columns };

    bool lines_are_rows() const { return tiles_.row_axis == line_axis_; }
    bool is_last() const { return pieces_ == 1 && (!how_.is_whole || lines_ == 1); }

    // The totals of pieces are stored so that a tile's are side by side, or else a line's.
    index_t line_step() const { return lines_are_rows() ? pieces_ : 1; }
    index_t piece_step() const { return lines_are_rows() ? 1 : lines_; }

    /// Folding goes back and forth between the two halves of the workspace's totals.
    index_t half_capacity() const { return how_.totals_capacity / 2; }
    std::byte* second_half(const reduction_workspace& work) const {
        return work.totals + half_capacity() * how_.total_size;
    }

    /// Whether any input must be gathered, if lanes run along `axis`.
    bool is_strided(int axis) const {
        return std::any_of(inputs_.begin(), inputs_.end(), [=](const any_view& x) {
            return x.stride(axis) != 0 && x.stride(axis) != 1;
        });
    }

    /// Whether the lines are short, and each input is broadcast along the line axis or the one
    /// before it, as in [n, 1, d] against [1, m, d]. One transposed copy then serves many tiles.
    bool is_pairwise() const {
        constexpr index_t least_reuse = 8;
        const spec& space = inputs_[0];
        const index_t length = space.extent(-1);
        if (line_axis_ == 0 || line_axis_ + 1 != term_axis_ || length == 0 ||
            length > std::min(how_.buffer_capacity / (2 * lane_count), reduction_depth) ||
            space.extent(line_axis_) < lane_count || space.extent(line_axis_ - 1) < least_reuse)
            return false;
        return is_strided(line_axis_) &&
               std::all_of(inputs_.begin(), inputs_.end(), [this](const any_view& x) {
                   return x.stride(line_axis_) == 0 || x.stride(line_axis_ - 1) == 0;
               });
    }

    void plan_pairs() {
        const spec& space = inputs_[0];
        rows_at_once_ = space.extent(-1);
        const index_t most = std::min(how_.buffer_capacity / rows_at_once_, how_.totals_capacity);
        const index_t columns = std::min(space.extent(line_axis_), most - most % lane_count);
        method_ = method::wide_columns;
        tiles_ = {&space, term_axis_, line_axis_, {rows_at_once_, columns}, true};
    }

    void plan_long_rows() {
        const index_t area = is_strided(-1) ? how_.buffer_capacity : long_row_tile;
        const index_t columns = std::min(inputs_[0].extent(-1), area);
        const index_t most_rows = std::min(half_capacity(), how_.buffer_capacity) / lane_count;
        method_ = method::long_rows;
        tiles_ = {
            inputs_.data(), line_axis_, term_axis_, {std::min(area / columns, most_rows), columns}};
    }

    void plan_short_rows() {
        const index_t columns = std::max<index_t>(inputs_[0].extent(-1), 1);
        index_t rows = std::min(half_capacity(), how_.buffer_capacity) / columns;
        if (rows > lane_count) rows -= rows % lane_count;
        method_ = method::short_rows;
        tiles_ = {inputs_.data(), line_axis_, term_axis_, {rows, columns}};
    }

    void plan_columns() {
        const spec& space = inputs_[0];
        const index_t length = space.extent(-1);
        const index_t width = space.extent(line_axis_);
        abreast_ = lane_count / std::gcd<index_t>(width, lane_count);
        if (abreast_ > 1 && width < 4 * lane_count && length >= 2 * abreast_ &&
            abreast_ * width <= std::min(half_capacity(), how_.buffer_capacity)) {
            method_ = method::narrow_columns;
            rows_at_once_ = how_.buffer_capacity / (abreast_ * width) * abreast_;
            tiles_ = {&space, term_axis_, line_axis_, {abreast_ * reduction_depth, width}};
            return;
        }
        // Wide tiles suit the hardware prefetcher, but there should be enough for all the threads.
        constexpr index_t enough_tiles = 16;
        constexpr index_t narrowest = 256;
        const index_t shared = space.count / std::min(length, reduction_depth) / enough_tiles;
        index_t columns = std::min(
            {width, how_.totals_capacity, std::max(round_up(shared, lane_count), narrowest)});
        if (is_strided(line_axis_))
            columns = std::min(columns, how_.buffer_capacity / reduction_streams);
        method_ = method::wide_columns;
        rows_at_once_ =
            how_.buffer_capacity /
            (is_strided(line_axis_) ? std::max<index_t>(columns, lane_count) : lane_count);
        tiles_ = {&space, term_axis_, line_axis_, {reduction_depth, columns}};
    }

    /// Points the workspace's tiles at some rows of the inputs, from `top` on, as blocks of lanes.
    void read_blocks(const tile_cursor& cursor, index_t top, tile_shape shape,
                     const reduction_workspace& work) const {
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            work.tiles[i] =
                work.buffers[i].in_blocks(cursor.of(inputs_[i]).from(top, 0), shape, lane_count);
        }
    }

    /// The same with the rows laid end to end.
    void read_dense(const tile_cursor& cursor, index_t top, tile_shape shape,
                    const reduction_workspace& work) const {
        for (std::size_t i = 0; i < inputs_.size(); ++i)
            work.tiles[i] = work.buffers[i].dense(cursor.of(inputs_[i]).from(top, 0), shape);
    }

    void add_to_columns(tile_shape shape, const reduction_workspace& work, bool restart) const {
        terms_.column_totals(how_.op, terms_.functor, work.tiles, shape, work.totals, restart);
    }

    /// Reduces each row of dense `values` to one total. They must not lie in the second half.
    const std::byte* fold(const std::byte* values, tile_shape shape,
                          const reduction_workspace& work) const {
        std::byte* to = second_half(work);
        std::byte* spare = work.totals;
        while (shape.columns > 1) {
            const index_t group =
                shape.columns % 2 == 0 ? 2 : (shape.columns % 3 == 0 ? 3 : shape.columns);
            shape.columns = group == 2 ? shape.columns / 2 : shape.columns / group;
            how_.fold(how_.op, values, group, shape.count(), to);
            values = to;
            std::swap(to, spare);
        }
        return values;
    }

    // Each method gives the totals of the tile's lines.

    const std::byte* long_rows(const tile_cursor& cursor, const reduction_workspace& work) const {
        const tile_shape shape = cursor.shape();
        read_blocks(cursor, 0, shape, work);
        terms_.row_totals(how_.op, terms_.functor, work.tiles, shape, work.totals);
        return fold(work.totals, {shape.rows, lane_count}, work);
    }

    const std::byte* short_rows(const tile_cursor& cursor, const reduction_workspace& work) const {
        const tile_shape shape = cursor.shape();
        if (shape.columns == 0) {
            for (std::size_t i = 0; i < inputs_.size(); ++i) work.tiles[i] = {};
            add_to_columns({0, shape.rows}, work, true);
            return work.totals;
        }
        read_dense(cursor, 0, shape, work);
        if (terms_.are_the_elements) return fold(work.tiles[0].data, shape, work);
        add_to_columns({1, shape.count()}, work, true);
        return fold(work.totals, shape, work);
    }

    const std::byte* wide_columns(const tile_cursor& cursor,
                                  const reduction_workspace& work) const {
        const auto [rows, columns] = cursor.shape();
        for (index_t top = 0; top < rows; top += rows_at_once_) {
            const tile_shape part{std::min(rows_at_once_, rows - top), columns};
            read_blocks(cursor, top, part, work);
            add_to_columns(part, work, top == 0);
        }
        return work.totals;
    }

    const std::byte* narrow_columns(const tile_cursor& cursor,
                                    const reduction_workspace& work) const {
        const auto [rows, columns] = cursor.shape();
        const std::span tiles(work.tiles, inputs_.size());
        for (index_t top = 0; top < rows; top += rows_at_once_) {
            const index_t count = std::min(rows_at_once_, rows - top);
            read_dense(cursor, top, {count, columns}, work);
            for (tile_view& x : tiles) x.row_step *= abreast_;
            add_to_columns({count / abreast_, abreast_ * columns}, work, top == 0);
            if (count % abreast_ == 0) continue;
            for (tile_view& x : tiles) x = x.from(count / abreast_, 0);
            add_to_columns({1, count % abreast_ * columns}, work, false);
        }
        const tile_view spread{work.totals, columns * how_.total_size, how_.total_size};
        how_.totals.column_totals(how_.op, how_.totals.functor, &spread, {abreast_, columns},
                                  second_half(work), true);
        return second_half(work);
    }

    void store(const tile_cursor& cursor, const std::byte* totals) const {
        result_run results{0, 1, lines_are_rows() ? cursor.shape().rows : cursor.shape().columns};
        for (int axis = 0; axis < term_axis_; ++axis) {
            results.first = results.first * inputs_[0].extent(axis) + cursor.corner(axis);
            if (axis > line_axis_) results.step *= inputs_[0].extent(axis);
        }
        if (is_last()) return how_.finish(how_.finisher, totals, results, how_.out);
        const index_t size = how_.total_size;
        const index_t piece = cursor.corner(term_axis_) / tiles_.step_along(term_axis_);
        copy_strided(partial_ + (results.first * line_step() + piece * piece_step()) * size,
                     results.step * line_step() * size, totals, size, results.count, size);
    }

    const erased_reduction& how_;
    const term_kernels& terms_;
    std::span<const any_view> inputs_;
    index_t lines_;
    int term_axis_; // along a line
    int line_axis_; // along which a tile has several lines
    method method_{};
    tiling tiles_{};
    index_t pieces_ = 1;       // of each line
    index_t rows_at_once_ = 1; // of a tile of columns, as many as the buffers hold
    index_t abreast_ = 1;      // how many rows of narrow columns make whole vectors
    std::byte* partial_ = nullptr;
};

/// Runs all the passes, and gives the bytes of `scratch` that they need. It only counts those if
/// `is_dry_run`.
TESSEL_OUTLINE inline index_t run_passes(const erased_reduction& how,
                                         std::span<const any_view> inputs, std::byte* scratch,
                                         bool is_dry_run) {
    const term_kernels* terms = &how.terms;
    any_view totals;
    for (index_t used = 0;; used += totals.bytes()) {
        std::byte* const partial = is_dry_run ? nullptr : scratch + used;
        reduction_pass pass(how, *terms, inputs);
        if (!is_dry_run) pass.run(partial);
        const std::optional<any_view> left = pass.left_at(partial);
        if (!left) return used;
        totals = *left;
        inputs = {&totals, 1};
        terms = &how.totals;
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
