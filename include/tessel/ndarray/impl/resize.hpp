// Resizing on arrays, and its gradient.
#pragma once

#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ndarray/resize.hpp>
#include <tessel/ops/resize.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE std::string resize_op::attributes() const {
    const auto exactly = [](const char* label, const std::vector<double>& numbers) {
        std::string text = numbers.empty() ? "" : label;
        for (const double number : numbers) text += formatted(" %.17g", number);
        return text;
    };
    const resize_options& o = options;
    return concat("to ", shape, " mode ", static_cast<int>(o.mode), " rounding ",
                  static_cast<int>(o.rounding),
                  o.grid ? concat(" grid ", static_cast<int>(*o.grid)) : "",
                  o.antialias ? " antialias" : "",
                  o.exclude_outside.value_or(o.antialias) ? " exclude_outside" : "",
                  o.cubic_coefficient ? exactly(" cubic", {*o.cubic_coefficient}) : "",
                  exactly(" scale", o.scale_factor), exactly(" roi", o.roi),
                  o.roi.empty() ? "" : exactly(" outside", {o.extrapolation_value}));
}

TESSEL_MODULES_ONCE void resize_op::infer(any_views inputs, std::span<spec> outputs) const {
    outputs[0] = image_spec(inputs[0].type, shape);
}

TESSEL_MODULES_ONCE void resize_op::run(const stream& s, any_views outputs,
                                        any_views inputs) const {
    if (is_backward) return dispatch(op::resize_backward{options}, s, outputs, inputs);
    dispatch(op::resize{options}, s, outputs, inputs);
}

TESSEL_MODULES_ONCE void resize_op::backward(backward_pass& pass) const {
    resize_op transposed = *this;
    transposed.options.extrapolation_value = 0; // it is a constant
    transposed.shape = pass.input_spec(0).shape();
    transposed.is_backward = !is_backward;
    pass.add(0, call_on(transposed, pass.gradient()));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray resize(const ndarray& x, const per_axis& size,
                                   const resize_options& options) {
    using namespace detail;
    check_float("resize", "x", x);
    check_image_shape("resize", x.shape());
    check_per_axis("resize", "the size", size, 1, x.shape());
    resize_op op;
    op.options = options;
    op.shape = x.shape();
    for (int axis = 2; axis < x.ndim(); ++axis) op.shape[axis] = size[axis - 2];
    check_resize("resize", options, op.shape, x.shape());
    check_size("resize", op.shape, x.type());
    return call_on(op, x);
}

TESSEL_MODULES_ONCE ndarray resize(const ndarray& x, const resize_options& options) {
    detail::check_resize_options("resize", options, x.shape());
    if (options.scale_factor.empty()) detail::fail("resize", "it needs a size or a scale_factor");
    any_dims size;
    for (int axis = 2; axis < x.ndim(); ++axis) {
        const double factor = detail::scale_factor_along(options, axis - 2);
        size = size.followed_by(convert<index_t>(factor * static_cast<double>(x.extent(axis))));
        if (size[-1] == 0) {
            detail::fail("resize", "a scale_factor of ", factor, " leaves no pixel along axis ",
                         axis, " of x ", x.shape());
        }
    }
    return resize(x, size, options);
}

} // namespace tessel::inline TESSEL_ARRAYS
