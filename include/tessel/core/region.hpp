// A view reduced to plain numbers, so that code about layout is compiled once.
#pragma once

#include <tessel/core/view.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace tessel::detail {

struct axis_layout {
    index_t extent;
    index_t stride;
};

/// A stable sort by falling stride, for the few axes of a tensor.
template <class Axis>
void sort_by_falling_stride(std::span<Axis> axes) {
    for (std::size_t i = 1; i < axes.size(); ++i) {
        for (std::size_t j = i; j > 0 && axes[j - 1].stride < axes[j].stride; --j) {
            std::swap(axes[j - 1], axes[j]);
        }
    }
}

struct region {
    std::byte* data = nullptr;
    index_t element_size = 0;
    index_t count = 0;
    int rank = 0;
    axis_layout axes[max_rank]; // strides are in elements

    region() = default;

    template <class T, int Rank, class Backend>
    region(const tensor_view<T, Rank, Backend>& view)
        : data(reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<T>*>(view.data()))),
          element_size(sizeof(T)), count(view.size()), rank(Rank > 0 ? Rank : 1) {
        axes[0] = {1, 1};
        for (int axis = 0; axis < Rank; ++axis) axes[axis] = {view.extent(axis), view.stride(axis)};
    }

    const axis_layout& inner() const { return axes[rank - 1]; }

    std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(data); }

    /// From the first byte to just past the last.
    index_t span_bytes() const {
        index_t last = 0;
        for (int axis = 0; axis < rank; ++axis) last += (axes[axis].extent - 1) * axes[axis].stride;
        return (last + 1) * element_size;
    }

    /// The element that comes `position`-th in row-major order.
    std::byte* element(index_t position) const {
        index_t offset = 0;
        for (int axis = rank - 1; axis > 0; --axis) {
            offset += position % axes[axis].extent * axes[axis].stride;
            position /= axes[axis].extent;
        }
        return data + (offset + position * axes[0].stride) * element_size;
    }
};

/// Puts the axes of equally shaped regions in the order in which the first lies in memory.
inline void order_axes(std::span<region> regions) {
    struct source_axis {
        index_t stride;
        int index;
    };
    const int rank = regions[0].rank;
    source_axis order[max_rank];
    for (int axis = 0; axis < rank; ++axis) order[axis] = {regions[0].axes[axis].stride, axis};
    sort_by_falling_stride(std::span(order, rank));
    for (region& r : regions) {
        const region before = r;
        for (int axis = 0; axis < rank; ++axis) r.axes[axis] = before.axes[order[axis].index];
    }
}

/// Drops axes of one element, and joins neighbours that are one run in all the regions.
inline void merge_axes(std::span<region> regions) {
    const int rank = regions[0].rank;
    int kept = 0;
    for (int axis = 0; axis < rank; ++axis) {
        const index_t extent = regions[0].axes[axis].extent;
        if (extent == 1) continue;
        bool joins = kept > 0;
        for (const region& r : regions) {
            joins = joins && r.axes[kept - 1].stride == r.axes[axis].stride * extent;
        }
        if (!joins) ++kept;
        for (region& r : regions) {
            r.axes[kept - 1] = {joins ? r.axes[kept - 1].extent * extent : extent,
                                r.axes[axis].stride};
        }
    }
    for (region& r : regions) {
        if (kept == 0) r.axes[0] = {1, 1};
        r.rank = kept > 0 ? kept : 1;
    }
}

/// The fewest axes that pair up the same elements.
inline void simplify(std::span<region> regions) {
    order_axes(regions);
    merge_axes(regions);
}

/// `r` without its last `axes` axes: the first element of each row or matrix.
inline region outer_part(region r, int axes) {
    for (; axes > 0; --axes) r.count /= r.axes[--r.rank].extent;
    if (r.rank == 0) r.axes[r.rank++] = {1, 1};
    return r;
}

/// If a simplified target and source are contiguous along different axes, moves those axes to the
/// back: the source's, then the target's.
inline bool arrange_as_transpose(std::span<region, 2> pair) {
    const int last = pair[0].rank - 1;
    if (pair[0].inner().stride != 1 || pair[1].inner().stride <= 1) return false;
    for (int axis = 0; axis < last; ++axis) {
        if (pair[1].axes[axis].stride != 1) continue;
        for (region& r : pair) std::swap(r.axes[axis], r.axes[last - 1]);
        return true;
    }
    return false;
}

} // namespace tessel::detail
