// Convolution, pooling and resizing.
#pragma once

#include <tessel/engine/rewrites/convolutions.hpp>
#include <tessel/ndarray/pooling.hpp>
#include <tessel/ndarray/resize.hpp>
#include <tessel/onnx/lowering/convolve.hpp>
#include <tessel/onnx/lowering/shapes.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

inline results lower_conv(const call& n) {
    return conv(n[0], n[1], conv_options_of(n, n[0], n[1]), {.bias = n.optional(2)});
}

/// With `output_shape` or `auto_pad`, the padding is whatever gives the result its size.
inline results lower_conv_transpose(const call& n) {
    window w = window_of_weights(n, n[0], n[1]);
    integers extra = sizes_of(n, "output_padding", w.axes(), 0, 0);
    integers sizes = n.list("output_shape");
    if (std::ssize(sizes) == w.axes() + 2) sizes.erase(sizes.begin(), sizes.begin() + 2);
    n.expect(sizes.empty() || std::ssize(sizes) == w.axes(), "output_shape does not fit ",
             n.shape(0));
    for (int i = 0; i < w.axes() && (!sizes.empty() || n.text("auto_pad").starts_with("SAME"));
         ++i) {
        const index_t length = n[0].extent(i + 2);
        const index_t size = sizes.empty() ? length * w.stride[i] : sizes[i];
        n.expect(size > 0, "output_shape cannot hold ", size);
        const index_t excess = (length - 1) * w.stride[i] + w.reach(i) + extra[i] - size;
        w.share_padding(n, i, (std::max)(excess, index_t{0}));
        extra[i] -= (std::min)(excess, index_t{0});
    }
    conv_options options = options_of(w, n.count("group"));
    options.output_padding = extra;
    return conv_transpose(n[0], n[1], options, {.bias = n.optional(2)});
}

/// Adding blocks into an image is a transposed convolution whose weights are an identity matrix.
inline results lower_col2im(const call& n) {
    const any_dims columns = n.of_rank(0, 3).shape();
    const any_dims image = detail::joined("Col2Im", {{1, 1}, shape_in(n, 1)});
    const any_dims block = shape_in(n, 2);
    const window w(n, image, to_list(block));
    any_dims grid{-1, block.count()};
    integers left_over;
    for (int i = 0; i < w.axes(); ++i) {
        grid = grid.followed_by(w.places(i, image[i + 2]));
        left_over.push_back((image[i + 2] + w.before[i] + w.after[i] - w.reach(i)) % w.stride[i]);
    }
    conv_options options = options_of(w, 1);
    options.output_padding = left_over;
    const ndarray taps = reshape(eye(n.queue(), block.count(), {}, {.type = n.type(0)}),
                                 detail::joined("Col2Im", {{block.count(), 1}, block}));
    return reshape(conv_transpose(reshape(n[0], grid), taps, options),
                   image.with(0, columns[0]).with(1, -1));
}

inline window pooling_window(const call& n) { return {n, n.shape(0), n.list("kernel_shape")}; }

/// `auto_pad` fixes the result's size, whatever `ceil_mode` says.
inline bool rounds_up(const call& n) {
    return n.flag("ceil_mode") && n.text("auto_pad", "NOTSET") == "NOTSET";
}

inline avg_pool_options averaging(const call& n, const window& w) {
    return {w.stride,
            w.before,
            w.after,
            w.dilation,
            rounds_up(n),
            auto_pad::none,
            n.flag("count_include_pad")};
}

inline results lower_average_pool(const call& n) {
    const window w = pooling_window(n);
    return avg_pool(n[0], w.kernel, averaging(n, w));
}

inline results lower_lp_pool(const call& n) {
    const window w = pooling_window(n);
    const auto p = static_cast<double>(n.count("p", 2));
    avg_pool_options options = averaging(n, w);
    options.divisor_override = 1;
    return as_type(pow(avg_pool(pow(abs(widened(n[0])), p), w.kernel, options), 1 / p), n.type(0));
}

