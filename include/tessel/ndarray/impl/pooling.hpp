// Pooling on arrays, and its gradients.
#pragma once

#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ndarray/impl/saved_values.hpp>
#include <tessel/ndarray/pooling.hpp>
#include <tessel/ops/avg_pool.hpp>
#include <tessel/ops/max_pool.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

template <class Options>
std::string describe_windows(const pool_windows<Options>& windows) {
    if (windows.is_adaptive) return concat("to ", windows.size.numbers());
    const Options& o = windows.options;
    return concat(windows.size.numbers(), " stride ", o.stride.numbers(), " padding ",
                  o.padding.numbers(), " ", o.padding_end.value_or(o.padding).numbers(),
                  " auto_pad ", static_cast<int>(o.auto_pad), " dilation ", o.dilation.numbers(),
                  o.ceil_mode ? " ceil" : "");
}

/// Checks a call, and gives the shape of its result.
template <class Options>
any_dims pooled_shape(const char* function, const pool_windows<Options>& windows,
                      const ndarray& x) {
    check_float(function, "x", x);
    const any_dims shape = windows.over(function, x.shape()).result_shape(x.shape());
    check_size(function, shape, dtype::i64);
    return shape;
}

TESSEL_MODULES_ONCE std::string max_pool_op::attributes() const {
    return concat(describe_windows(windows), index_type ? concat(" ", *index_type) : "");
}

TESSEL_MODULES_ONCE void max_pool_op::infer(any_views inputs, std::span<spec> outputs) const {
    const any_dims x = inputs[0].shape();
    const any_dims shape = windows.over(name(), x).result_shape(x);
    outputs[0] = image_spec(inputs[0].type, shape);
    if (index_type) outputs[1] = image_spec(*index_type, shape);
}

TESSEL_MODULES_ONCE void max_pool_op::run(const stream& s, any_views outputs,
                                          any_views inputs) const {
    dispatch(op::max_pool{windows}, s, {outputs[0], index_type ? outputs[1] : any_view{}}, inputs);
}

TESSEL_MODULES_ONCE void max_pool_op::backward(backward_pass& pass) const {
    max_pool_backward_op op;
    op.windows = windows;
    op.shape = pass.input_spec(0).shape();
    pass.add(0, call_on(op, pass.gradient(), pass.output(1)));
}

TESSEL_MODULES_ONCE std::string max_pool_backward_op::attributes() const {
    return concat(describe_windows(windows), " of ", shape);
}

TESSEL_MODULES_ONCE void max_pool_backward_op::infer(any_views inputs,
                                                     std::span<spec> outputs) const {
    outputs[0] = image_spec(inputs[0].type, shape);
}

TESSEL_MODULES_ONCE void max_pool_backward_op::run(const stream& s, any_views outputs,
                                                   any_views inputs) const {
    dispatch(op::max_pool_backward{windows}, s, outputs, inputs);
}

/// The int64 indices for uint8 ones. `max_pool_positions` describes both.
inline ndarray widened_indices(const ndarray& bytes, const pool_geometry& windows) {
    const int rank = bytes.ndim();
    const auto window_starts = [&](int axis) {
        const pool_axis& along = windows.axes[axis + 3 - rank];
        const ndarray starts = arange(bytes.stream(), along.output) * along.stride - along.before;
        return tessel::reshape(starts, repeated(1, rank).with(axis, -1));
    };
    ndarray within_window = as_type(bytes, dtype::i64);
    index_t window_pitch = 1;
    for (int axis = rank - 1; axis >= 2; --axis) {
        within_window = within_window - window_starts(axis) * window_pitch;
        window_pitch *= windows.axes[axis + 3 - rank].span;
    }
    within_window = within_window % 256;
    ndarray indices = zeros_like(within_window);
    index_t image_pitch = 1;
    for (int axis = rank - 1; axis >= 2; --axis) {
        const pool_axis& along = windows.axes[axis + 3 - rank];
        indices = indices + (window_starts(axis) + within_window % along.span) * image_pitch;
        within_window = floor_divide(within_window, along.span);
        image_pitch *= along.input;
    }
    return indices;
}

