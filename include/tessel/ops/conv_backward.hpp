// The gradients of y = conv(x, w). Each d is the loss's gradient with respect to what follows it.
//
// A transposed convolution is the same relation read from y to x. The gradient of its input is
// therefore `conv`, and that of its weights is `conv_weight_gradient` with the images swapped.
#pragma once

#include <tessel/ops/conv.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>

namespace tessel::detail {

/// The forward convolution, if `dy` has the shape of its result.
inline conv_geometry gradient_geometry(const char* op, const conv_options& options, const spec& dy,
                                       const spec& x, const spec& w) {
    const conv_geometry geometry(op, options, x.shape(), w.shape(), false);
    if (!dy.has_shape(geometry.result_shape())) {
        fail(op, "x ", x.shape(), " and w ", w.shape(), " give ", geometry.result_shape(),
             ", but dy is ", dy.shape());
    }
    return geometry;
}

} // namespace tessel::detail

namespace tessel::op {

/// It has no `infer`, as several sizes of kernel can give dy's shape.
struct conv_weight_gradient {
    static constexpr const char* name = "conv_weight_gradient";
    static constexpr std::array outputs{operand("dw")};
    static constexpr std::array inputs{operand("dy"), operand("x")};
    using types = real_types;
    template <class T>
    using signatures = signature<compute_t<T>, T, T>;

    conv_options options = {};
    gradient mode = gradient::overwrite;

    void validate(const spec& dw, const spec& dy, const spec& x) const {
        detail::gradient_geometry(name, options, dy, x, dw);
    }

    bool operator==(const conv_weight_gradient&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, class T>
void run(const op::conv_weight_gradient& op, const basic_stream<Backend>& s,
         const typed_view<compute_t<T>>& dw, const typed_view<const T>& dy,
         const typed_view<const T>& x) {
    filter_gradient_problem<T> p;
    p.conv_shape::operator=(
        gradient_geometry(op::conv_weight_gradient::name, op.options, dy, x, dw));
    p.accumulates = op.mode == gradient::accumulate;
    if (p.batch == 0) return p.accumulates ? void() : zero_view<compute_t<T>>(s, dw);
    const auto inputs = as_pixels(s, x);
    const auto upstream = as_pixels(s, dy);
    const auto sums = as_filter(s, dw, /*is_read=*/p.accumulates);
    p.x = inputs.elements();
    p.dy = upstream.elements();
    p.dw = filter_of(sums);
    p.options.tf32 = op.options.tf32;
    p.allows_winograd = op.options.winograd;
    correlate(queue_of(s), p);
    sums.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(CONVOLUTION, conv_weight_gradient);

namespace tessel::inline TESSEL_BUILD {

/// dx, given the options of the forward call. Input that the stride left over gets zeros.
template <class Backend, writable Dx, viewable Dy, viewable W>
void conv_input_gradient(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy, const W& w,
                         const conv_options& options = {}) {
    const detail::conv_geometry geometry = detail::gradient_geometry(
        "conv_input_gradient", options, any_view(dy), any_view(dx), any_view(w));
    conv_transpose(s, dx, dy, w, geometry.reversible(options));
}

/// dw, summed over the batch. It is float for 16-bit images.
template <class Backend, writable Dw, viewable Dy, viewable X>
void conv_weight_gradient(const basic_stream<Backend>& s, Dw&& dw, const Dy& dy, const X& x,
                          const conv_options& options = {}, gradient mode = gradient::overwrite) {
    detail::call(op::conv_weight_gradient{options, mode}, s, dw, dy, x);
}

TESSEL_EXPLAIN_MISUSE(conv_input_gradient, 1, 3);
TESSEL_EXPLAIN_MISUSE(conv_weight_gradient, 1, 3);

} // namespace tessel::inline TESSEL_BUILD
