// The shapes that the rearranging operators give. Their lowerings and the host's arithmetic share
// these rules.
#pragma once

#include <tessel/onnx/lowering/common.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// An input that holds a shape.
inline any_dims shape_in(const call& n, int i) {
    n.expect(n.shape(i).count() <= max_rank, "a tensor has at most 8 axes, not ",
             n.shape(i).count());
    const any_dims shape(n.elements<index_t>(i));
    detail::check_size("onnx", shape, dtype::c128);
    return shape;
}

/// The product of the extents that are not 0.
inline index_t count_without_zeros(const any_dims& shape) {
    index_t count = 1;
    for (const index_t extent : to_list(shape)) count *= (std::max)(extent, index_t{1});
    return count;
}

/// Where both shapes have an empty axis, such as the batch, -1 follows from their other axes.
inline any_dims reshaped(const call& n) {
    const any_dims from = n.shape(0);
    any_dims to(n.elements<index_t>(1));
    const any_dims asked = to;
    int open = -1;
    for (int axis = 0; axis < to.rank; ++axis) {
        if (to[axis] == 0 && !n.flag("allowzero") && axis < from.rank) to[axis] = from[axis];
        if (to[axis] == -1 && open < 0) to[open = axis] = 1;
    }
    const bool is_possible = detail::is_addressable(to_list(to), sizeof(complex128));
    if (is_possible && open >= 0) {
        to[open] = to.count() > 0 ? from.count() / to.count()
                                  : count_without_zeros(from) / count_without_zeros(to);
    }
    n.expect(is_possible && to.count() == from.count(), from, " cannot become ", asked);
    return to;
}

inline any_dims squeezed(const call& n) {
    const any_dims from = n.shape(0);
    const auto listed = n.list("axes", 1);
    const std::vector<int> axes = n.axes_among(listed.value_or(integers()), from.rank);
    any_dims to;
    for (int axis = 0; axis < from.rank; ++axis) {
        const bool goes = listed ? detail::is_listed(axes, axis) : from[axis] == 1;
        n.expect(!goes || from[axis] == 1, "axis ", axis, " of ", from, " is not one element long");
        if (!goes) to = to.followed_by(from[axis]);
    }
    return to;
}

inline any_dims unsqueezed(const call& n) {
    const any_dims from = n.shape(0);
    const auto listed = n.list("axes", 1);
    n.expect(listed && from.rank + listed->size() <= max_rank,
             "it needs axes, and a tensor has at most 8");
    const int rank = from.rank + static_cast<int>(listed->size());
    const std::vector<int> axes = n.axes_among(*listed, rank);
    any_dims to;
    for (int axis = 0, next = 0; axis < rank; ++axis)
        to = to.followed_by(detail::is_listed(axes, axis) ? 1 : from[next++]);
    return to;
}

/// The two axes before and from `axis`, which may also be the rank.
inline any_dims as_matrix(const call& n, index_t axis) {
    const any_dims from = n.shape(0);
    const int split = axis == from.rank ? from.rank : n.axis_among(axis, from.rank);
    return {part_of(from, 0, split).count(), part_of(from, split, from.rank).count()};
}

inline detail::broadcast_op expansion(const call& n) {
    detail::broadcast_op op;
    op.shape = detail::common_shape("Expand", n.shape(0), shape_in(n, 1));
    return op;
}

inline detail::permute_op transposition(const call& n) {
    const any_dims from = n.shape(0);
    std::vector<int> order = n.axes_among(n.list("perm"), from.rank);
    for (int axis = from.rank - 1; axis >= 0 && !n.has("perm"); --axis) order.push_back(axis);
    n.expect(std::ssize(order) == from.rank, "perm must name each axis of ", from);
    detail::permute_op op;
    op.order = axis_list(order).resolve("Transpose", from);
    return op;
}

/// The bounds are clamped before any arithmetic, as "to the end" is the largest int64.
inline detail::slice_op slicing(const call& n) {
    const any_dims from = n.shape(0);
    const auto starts = n.list("starts", 1);
    const auto ends = n.list("ends", 2);
    n.expect(starts && ends, "it needs starts and ends");
    integers all(starts->size());
    std::iota(all.begin(), all.end(), 0);
    const std::vector<int> axes = n.axes_among(n.list("axes", 3).value_or(all), from.rank);
    const integers steps = n.has(4) ? n.elements<index_t>(4) : integers(all.size(), 1);
    n.expect(ends->size() == all.size() && axes.size() == all.size() && steps.size() == all.size(),
             "starts, ends, axes and steps must be equally long");
    detail::slice_op op(from);
    for (std::size_t i = 0; i < axes.size(); ++i) {
        n.expect(steps[i] != 0, "a step is 0");
        const index_t length = from[axes[i]];
        if (length == 0) continue;
        const index_t step = std::clamp(steps[i], -length, length);
        const auto place = [&](index_t bound, index_t least) {
            return std::clamp(bound < 0 ? bound + length : bound, least, length - (step < 0));
        };
        const index_t start = place((*starts)[i], 0);
        const index_t distance =
            (place((*ends)[i], step < 0 ? -1 : 0) - start) * (step < 0 ? -1 : 1);
        op.starts[axes[i]] = start;
        op.steps[axes[i]] = step;
        op.shape[axes[i]] = distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0;
    }
    return op;
}

/// The one element of ConstantOfShape.
inline host_tensor filling(const call& n) {
    if (!n.has("value")) return {dtype::f32, {}, {0.0}};
    const host_tensor* const given = n.constant("value").host();
    n.expect(given != nullptr && given->elements.size() == 1, "value must be one number");
    return {given->type, {}, given->elements};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