TESSEL_MODULES_ONCE void max_pool_backward_op::backward(backward_pass& pass) const {
    ndarray indices = pass.input(1);
    if (indices.type() == dtype::u8)
        indices = widened_indices(indices, windows.over(name(), shape));
    const auto as_lines = [](const ndarray& x) {
        return tessel::reshape(x, around_axis(x.shape(), 1));
    };
    const ndarray won = take_along_axis(as_lines(pass.gradient()), as_lines(indices));
    pass.add(0, where(indices >= 0, tessel::reshape(won, indices.shape()), 0));
}

/// Only a call that may be differentiated notes the winners.
inline ndarray max_over(const char* function, const max_pool_windows& windows, const ndarray& x) {
    pooled_shape(function, windows, x);
    max_pool_op op;
    op.windows = windows;
    if (is_recorded(x))
        op.index_type =
            windows.over(function, x.shape()).has_byte_positions() ? dtype::u8 : dtype::i64;
    const ndarray y = call_for_all_outputs(op, std::array{&x})[0];
    forget_inputs(y);
    forget_result(y);
    return y;
}

TESSEL_MODULES_ONCE std::string avg_pool_op::attributes() const {
    return concat(describe_windows(windows),
                  windows.options.count_include_pad ? " with padding" : "", " divisor ",
                  windows.options.divisor_override, " gives ", shape);
}

TESSEL_MODULES_ONCE void avg_pool_op::infer(any_views inputs, std::span<spec> outputs) const {
    outputs[0] = image_spec(inputs[0].type, shape);
}

TESSEL_MODULES_ONCE void avg_pool_op::run(const stream& s, any_views outputs,
                                          any_views inputs) const {
    if (is_backward) return dispatch(op::avg_pool_backward{windows}, s, outputs, inputs);
    dispatch(op::avg_pool{windows}, s, outputs, inputs);
}

TESSEL_MODULES_ONCE void avg_pool_op::backward(backward_pass& pass) const {
    avg_pool_op transposed = *this;
    transposed.shape = pass.input_spec(0).shape();
    transposed.is_backward = !is_backward;
    pass.add(0, call_on(transposed, pass.gradient()));
}

inline ndarray mean_over(const char* function, const avg_pool_windows& windows, const ndarray& x) {
    avg_pool_op op;
    op.windows = windows;
    op.shape = pooled_shape(function, windows, x);
    const any_dims spatial_axes = other_axes({0, 1}, x.ndim());
    if (!windows.is_adaptive || extents_along(op.shape, spatial_axes).count() > 1)
        return call_on(op, x);
    // A reduction shares one large window among many threads, which the pooling kernel does not.
    return mean(x, std::vector<int>(spatial_axes.values, spatial_axes.values + spatial_axes.rank),
                {.keepdims = true});
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE ndarray max_pool(const ndarray& x, const per_axis& kernel_size,
                                     const max_pool_options& options) {
    return detail::max_over("max_pool", {kernel_size, options}, x);
}

TESSEL_MODULES_ONCE max_pool_result max_pool_with_indices(const ndarray& x,
                                                          const per_axis& kernel_size,
                                                          const max_pool_options& options) {
    detail::max_pool_op op;
    op.windows = {kernel_size, options};
    op.index_type = dtype::i64;
    detail::pooled_shape("max_pool_with_indices", op.windows, x);
    const detail::arrays both = detail::call_for_all_outputs(op, std::array{&x});
    return {both[0], both[1]};
}

TESSEL_MODULES_ONCE ndarray avg_pool(const ndarray& x, const per_axis& kernel_size,
                                     const avg_pool_options& options) {
    return detail::mean_over("avg_pool", {kernel_size, options}, x);
}

TESSEL_MODULES_ONCE ndarray adaptive_max_pool(const ndarray& x, const per_axis& output_size) {
    return detail::max_over("adaptive_max_pool", {.size = output_size, .is_adaptive = true}, x);
}

TESSEL_MODULES_ONCE ndarray adaptive_avg_pool(const ndarray& x, const per_axis& output_size) {
    return detail::mean_over("adaptive_avg_pool", {.size = output_size, .is_adaptive = true}, x);
}

} // namespace tessel::inline TESSEL_ARRAYS
