// The definitions behind <tessel/nn/modules/convolution.hpp>.
#pragma once

#include <tessel/nn/impl/layer_parts.hpp>
#include <tessel/nn/modules/convolution.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline any_dims weight_shape(int axes, bool is_transposed, index_t in, index_t out,
                             const per_axis& kernel, index_t groups) {
    const char* const layer = is_transposed ? "conv_transpose" : "conv";
    positive_size(layer, "groups", groups);
    if (positive_size(layer, "in_channels", in) % groups != 0 ||
        positive_size(layer, "out_channels", out) % groups != 0)
        fail(layer, groups, " groups must divide both ", in, " and ", out, " channels");
    if (!kernel.fits(axes))
        fail(layer, "the kernel size ", kernel.numbers(), " does not fit ", axes, " spatial axes");
    any_dims shape = is_transposed ? any_dims{in, out / groups} : any_dims{out, in / groups};
    for (int axis = 0; axis < axes; ++axis)
        shape = shape.followed_by(positive_size(layer, "kernel_size", kernel[axis]));
    check_size(layer, shape, dtype::f64);
    return shape;
}

/// As in PyTorch, the fan-in is all the axes but the first, also for a transposed convolution.
inline double filter_bound(const any_dims& shape) { return bound_for(shape.count() / shape[0]); }

inline nn::any_parameter add_filter(nn::module& owner, const any_dims& shape) {
    return add_uniform(owner, "weight", shape, filter_bound(shape));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::modules::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE convolution::convolution(const nn::scope& where, int axes, bool is_transposed,
                                             index_t in_channels, index_t out_channels,
                                             const per_axis& kernel_size,
                                             const conv_options& options)
    : module(where), is_transposed_(is_transposed),
      options_{.stride = options.stride,
               .padding = options.padding,
               .padding_end = options.padding_end,
               .output_padding = options.output_padding,
               .dilation = options.dilation,
               .groups = options.groups,
               .auto_pad = options.auto_pad,
               .tf32 = options.tf32,
               .winograd = options.winograd},
      weight_(detail::add_filter(*this,
                                 detail::weight_shape(axes, is_transposed, in_channels,
                                                      out_channels, kernel_size, options.groups))) {
    const any_dims& shape = weight_.shape();
    if (options.bias)
        bias_ = detail::add_uniform(*this, "bias", out_channels, detail::filter_bound(shape));
    set_description(detail::concat(is_transposed ? "conv_transpose" : "conv", axes, "d(",
                                   in_channels, ", ", out_channels, ", ",
                                   detail::part_of(shape, 2, shape.rank), ")"));
}

TESSEL_MODULES_ONCE ndarray convolution::operator()(const ndarray& x, const epilogue& then) const {
    const ndarray input = detail::as_input(is_transposed_ ? "conv_transpose" : "conv", x, type());
    const conv_epilogue fused{detail::master_of(bias_), then.addend, then.activation};
    return is_transposed_ ? conv_transpose(input, weight_.value(), options_, fused)
                          : conv(input, weight_.value(), options_, fused);
}

} // namespace tessel::modules::inline TESSEL_ARRAYS