/// ONNX's indices count through the whole input. With `storage_order`, the first spatial axis is
/// the fastest.
inline ndarray indices_in_input(const call& n, ndarray in_plane) {
    const any_dims x = n.shape(0);
    if (n.flag("storage_order")) {
        ndarray transposed = zeros_like(in_plane);
        for (int axis = x.rank - 1; axis >= 2; --axis) {
            transposed = transposed * x[axis] + in_plane % x[axis];
            in_plane = floor_divide(in_plane, x[axis]);
        }
        in_plane = transposed;
    }
    const ndarray planes = reshape(arange(n.queue(), x[0] * x[1]),
                                   detail::repeated(1, x.rank).with(0, x[0]).with(1, x[1]));
    return planes * part_of(x, 2, x.rank).count() + in_plane;
}

inline results lower_max_pool(const call& n) {
    const window w = pooling_window(n);
    const max_pool_options options{w.stride, w.before, w.after, w.dilation, rounds_up(n)};
    const ndarray x = detail::is_float(n.type(0)) ? n[0] : as_type(n[0], dtype::f32);
    if (!n.wants(1)) return as_type(max_pool(x, w.kernel, options), n.type(0));
    const max_pool_result best = max_pool_with_indices(x, w.kernel, options);
    return {as_type(best.values, n.type(0)), indices_in_input(n, best.indices)};
}

/// The indices of a MaxPool count through its input, whose shape is `output_shape`. ONNX's
/// reference takes any others to count through the shape that the window implies, and pads the
/// result.
inline results lower_max_unpool(const call& n) {
    const window w = pooling_window(n);
    any_dims shape = n.shape(0);
    for (int i = 0; i < w.axes(); ++i)
        shape[i + 2] = (shape[i + 2] - 1) * w.stride[i] + w.kernel[i] - w.before[i] - w.after[i];
    const any_dims wanted = n.has(2) ? shape_in(n, 2) : shape;
    n.expect(wanted.rank == shape.rank, "the output shape ", wanted, " does not fit ", shape);
    if (n.inverts_max_pool()) shape = wanted;
    const ndarray empty_image = flattened(zeros(n.queue(), shape, n.type(0)));
    const ndarray y = reshape(scatter(empty_image, flattened(n[1]), flattened(n[0])), shape);
    if (wanted == shape) return y;
    std::vector<pad_width> widths(shape.rank);
    for (int axis = 0; axis < shape.rank; ++axis) widths[axis].after = wanted[axis] - shape[axis];
    return pad(y, widths);
}

inline std::vector<int> spatial_axes(const call& n) {
    return axes_from(2, n.of_rank(0, 3, max_rank).ndim());
}

inline results lower_global_lp_pool(const call& n) {
    const auto p = static_cast<double>(n.count("p", 2));
    const ndarray total = sum(pow(abs(widened(n[0])), p), spatial_axes(n), {.keepdims = true});
    return as_type(pow(total, 1 / p), n.type(0));
}

/// What Resize does to one axis.
struct axis_resize {
    index_t size;
    double scale = 1;
    double start = 0; ///< of the region of interest
    double end = 1;
};

/// Resize-10 and Upsample have their scales where later versions have the region of interest.
inline std::vector<axis_resize> resized_axes(const call& n) {
    const any_dims x = n.shape(0);
    const auto axes = n.has("axes") ? n.axes_among(n.list("axes"), x.rank) : axes_from(0, x.rank);
    const auto numbers_in = [&](int i) {
        return n.has(i) ? n.elements<double>(i) : std::vector<double>();
    };
    const std::vector<float> fixed = n.numbers("scales");
    std::vector<double> scales = n.has("scales") ? std::vector<double>(fixed.begin(), fixed.end())
                                                 : numbers_in(n.opset() < 11 ? 1 : 2);
    const std::vector<double> sizes = numbers_in(3);
    const bool crops = n.text("coordinate_transformation_mode") == "tf_crop_and_resize";
    const std::vector<double> roi = crops ? numbers_in(1) : std::vector<double>();
    n.expect((sizes.empty() ? scales : sizes).size() == axes.size() &&
                 (sizes.empty() || scales.empty()),
             "it needs either a scale or a size for each of ", axes.size(), " axes");
    n.expect(!crops || roi.size() == 2 * axes.size(), "roi needs ", 2 * axes.size(), " numbers");

    for (std::size_t i = 0; i < sizes.size(); ++i)
        scales.push_back(
            x[axes[i]] == 0 && sizes[i] == 0 ? 1 : sizes[i] / static_cast<double>(x[axes[i]]));
    const std::string_view policy =
        sizes.empty() ? "stretch" : n.text("keep_aspect_ratio_policy", "stretch");
    if (policy != "stretch") {
        const auto [least, most] = std::minmax_element(scales.begin(), scales.end());
        scales.assign(axes.size(), double{policy == "not_larger" ? *least : *most});
    }
    std::vector<axis_resize> all;
    for (const index_t extent : to_list(x)) all.push_back({extent});
    for (std::size_t i = 0; i < axes.size(); ++i) {
        const double length = scales[i] * static_cast<double>(x[axes[i]]);
        n.expect(length >= 0 && length < 0x1p40, "axis ", axes[i], " of ", x,
                 " cannot be scaled by ", scales[i]);
        // A float scale is multiplied in float, in which 0.7 times 10 is 7.
        const double size = sizes.empty() ? static_cast<float>(length) : length + 0.5;
        all[axes[i]] = {static_cast<index_t>(size), scales[i], crops ? roi[i] : 0,
                        crops ? roi[i + axes.size()] : 1};
    }
    return all;
}

