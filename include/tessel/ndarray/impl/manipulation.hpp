// Joining, repeating and padding.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/runtime/copy.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The result keeps the memory order of the longest part, so images stay channels-last.
TESSEL_ARRAYS_ONCE void concat_op::infer(any_views inputs, std::span<spec> outputs) const {
    index_t length = 0;
    const any_view* longest = inputs.data();
    for (const any_view& part : inputs) {
        length += part.extent(axis);
        if (part.extent(axis) > longest->extent(axis)) longest = &part;
    }
    outputs[0] = spec(type, longest->shape().with(axis, length));
    if (longest->extent(axis) > 1 && !longest->is_contiguous() && !overlaps_itself(*longest))
        adopt_order(outputs[0], *longest);
}

TESSEL_ARRAYS_ONCE void concat_op::run(const stream& s, any_views outputs, any_views inputs) const {
    slice_op place(outputs[0].shape());
    for (const any_view& part : inputs) {
        any_view to = outputs[0];
        place.shape[axis] = part.extent(axis);
        place.as_view(to);
        if (part.type == type) {
            copy_view<void>(s, name(), to, part);
        } else {
            write_elements(s, name(), to, part);
        }
        place.starts[axis] += part.extent(axis);
    }
}

TESSEL_ARRAYS_ONCE void concat_op::backward(backward_pass& pass) const {
    index_t start = 0;
    for (int i = 0; i < pass.input_count(); ++i) {
        const index_t length = pass.input_spec(i).extent(axis);
        if (pass.needs(i)) pass.add(i, slice_along(pass.gradient(), axis, start, length));
        start += length;
    }
}

inline index_t checked_sum(const char* function, index_t a, index_t b) {
    if (__builtin_add_overflow(a, b, &a)) fail(function, "the result is too large to address");
    return a;
}

/// Repeats `count` times each element along `axis` or, if `as_whole`, the whole axis.
inline ndarray repeat_along(const char* function, const ndarray& x, int axis, index_t count,
                            bool as_whole) {
    if (count < 0) fail(function, "the count ", count, " for ", x.shape(), " is negative");
    const any_dims lines = around_axis(x.shape(), axis);
    const any_dims split = as_whole ? any_dims{lines[0], 1, lines[1], lines[2]}
                                    : any_dims{lines[0], lines[1], 1, lines[2]};
    const any_dims spread = split.with(as_whole ? 1 : 2, count);
    check_shape(function, std::span(spread.values, 4), value_of(x).view.element_size);
    return tessel::reshape(tessel::broadcast_to(tessel::reshape(x, split), spread),
                           x.shape().with(axis, lines[1] * count), {.copy = true});
}

