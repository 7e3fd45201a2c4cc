// Where the windows of a pooling lie, and the checks of its options.
#pragma once

#include <tessel/backend/shared/pixel_grid.hpp>
#include <tessel/core/branchless.hpp>
#include <tessel/ops/detail/image_shape.hpp>
#include <tessel/ops/detail/pool_options.hpp>

namespace tessel::detail {

struct position_range {
    index_t first, end;
};

/// The windows along one spatial axis. The defaults describe an axis that the image lacks.
struct pool_axis {
    index_t input = 1;
    index_t output = 1;
    index_t span = 1; ///< of a dilated window, or 0 if the windows are adaptive and so vary
    index_t stride = 1;
    index_t dilation = 1;
    index_t before = 0; ///< padding
    index_t after = 0;

    /// The part of window `o` within the input. Its elements are `dilation` apart.
    TESSEL_INLINE position_range window(index_t o) const {
        if (span == 0) return {o * input / output, ceil_div((o + 1) * input, output)};
        const index_t start = o * stride - before;
        const index_t first = start >= 0 ? start : start + count({start, 0}) * dilation;
        return {first, minimum(start + span, input)};
    }

    /// Window `o` with its padding, but without what hangs beyond that.
    TESSEL_INLINE position_range padded_window(index_t o) const {
        if (span == 0) return window(o);
        const index_t start = o * stride - before;
        return {start, minimum(start + span, input + after)};
    }

    /// How many elements a window has.
    TESSEL_INLINE index_t count(position_range part) const {
        const index_t length = maximum(part.end - part.first, index_t{0});
        return dilation == 1 ? length : ceil_div(length, dilation);
    }

    /// The windows that span input position `i`. A dilated one may still skip it.
    TESSEL_INLINE position_range readers(index_t i) const {
        if (span == 0) return {i * output / input, ceil_div((i + 1) * output, input)};
        const index_t padded = i + before;
        return {padded < span ? 0 : strides_in(padded - span) + 1,
                minimum(strides_in(padded) + 1, output)};
    }

    /// A division for each pixel would cost as much as the pooling, and the usual strides need
    /// none.
    TESSEL_INLINE index_t strides_in(index_t length) const {
        return stride <= 2 ? length >> (stride - 1) : length / stride;
    }

    TESSEL_INLINE bool skips(index_t o, index_t i) const {
        return dilation != 1 && (i + before - o * stride) % dilation != 0;
    }
};

/// The windows along the depth, the rows and the columns.
struct pool_geometry {
    pool_axis axes[3];

    /// Whether the window `o`, which spans the pixel `i`, steps over it.
    TESSEL_INLINE bool skips(const pixel& o, const pixel& i) const {
        return axes[0].skips(o.depth, i.depth) || axes[1].skips(o.row, i.row) ||
               axes[2].skips(o.column, i.column);
    }

    bool is_dilated() const {
        return std::max({axes[0].dilation, axes[1].dilation, axes[2].dilation}) > 1;
    }

    /// The result's shape for an input of this one.
    any_dims result_shape(any_dims shape) const {
        for (int axis = 2; axis < shape.rank; ++axis)
            shape[axis] = axes[axis + 3 - shape.rank].output;
        return shape;
    }

    /// About how many windows hold one element.
    index_t overlap() const {
        index_t windows = 1;
        for (const pool_axis& one : axes) {
            const index_t along =
                one.span == 0 ? ceil_div(one.output, one.input) : ceil_div(one.span, one.stride);
            windows *= std::clamp<index_t>(along, 1, std::max<index_t>(one.output, 1));
        }
        return windows;
    }

    /// About how many elements one window holds.
    index_t window_size() const {
        index_t size = 1;
        for (const pool_axis& one : axes)
            size *= one.span == 0 ? ceil_div(one.input, one.output) : std::min(one.span, one.input);
        return size;
    }