inline resize_options resizing(const call& n) {
    const std::string_view mode = n.text("mode", "nearest");
    const std::string_view grid =
        n.text("coordinate_transformation_mode", n.opset() < 11 ? "asymmetric" : "half_pixel");
    const std::string_view rounding =
        n.text("nearest_mode", n.opset() < 11 ? "floor" : "round_prefer_floor");
    resize_options options;
    options.mode = mode == "nearest" ? resize_mode::nearest
                   : mode == "cubic" ? resize_mode::cubic
                                     : resize_mode::linear;
    options.grid = grid == "half_pixel"             ? resize_grid::half_pixel
                   : grid == "half_pixel_symmetric" ? resize_grid::half_pixel_symmetric
                   : grid == "pytorch_half_pixel"   ? resize_grid::pytorch_half_pixel
                   : grid == "align_corners"        ? resize_grid::align_corners
                   : grid == "asymmetric"           ? resize_grid::asymmetric
                                                    : resize_grid::crop;
    options.rounding = rounding == "floor"               ? resize_rounding::floor
                       : rounding == "ceil"              ? resize_rounding::ceil
                       : rounding == "round_prefer_ceil" ? resize_rounding::round_prefer_ceil
                                                         : resize_rounding::round_prefer_floor;
    if (grid == "tf_half_pixel_for_nn") {
        // Its points lie half a pixel after those of `half_pixel`, which only shifts the rounding.
        n.expect(mode == "nearest" && rounding.ends_with("floor"), grid,
                 " needs the mode nearest, and the nearest_mode floor or round_prefer_floor");
        options.grid = resize_grid::half_pixel;
        options.rounding =
            rounding == "floor" ? resize_rounding::round_prefer_ceil : resize_rounding::ceil;
    }
    options.antialias = n.flag("antialias") && mode != "nearest";
    options.cubic_coefficient = n.number("cubic_coeff_a", -0.75);
    options.exclude_outside = n.flag("exclude_outside");
    options.extrapolation_value = n.number("extrapolation_value");
    return options;
}

/// Any axes may change, so those that do are moved behind a batch and a channel axis.
inline ndarray resized(const call& n, const ndarray& input, const std::vector<axis_resize>& all,
                       resize_options options) {
    const any_dims x = input.shape();
    any_dims changed, sizes;
    std::vector<double> ends;
    for (int axis = 0; axis < x.rank; ++axis) {
        const axis_resize& one = all[axis];
        if (one.size == x[axis] && one.scale == 1 && one.start == 0 && one.end == 1) continue;
        changed = changed.followed_by(axis);
        sizes = sizes.followed_by(one.size);
        options.scale_factor.push_back(one.scale);
        if (options.grid != resize_grid::crop) continue;
        options.roi.push_back(one.start);
        ends.push_back(one.end);
    }
    if (changed.rank == 0) return input;
    // A ratio of sizes is exact, and the scale that has been computed from it is not.
    if (n.has(3) && n.shape(3).count() > 0 &&
        n.text("keep_aspect_ratio_policy", "stretch") == "stretch")
        options.scale_factor.clear();
    options.roi.insert(options.roi.end(), ends.begin(), ends.end());

    const any_dims others = detail::other_axes(changed, x.rank);
    const any_dims order = detail::joined("Resize", {others, changed});
    const any_dims kept = detail::extents_along(x, others);
    const any_dims front = kept.rank == 2 ? kept : any_dims{1, kept.count()};
    const bool is_float = detail::is_float(n.type(0));
    const ndarray images =
        reshape(detail::permuted(is_float ? input : as_type(input, dtype::f64), order),
                detail::joined("Resize", {front, detail::extents_along(x, changed)}));
    ndarray y = reshape(resize(images, sizes, options), detail::joined("Resize", {kept, sizes}));
    if (!is_float)
        y = as_type(clip(round(y), iinfo(n.type(0)).min, iinfo(n.type(0)).max), n.type(0));
    return detail::permuted(y, detail::inverse_permutation(order));
}

