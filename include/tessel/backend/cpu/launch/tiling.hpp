// How `map` and the reductions walk over operands of any layout. The views are cut into tiles along
// two of their axes. A kernel, which is compiled for each functor, handles only tiles whose rows
// are contiguous. Any other tile is first copied into a buffer that stays in L1, by code that is
// compiled once.
#pragma once

#include <tessel/backend/cpu/launch/tile_copy.hpp>
#include <tessel/backend/cpu/system/parallel.hpp>
#include <tessel/core/any_view.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// A shape cut into tiles. Along every other axis than these two, a tile has one index.
struct tiling {
    const spec* space;
    int row_axis;
    int column_axis;
    tile_shape full; // tiles at the edges are smaller
    /// Whether the tiles that share their columns follow each other. Otherwise they are row-major.
    bool is_column_axis_outermost = false;

    /// The axis of the loop at this depth of the walk over the tiles.
    int axis_at(int depth) const {
        if (!is_column_axis_outermost || depth > column_axis) return depth;
        return depth == 0 ? column_axis : depth - 1;
    }

    index_t step_along(int axis) const {
        return axis == row_axis ? full.rows : (axis == column_axis ? full.columns : 1);
    }

    /// An empty axis has one tile, as a reduction over it still has results.
    index_t tiles_along(int axis) const {
        const index_t extent = space->axes[axis].extent;
        return extent <= step_along(axis) ? 1 : ceil_div(extent, step_along(axis));
    }

    /// Calls `body(begin, end)` on ranges of tiles of about `grain` elements, on all threads if
    /// there is enough work for two such ranges.
    template <class Body>
    void in_parallel(index_t grain, const Body& body) const {
        index_t tiles = 1;
        for (int axis = 0; axis < space->rank; ++axis) tiles *= tiles_along(axis);
        if (space->count < 2 * grain) return parallel_tasks(1, 1, [&](auto...) { body(0, tiles); });
        parallel_ranges(tiles, std::max<index_t>(grain / (space->count / tiles), 1), body);
    }
};

/// Of the first `axes` axes, the one along which tiles should have their second side, given that
/// the first has `side` elements. It is the last of them, unless that would make tiles so small
/// that walking over them costs more than their work.
inline int second_tile_axis(const spec& space, int axes, index_t side) {
    constexpr index_t small_tile = 256;
    int best = axes - 1;
    for (int axis = axes - 2; axis >= 0 && space.extent(best) * side < small_tile; --axis) {
        if (space.extent(axis) > space.extent(best)) best = axis;
    }
    return best;
}

/// Walks over the tiles.
class tile_cursor {
public:
    tile_cursor(const tiling& tiles, index_t first) : tiles_(tiles) {
        for (int depth = tiles.space->rank - 1; depth >= 0; --depth) {
            const int axis = tiles.axis_at(depth);
            const index_t count = first == 0 ? 1 : tiles.tiles_along(axis);
            corner_[axis] = first % count * tiles.step_along(axis);
            first /= count;
        }
    }

    void advance() {
        for (int depth = tiles_.space->rank - 1; depth >= 0; --depth) {
            const int axis = tiles_.axis_at(depth);
            corner_[axis] += tiles_.step_along(axis);
            if (left_along(axis) > 0) return;
            corner_[axis] = 0;
        }
    }

    /// The indices of the tile's first element.
    index_t corner(int axis) const { return corner_[axis]; }

    tile_shape shape() const {
        return {std::min(tiles_.full.rows, left_along(tiles_.row_axis)),
                std::min(tiles_.full.columns, left_along(tiles_.column_axis))};
    }

    /// The tile within one of the operands.
    tile_view of(const any_view& x) const {
        index_t offset = 0;
        for (int axis = 0; axis < x.rank; ++axis) offset += corner_[axis] * x.axes[axis].stride;
        return {x.data + offset * x.element_size, x.axes[tiles_.row_axis].stride * x.element_size,
                x.axes[tiles_.column_axis].stride * x.element_size};
    }

private:
    index_t left_along(int axis) const { return tiles_.space->axes[axis].extent - corner_[axis]; }

    const tiling& tiles_;
    index_t corner_[max_rank];
};

/// Whether `x` is in row-major order with no gaps.
inline bool is_dense(const tile_view& x, tile_shape shape, index_t size) {
    return x.column_step == size && (shape.rows == 1 || x.row_step == shape.columns * size);
}

/// One operand's buffer. It remembers what it holds, so that a broadcast operand is copied only
/// once for many tiles.
class tile_buffer {
public:
    tile_buffer() = default;

    tile_buffer(std::byte* memory, index_t element_size, gather_fn kernel)
        : memory_(memory), size_(element_size), kernel_(kernel) {}

    /// The buffer itself, as a dense tile.
    tile_view with_rows_of(index_t columns) const { return {memory_, columns * size_, size_}; }

    bool holds(const tile_view& x) const { return x.data == memory_; }

    /// A copy of `x` as a dense tile.
    tile_view gather(const tile_view& x, tile_shape shape) {
        if (x.data != source_ || shape != shape_) gather_tile(memory_, x, shape, size_, kernel_);
        source_ = x.data;
        shape_ = shape;
        return with_rows_of(shape.columns);
    }

    /// `x` as a dense tile, which is `x` itself if possible.
    tile_view dense(const tile_view& x, tile_shape shape) {
        return is_dense(x, shape, size_) ? tile_view{x.data, shape.columns * size_, size_}
                                         : gather(x, shape);
    }

    /// `x` for a kernel that reads `block` contiguous elements at a time. If a row repeats one
    /// element, one block of copies serves for all of it.
    tile_view in_blocks(const tile_view& x, tile_shape shape, index_t block) {
        if (x.column_step == size_) return x;
        if (x.column_step != 0) return gather(x, shape);
        return {gather(x, {shape.rows, block}).data, block * size_, 0};
    }

private:
    std::byte* memory_ = nullptr;
    index_t size_ = 0;
    gather_fn kernel_ = nullptr;
    const std::byte* source_ = nullptr;
    tile_shape shape_{};
};

/// The sizes of the buffers for `Operands` operands, whose widest element has `Widest` bytes. They
/// share 16 KiB, because the caller's stack may be small, and take more only where that would not
/// hold a `Block` of each.
template <index_t Operands, index_t Widest, index_t Block, index_t MostBytes = 16384>
struct buffer_sizes {
    /// The elements in each buffer.
    static constexpr index_t capacity =
        std::max<index_t>(std::min(MostBytes, 16384 / Operands) / Widest / Block, 1) * Block;
    /// The bytes in each, with the room that `gather_kernel` needs beyond the elements.
    static constexpr index_t bytes = round_up(capacity * Widest + cache_line, 256);
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