    /// Whether a byte can name a window's winner. See `max_pool_positions`.
    bool has_byte_positions() const {
        index_t size = 1;
        for (const pool_axis& one : axes) {
            const bool is_plain =
                one.dilation == 1 && one.before < one.span && one.after < one.span;
            if (!is_plain || one.span > 256 / size) return false;
            size *= one.span;
        }
        return true;
    }
};

/// Windows that divide `input` positions into `output` parts.
inline pool_axis adaptive_windows(index_t input, index_t output) {
    const index_t span = output > 0 && input % output == 0 ? input / output : 0;
    return {input, output, span, span == 0 ? 1 : span};
}

/// The windows along the spatial axis `axis`. There are none if the input is too short.
template <class Options>
pool_axis sliding_windows(index_t input, index_t kernel, const Options& options, int axis) {
    pool_axis w{.input = input,
                .span = (kernel - 1) * options.dilation[axis] + 1,
                .stride = options.stride[axis] == 0 ? kernel : options.stride[axis],
                .dilation = options.dilation[axis],
                .before = options.padding[axis],
                .after = options.padding_end.value_or(options.padding)[axis]};
    if (options.auto_pad != auto_pad::none) {
        w.output = ceil_div(input, w.stride);
        const index_t total = std::max<index_t>((w.output - 1) * w.stride + w.span - input, 0);
        w.before = options.auto_pad == auto_pad::same_upper ? total / 2 : total - total / 2;
        w.after = total - w.before;
        return w;
    }
    const index_t room =
        input + w.before + w.after - w.span + (options.ceil_mode ? w.stride - 1 : 0);
    w.output = room < 0 ? 0 : room / w.stride + 1;
    // With ceil mode, a last window that starts in the padding is dropped.
    if (options.ceil_mode && (w.output - 1) * w.stride >= input + w.before) --w.output;
    return w;
}

/// What a pooling and its backward pass have in common.
template <class Options>
struct pool_windows {
    per_axis size = 1; ///< of the kernel, or of the result if the windows are adaptive
    Options options = {};
    bool is_adaptive = false;

    /// The adaptive windows that give a result of this shape.
    static pool_windows giving(const any_dims& y) { return {y.without(0).without(0), {}, true}; }

    /// The windows over an input of the shape `x`. It refuses options that do not fit that.
    TESSEL_OUTLINE pool_geometry over(const char* op, const any_dims& x) const {
        check_image_shape(op, x);
        check_per_axis(op, is_adaptive ? "output_size" : "kernel_size", size, 1, x);
        check_per_axis(op, "stride", options.stride, 0, x);
        check_per_axis(op, "padding", options.padding, 0, x);
        check_per_axis(op, "padding_end", options.padding_end.value_or(0), 0, x);
        check_per_axis(op, "dilation", options.dilation, 1, x);
        pool_geometry windows;
        for (int axis = 0; axis < x.rank - 2; ++axis) {
            pool_axis& along = windows.axes[axis + 5 - x.rank];
            const bool is_padded =
                options.padding[axis] > 0 || options.padding_end.value_or(0)[axis] > 0;
            if (is_padded && options.auto_pad != auto_pad::none)
                fail(op, "auto_pad chooses the padding, so padding and padding_end must be 0");
            along = is_adaptive ? adaptive_windows(x[axis + 2], size[axis])
                                : sliding_windows(x[axis + 2], size[axis], options, axis);
            if (along.output > 0) continue;
            fail(op, "a window of ", along.span, " does not fit axis ", axis + 2, " of x ", x,
                 " with a padding of ", along.before, " and ", along.after);
        }
        return windows;
    }

    /// Refuses a result or its gradient, called `name`, that does not belong to an input `x`.
    void check_result(const char* op, const char* name, const spec& y, const spec& x) const {
        const any_dims wanted = over(op, x.shape()).result_shape(x.shape());
        if (y.has_shape(wanted)) return;
        fail(op, name, " must be ", wanted, " for an input of ", x.shape(), ", but is ", y.shape());
    }

    bool operator==(const pool_windows&) const = default;
};

using max_pool_windows = pool_windows<max_pool_options>;
using avg_pool_windows = pool_windows<avg_pool_options>;

} // namespace tessel::detail