inline results lower_resize(const call& n) {
    std::vector<axis_resize> all = resized_axes(n);
    resize_options options = resizing(n);
    any_dims shape;
    for (const axis_resize& one : all) shape = shape.followed_by(one.size);
    if (std::any_of(all.begin(), all.end(), [](const axis_resize& one) { return one.size == 0; }))
        return zeros(n.queue(), shape, n.type(0));
    if (n.opset() >= 11 || options.mode != resize_mode::nearest)
        return resized(n, n[0], all, options);

    // Before opset 11, the nearest pixel is the later one along an axis that shrinks.
    std::vector<axis_resize> shrinking;
    for (const index_t extent : to_list(n.shape(0))) shrinking.push_back({extent});
    for (std::size_t axis = 0; axis < all.size(); ++axis) {
        if (all[axis].scale < 1) shrinking[axis] = std::exchange(all[axis], {all[axis].size});
    }
    resize_options upwards = options;
    upwards.rounding = resize_rounding::ceil;
    return resized(n, resized(n, n[0], shrinking, upwards), all, options);
}

inline definitions convolution_definitions() {
    static constexpr definition rows[] = {
        {"Conv", "x w bias?", TESSEL_CONV_ATTRIBUTES, lower_conv},
        {"ConvTranspose", "x w bias?", TESSEL_CONV_ATTRIBUTES "output_padding:is output_shape:is",
         lower_conv_transpose},
        {"Col2Im", "x image_shape block_shape", "dilations:is pads:is strides:is", lower_col2im},
        {"AveragePool", "x",
         TESSEL_WINDOW_ATTRIBUTES "kernel_shape:is! ceil_mode:i count_include_pad:i",
         lower_average_pool},
        {"LpPool", "x", TESSEL_WINDOW_ATTRIBUTES "kernel_shape:is! ceil_mode:i p:i", lower_lp_pool},
        {"MaxPool", "x", TESSEL_WINDOW_ATTRIBUTES "kernel_shape:is! ceil_mode:i storage_order:i",
         lower_max_pool},
        {"MaxUnpool", "x indices output_shape?", "kernel_shape:is! pads:is strides:is",
         lower_max_unpool},
        {"GlobalAveragePool", "x", "",
         TESSEL_LOWERS_TO(mean(n[0], spatial_axes(n), {.keepdims = true}))},
        {"GlobalMaxPool", "x", "",
         TESSEL_LOWERS_TO(amax(n[0], spatial_axes(n), {.keepdims = true}))},
        {"GlobalLpPool", "x", "p:i", lower_global_lp_pool},
        {"Resize", "x roi? scales? sizes?",
         "antialias:i axes:is cubic_coeff_a:f exclude_outside:i extrapolation_value:f "
         "coordinate_transformation_mode:half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
         "align_corners|asymmetric|tf_crop_and_resize|tf_half_pixel_for_nn "
         "keep_aspect_ratio_policy:stretch|not_larger|not_smaller mode:nearest|linear|cubic "
         "nearest_mode:round_prefer_floor|round_prefer_ceil|floor|ceil",
         lower_resize},
        {"Upsample", "x scales?", "mode:nearest|linear|bilinear scales:fs", lower_resize}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family convolution_operators() {
    static const impl::family all{.rows = impl::convolution_definitions(),
                                  .fuse = detail::fuse_convolution,
                                  .prepare = detail::prepare_convolution};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
