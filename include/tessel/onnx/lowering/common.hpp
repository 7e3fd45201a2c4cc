// What the families of operators share. A lowering is a function from a `call` to its outputs, in
// terms of array functions, so it can be traced and differentiated like any user's code.
#pragma once

#include <tessel/onnx/call.hpp>

#include <cmath>
#include <limits>

/// A lowering that is one expression of the call `n`.
#define TESSEL_LOWERS_TO(...) [](const call& n) -> results { return __VA_ARGS__; }

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

using detail::as_type;
using detail::flattened;
using detail::part_of;
using detail::slice_along;

using definitions = std::span<const definition>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline integers to_list(const any_dims& numbers) {
    return {numbers.values, numbers.values + numbers.rank};
}

/// `x` in the type that it is computed in, which is float for a 16-bit float.
inline ndarray widened(const ndarray& x) { return as_type(x, detail::compute_type(x.type())); }

/// Element `i` along an axis, without that axis.
inline ndarray at(const ndarray& x, int axis, index_t i) {
    if (i < 0 || i >= x.extent(axis))
        detail::fail("onnx", "axis ", axis, " of ", x.shape(), " has no element ", i);
    return squeeze(slice_along(x, axis, i, 1), axis);
}

/// `count` elements along an axis.
inline ndarray part_along(const ndarray& x, int axis, index_t first, index_t count) {
    if (first < 0 || count < 0 || count > x.extent(axis) - first) {
        detail::fail("onnx", "axis ", axis, " of ", x.shape(), " has no ", count, " elements from ",
                     first);
    }
    return slice_along(x, axis, first, count);
}

/// A vector as axis `axis` of `rank` axes, so that it broadcasts along the others.
inline ndarray along_axis(const ndarray& x, int axis, int rank) {
    if (axis >= rank) detail::fail("onnx", "there is no axis ", axis, " among ", rank);
    return reshape(x, detail::repeated(1, rank).with(axis, x.size()));
}

/// 0, 1, 2 and so on along one of `rank` axes.
inline ndarray positions(const stream& s, index_t count, int axis, int rank) {
    return along_axis(arange(s, count), axis, rank);
}

/// The axes from `first` up to `end`.
inline std::vector<int> axes_from(int first, int end) {
    std::vector<int> axes((std::max)(end - first, 0));
    std::iota(axes.begin(), axes.end(), first);
    return axes;
}

/// A list attribute with a number for each of `count` places, or `fallback` in each.
inline integers sizes_of(const call& n, const char* name, int count, index_t fallback,
                         index_t least = 1) {
    const integers sizes = n.has(name) ? n.list(name) : integers(count, fallback);
    n.expect(std::ssize(sizes) == count, name, " needs ", count, " numbers, not ", sizes.size());
    for (const index_t size : sizes)
        n.expect(size >= least && size < index_t{1} << 31, name, " cannot hold ", size);
    return sizes;
}

/// A window that slides over the spatial axes of an image.
struct window {
    integers kernel;
    integers stride;
    integers dilation;
    integers before; ///< the padding
    integers after;

    /// Reads the attributes that convolution and pooling share.
    window(const call& n, const any_dims& image, integers extents) : kernel(std::move(extents)) {
        const int axes = image.rank - 2;
        n.expect(axes >= 1 && std::ssize(kernel) == axes, "a kernel of ", kernel.size(),
                 " axes does not fit the input ", image);
        n.expect(!n.has("kernel_shape") || sizes_of(n, "kernel_shape", axes, 1) == kernel,
                 "kernel_shape differs from that of the weights");
        for (const index_t extent : kernel)
            n.expect(extent > 0 && extent < index_t{1} << 31, "a kernel cannot be ", extent,
                     " long");
        stride = sizes_of(n, "strides", axes, 1);
        dilation = sizes_of(n, "dilations", axes, 1);
        const integers pads = sizes_of(n, "pads", 2 * axes, 0, 0);
        before.assign(pads.begin(), pads.begin() + axes);
        after.assign(pads.begin() + axes, pads.end());
        const std::string_view rule = n.text("auto_pad", "NOTSET");
        for (int i = 0; i < axes && rule != "NOTSET"; ++i) {
            const index_t last_start = (image[i + 2] - 1) / stride[i] * stride[i];
            const index_t needed = last_start + reach(i) - image[i + 2];
            share_padding(n, i, rule == "VALID" ? 0 : (std::max)(needed, index_t{0}));
        }
    }

    int axes() const { return static_cast<int>(kernel.size()); }

    /// The distance that the dilated kernel covers.
    index_t reach(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

    /// The number of places that the window takes along an input of this extent.
    index_t places(int axis, index_t extent) const {
        const index_t room = extent + before[axis] + after[axis] - reach(axis);
        return room < 0 ? 0 : room / stride[axis] + 1;
    }

    void share_padding(const call& n, int axis, index_t total) {
        before[axis] = n.text("auto_pad") == "SAME_UPPER" ? total / 2 : total - total / 2;
        after[axis] = total - before[axis];
    }
};

/// The attributes of a `window`, in a row of the table.
#define TESSEL_WINDOW_ATTRIBUTES                                                                   \
    "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations:is pads:is strides:is "

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
