// The operations that rearrange elements, and the functions that give views.
#pragma once

#include <tessel/ndarray/impl/common.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE void identity_op::backward(backward_pass& pass) const {
    if (!stops_gradient) pass.add(0, pass.gradient());
}

TESSEL_ARRAYS_ONCE bool permute_op::as_view(any_view& x) const {
    const spec before = x;
    for (int axis = 0; axis < x.rank; ++axis) x.axes[axis] = before.axes[order[axis]];
    return true;
}

TESSEL_ARRAYS_ONCE void permute_op::backward(backward_pass& pass) const {
    pass.add(0, permuted(pass.gradient(), inverse_permutation(order)));
}

TESSEL_ARRAYS_ONCE bool broadcast_op::as_view(any_view& x) const {
    broadcast_in_place(x, shape);
    return true;
}

TESSEL_ARRAYS_ONCE void broadcast_op::backward(backward_pass& pass) const {
    pass.add(0, pass.gradient());
}

TESSEL_ARRAYS_ONCE slice_op::slice_op(const any_dims& whole)
    : starts(repeated(0, whole.rank)), steps(repeated(1, whole.rank)), shape(whole) {}

TESSEL_ARRAYS_ONCE std::string slice_op::attributes() const {
    return concat(shape, " from ", starts, " in steps of ", steps);
}

TESSEL_ARRAYS_ONCE bool slice_op::as_view(any_view& x) const {
    x.count = shape.count();
    for (int axis = 0; axis < x.rank; ++axis) {
        const index_t stride = x.stride(axis);
        if (x.count > 0 && x.data != nullptr) x.data += starts[axis] * stride * x.element_size;
        x.axes[axis] = {shape[axis], shape[axis] > 1 ? stride * steps[axis] : std::abs(stride)};
    }
    return true;
}

TESSEL_ARRAYS_ONCE void slice_op::backward(backward_pass& pass) const {
    const ndarray g = pass.gradient();
    if (pass.add_in_place(0, *this, g)) return;
    const ndarray none = zeros(g.stream(), {}, g.type());
    pass.add(0,
             call_on(update_op(*this), tessel::broadcast_to(none, pass.input_spec(0).shape()), g));
}

TESSEL_ARRAYS_ONCE void reshape_op::infer(any_views inputs, std::span<spec> outputs) const {
    outputs[0] = inputs[0].with_shape(shape);
}

TESSEL_ARRAYS_ONCE bool reshape_op::as_view(any_view& x) const {
    if (copies || !reshape_in_place(x, shape)) return false;
    // An axis of one element is never reversed, so that tensors can view it.
    for (axis_layout& axis : std::span(x.axes, x.rank)) {
        if (axis.extent == 1) axis.stride = std::abs(axis.stride);
    }
    return true;
}

TESSEL_ARRAYS_ONCE void reshape_op::run(const stream& s, any_views outputs,
                                        any_views inputs) const {
    any_view to = outputs[0];
    to.set_row_major(inputs[0].shape());
    write_elements(s, name(), to, inputs[0]);
}

TESSEL_ARRAYS_ONCE void reshape_op::backward(backward_pass& pass) const {
    pass.add(0, tessel::reshape(pass.gradient(), pass.input_spec(0).shape()));
}

TESSEL_ARRAYS_ONCE void update_op::infer(any_views inputs, std::span<spec> outputs) const {
    outputs[0] = inputs[0].with_shape(inputs[0].shape());
}

TESSEL_ARRAYS_ONCE void update_op::run(const stream& s, any_views outputs, any_views inputs) const {
    any_view written = outputs[0];
    region.as_view(written);
    if (written.count < outputs[0].count && !same_elements(outputs[0], inputs[0]))
        write_elements(s, name(), outputs[0], inputs[0]);
    write_elements(s, name(), written, inputs[1]);
}

TESSEL_ARRAYS_ONCE void update_op::backward(backward_pass& pass) const {
    const ndarray g = pass.gradient();
    if (pass.needs(1)) pass.add(1, call_on(region, g));
    if (pass.needs(0) && region.shape != g.shape())
        pass.add(0, call_on(*this, g, zeros(g.stream(), {}, g.type())));
}

TESSEL_ARRAYS_ONCE ndarray flattened(const ndarray& x) { return tessel::reshape(x, x.size()); }

TESSEL_ARRAYS_ONCE ndarray permuted(const ndarray& x, const any_dims& order) {
    permute_op op;
    op.order = order;
    return call_on(op, x);
}