/// For each position of a padded axis, the position of the element that it repeats.
inline ndarray padded_positions(const stream& s, index_t length, pad_width width, pad_mode mode) {
    const ndarray i = arange(s, -width.before, checked_sum("pad", length, width.after));
    if (mode == pad_mode::wrap) return i % length;
    if (mode == pad_mode::edge || length == 1) return clip(i, 0, length - 1);
    const index_t last = length - 1;
    return last - tessel::abs(i % (2 * last) - last);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray concat(const std::vector<ndarray>& arrays, std::optional<int> axis) {
    if (arrays.empty()) detail::fail("concat", "it needs at least one array");
    std::vector<ndarray> parts = arrays;
    if (!axis) std::transform(parts.begin(), parts.end(), parts.begin(), detail::flattened);
    const int along = detail::axis_of("concat", axis.value_or(0), parts[0]);
    const any_dims across = parts[0].shape().with(along, 0);
    const dtype type = detail::common_type("concat", parts);
    index_t length = 0;
    for (const ndarray& x : parts) {
        if (x.ndim() != across.rank || x.shape().with(along, 0) != across) {
            detail::fail("concat", "the shapes may differ only along axis ", along, ", but are ",
                         parts[0].shape(), " and ", x.shape());
        }
        length = detail::checked_sum("concat", length, x.extent(along));
    }
    detail::check_size("concat", across.with(along, length), type);
    return detail::call_operation(detail::concat_op(along, type), detail::addresses_of(parts));
}

TESSEL_ARRAYS_ONCE ndarray stack(const std::vector<ndarray>& arrays, int axis) {
    if (arrays.empty()) detail::fail("stack", "it needs at least one array");
    const any_dims shape = arrays[0].shape();
    if (axis < -shape.rank - 1 || axis > shape.rank)
        detail::fail("stack", "a new axis of ", shape, " cannot be axis ", axis);
    std::vector<ndarray> parts = arrays;
    for (ndarray& x : parts) {
        if (x.shape() != shape)
            detail::fail("stack", "the shapes must be equal, but are ", shape, " and ", x.shape());
        x = expand_dims(x, axis);
    }
    return concat(parts, axis);
}

TESSEL_ARRAYS_ONCE ndarray roll(const ndarray& x, const array_shape& shifts,
                                const axis_list& axes) {
    if (axes.is_all()) return reshape(roll(detail::flattened(x), shifts, 0), x.shape());
    const any_dims rolled = axes.resolve("roll", x.shape());
    if (shifts.rank != 1 && shifts.rank != rolled.rank) {
        detail::fail("roll", "the axes ", rolled, " of ", x.shape(),
                     " need one shift, or one each, not ", any_dims(shifts));
    }
    if (x.size() == 0 || rolled.rank == 0) return clone(x);
    ndarray result = x;
    for (int i = 0; i < rolled.rank; ++i) {
        const auto axis = static_cast<int>(rolled[i]);
        const index_t length = x.extent(axis);
        const index_t moved = (shifts[shifts.rank == 1 ? 0 : i] % length + length) % length;
        result = concat({detail::slice_along(result, axis, length - moved, moved),
                         detail::slice_along(result, axis, 0, length - moved)},
                        axis);
    }
    return result;
}

TESSEL_ARRAYS_ONCE ndarray tile(const ndarray& x, const array_shape& repetitions) {
    const any_dims added = detail::repeated(1, repetitions.rank - x.ndim());
    ndarray result = reshape(x, detail::joined("tile", {added, x.shape()}));
    bool is_view = true;
    for (int i = 1; i <= repetitions.rank; ++i) {
        if (repetitions[-i] == 1) continue;
        result = detail::repeat_along("tile", result, result.ndim() - i, repetitions[-i],
                                      /*as_whole=*/true);
        is_view = false;
    }
    return is_view ? clone(result) : result;
}

TESSEL_ARRAYS_ONCE ndarray repeat(const ndarray& x, const array_or_scalar& repeats,
                                  std::optional<int> axis) {
    using detail::fail;
    if (!axis) return repeat(detail::flattened(x), repeats, 0);
    const int along = detail::axis_of("repeat", *axis, x);
    if (repeats.array() == nullptr) {
        if (!detail::is_integer(repeats.number().type()))
            fail("repeat", "the count must be an integer");
        return detail::repeat_along("repeat", x, along, repeats.number().as<index_t>(),
                                    /*as_whole=*/false);
    }
    const ndarray given = detail::as_indices("repeat", *repeats.array());
    detail::check_not_traced("repeat", given);
    detail::check_broadcast("repeat", value_of(given).view, {x.extent(along)});
    const ndarray counts = broadcast_to(given, x.extent(along));
    if (any((counts < 0) | (counts > index_t{1} << 31)).item<bool>())
        fail("repeat", "the counts for ", x.shape(), " must be from 0 to 2^31");
    const ndarray positions = arange(x.stream(), sum(counts).item<index_t>());
    return take(x, searchsorted(cumulative_sum(counts), positions, {.right = true}), along);
}

TESSEL_ARRAYS_ONCE ndarray pad(const ndarray& x, const std::vector<pad_width>& widths,
                               const pad_options& options) {
    using namespace detail;
    if (widths.size() != 1 && std::ssize(widths) != x.ndim())
        fail("pad", x.shape(), " needs one pair of widths, or one for each axis, not ",
             widths.size());
    slice_op inside(x.shape());
    any_dims shape = x.shape();
    ndarray repeating = x;
    for (int axis = 0; axis < x.ndim(); ++axis) {
        const pad_width width = widths[widths.size() == 1 ? 0 : axis];
        if (width.before < 0 || width.after < 0)
            fail("pad", "a width for axis ", axis, " of ", x.shape(), " is negative");
        inside.starts[axis] = width.before;
        shape[axis] =
            checked_sum("pad", checked_sum("pad", width.before, width.after), shape[axis]);
        if (options.mode == pad_mode::constant || shape[axis] == x.extent(axis)) continue;
        if (x.extent(axis) == 0)
            fail("pad", "axis ", axis, " of ", x.shape(), " has nothing to repeat");
        repeating = take(repeating,
                         padded_positions(x.stream(), x.extent(axis), width, options.mode), axis);
    }
    if (options.mode != pad_mode::constant && shape != x.shape()) return repeating;
    const ndarray border = as_array("pad", x.stream(), options.value, x.type());
    return call_on(update_op(inside), tessel::broadcast_to(border, shape), x);
}

} // namespace tessel::inline TESSEL_ARRAYS