TESSEL_ARRAYS_ONCE ndarray slice_along(const ndarray& x, int axis, index_t start, index_t count,
                                       index_t step) {
    slice_op op(x.shape());
    op.starts[axis] = start;
    op.steps[axis] = step;
    op.shape[axis] = count;
    return call_on(op, x);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray reshape(const ndarray& x, const array_shape& shape,
                                   const reshape_options& options) {
    detail::reshape_op op;
    op.shape = shape;
    op.copies = options.copy.value_or(false);
    const std::span extents(op.shape.values, op.shape.values + shape.rank);
    const auto open = std::find(extents.begin(), extents.end(), -1);
    if (open != extents.end()) *open = 1;
    if (!detail::is_addressable(extents, 1))
        detail::fail("reshape", "the shape ", any_dims(shape),
                     " is too large, or has a negative extent besides one -1");
    const index_t known = op.shape.count();
    if (open != extents.end() && known > 0) *open = x.size() / known;
    if (op.shape.count() != x.size() || (open != extents.end() && known == 0)) {
        detail::fail("reshape", x.shape(), " cannot become ", any_dims(shape),
                     ", as the number of elements must stay the same");
    }
    if (any_view viewed = value_of(x).view; options.copy == false && !op.as_view(viewed))
        detail::fail("reshape", "the strides of ", x.shape(), " allow no view of the shape ",
                     op.shape);
    return detail::call_on(op, x);
}

TESSEL_ARRAYS_ONCE ndarray clone(const ndarray& x) { return reshape(x, x.shape(), {.copy = true}); }

TESSEL_ARRAYS_ONCE ndarray expand_dims(const ndarray& x, int axis) {
    const any_dims shape = x.shape();
    if (axis < -shape.rank - 1 || axis > shape.rank)
        detail::fail("expand_dims", "a new axis of ", shape, " cannot be axis ", axis);
    if (axis < 0) axis += shape.rank + 1;
    return reshape(x, detail::joined("expand_dims", {detail::part_of(shape, 0, axis),
                                                     {1},
                                                     detail::part_of(shape, axis, shape.rank)}));
}

TESSEL_ARRAYS_ONCE ndarray squeeze(const ndarray& x, const axis_list& axes) {
    const unsigned named = detail::mask_of(axes.resolve("squeeze", x.shape()));
    any_dims shape = x.shape();
    for (int axis = x.ndim() - 1; axis >= 0; --axis) {
        if ((named >> axis & 1) == 0) continue;
        if (shape[axis] == 1) {
            shape = shape.without(axis);
        } else if (!axes.is_all()) {
            detail::fail("squeeze", "axis ", axis, " of ", x.shape(), " is not one element long");
        }
    }
    return reshape(x, shape);
}

TESSEL_ARRAYS_ONCE ndarray permute_dims(const ndarray& x, const axis_list& axes) {
    any_dims order = axes.resolve("permute_dims", x.shape());
    if (axes.is_all()) std::reverse(order.values, order.values + order.rank);
    if (order.rank != x.ndim())
        detail::fail("permute_dims", order, " does not name each axis of ", x.shape());
    return detail::permuted(x, order);
}

TESSEL_ARRAYS_ONCE ndarray moveaxis(const ndarray& x, const axis_list& source,
                                    const axis_list& destination) {
    using namespace detail;
    const any_dims from = source.resolve("moveaxis", x.shape());
    const any_dims to = destination.resolve("moveaxis", x.shape());
    if (from.rank != to.rank)
        fail("moveaxis", "the axes ", from, " of ", x.shape(), " need as many places, not ", to);
    const any_dims all_from = joined("moveaxis", {from, other_axes(from, x.ndim())});
    const any_dims all_to = joined("moveaxis", {to, other_axes(to, x.ndim())});
    return permuted(x, extents_along(all_from, inverse_permutation(all_to)));
}

TESSEL_ARRAYS_ONCE ndarray matrix_transpose(const ndarray& x) {
    if (x.ndim() < 2)
        detail::fail("matrix_transpose", "it needs two axes, but the shape is ", x.shape());
    return moveaxis(x, -1, -2);
}

TESSEL_ARRAYS_ONCE ndarray flip(const ndarray& x, const axis_list& axes) {
    const unsigned flipped = detail::mask_of(axes.resolve("flip", x.shape()));
    detail::slice_op op(x.shape());
    for (int axis = 0; axis < x.ndim(); ++axis) {
        if ((flipped >> axis & 1) == 0) continue;
        op.starts[axis] = op.shape[axis] - 1;
        op.steps[axis] = -1;
    }
    return detail::call_on(op, x);
}

TESSEL_ARRAYS_ONCE ndarray broadcast_to(const ndarray& x, const array_shape& shape) {
    const any_view& view = value_of(x).view;
    detail::check_size("broadcast_to", shape, view.type);
    detail::check_broadcast("broadcast_to", view, shape);
    detail::broadcast_op op;
    op.shape = shape;
    return detail::call_on(op, x);
}

TESSEL_ARRAYS_ONCE std::vector<ndarray> broadcast_arrays(const std::vector<ndarray>& arrays) {
    any_dims shape;
    for (const ndarray& x : arrays)
        shape = detail::common_shape("broadcast_arrays", shape, x.shape());
    std::vector<ndarray> views = arrays;
    for (ndarray& x : views) x = broadcast_to(x, shape);
    return views;
}

TESSEL_ARRAYS_ONCE std::vector<ndarray> unstack(const ndarray& x, int axis) {
    axis = detail::axis_of("unstack", axis, x);
    std::vector<ndarray> parts(x.extent(axis));
    for (index_t i = 0; ndarray& part : parts)
        part = squeeze(detail::slice_along(x, axis, i++, 1), axis);
    return parts;
}

} // namespace tessel::inline TESSEL_ARRAYS
