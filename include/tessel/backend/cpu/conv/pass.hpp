// The form in which the CPU's kernels take a convolution.
//
// They only ever convolve forwards. A transposed convolution is split into phases, one for each
// remainder of the result's position by the stride. A phase is an ordinary convolution of stride 1
// with some of the taps in reverse order, so no zeros are inserted and none are multiplied.
#pragma once

#include <tessel/backend/shared/conv.hpp>

#include <algorithm>
#include <numeric>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Weights with a stride for each axis. Those of the taps may be negative.
template <class T>
struct filter_view {
    T* data;
    index_t group_stride;
    index_t out_stride;
    index_t in_stride;
    index_t tap_strides[3];

    /// Taps are numbered in row-major order.
    T* at(const conv_shape& shape, index_t group, index_t tap) const {
        index_t offset = group * group_stride;
        for (int axis = 2; axis >= 0; tap /= shape.axes[axis--].taps)
            offset += tap % shape.axes[axis].taps * tap_strides[axis];
        return data + offset;
    }
};

template <class T>
filter_view<T> view_of(const conv_shape& shape, const conv_filter<T>& w) {
    const index_t row = shape.axes[2].taps * w.tap_stride;
    return {w.data,
            shape.out_channels * w.out_stride,
            w.out_stride,
            w.in_stride,
            {shape.axes[1].taps * row, row, w.tap_stride}};
}

/// A line is a row of pixels of the result. Lines are numbered across the whole batch.
inline index_t line_count(const conv_shape& shape) {
    return shape.batch * shape.axes[0].output * shape.axes[1].output;
}

/// The rows of the source that one line reads.
inline index_t tap_rows(const conv_shape& shape) { return shape.axes[0].taps * shape.axes[1].taps; }

/// Where a line lies in the result.
struct line_position {
    index_t image;
    index_t plane;
    index_t row;

    line_position(const conv_shape& shape, index_t line)
        : image(line / shape.axes[1].output / shape.axes[0].output),
          plane(line / shape.axes[1].output % shape.axes[0].output),
          row(line % shape.axes[1].output) {}

    void advance(const conv_shape& shape) {
        if (++row < shape.axes[1].output) return;
        row = 0;
        if (++plane < shape.axes[0].output) return;
        plane = 0;
        ++image;
    }

    /// The first pixel of the source's row under these taps, or -1 if that row is padding.
    index_t source_pixel(const conv_shape& shape, index_t depth_tap, index_t height_tap) const {
        const auto& [depth, height, width] = shape.axes;
        const index_t z = plane * depth.stride + depth_tap * depth.dilation - depth.padding;
        const index_t y = row * height.stride + height_tap * height.dilation - height.padding;
        if (z < 0 || z >= depth.input || y < 0 || y >= height.input) return -1;
        return ((image * depth.input + z) * height.input + y) * width.input;
    }
};

/// Of `count` positions that start at `first` and are `step` apart, those in [0, extent).
struct inner_range {
    index_t begin;
    index_t end;

    inner_range(index_t first, index_t step, index_t count, index_t extent)
        : begin(std::min(ceil_div(std::max<index_t>(-first, 0), step), count)),
          end(std::clamp(ceil_div(std::max<index_t>(extent - first, 0), step), begin, count)) {}
};

/// A forward convolution whose padding may be negative, and whose result may have gaps.
template <class T>
struct conv_pass : conv_problem<T> {
    filter_view<const T> weights;
    index_t result_strides[4]; // of the batch and the three axes, also for the addend

    explicit conv_pass(const conv_problem<T>& p) : conv_problem<T>(p), weights(view_of(p, p.w)) {
        result_strides[3] = p.groups * p.out_channels;
        for (int axis = 2; axis >= 0; --axis)
            result_strides[axis] = result_strides[axis + 1] * p.axes[axis].output;
    }

    index_t result_offset(const line_position& line, index_t column) const {
        return line.image * result_strides[0] + line.plane * result_strides[1] +
               line.row * result_strides[2] + column * result_strides[3];
    }

    /// Whether the result's pixels are evenly spaced from one line to the next.
    bool has_even_result() const {
        for (int axis = 0; axis < 3; ++axis) {
            if (result_strides[axis] != result_strides[axis + 1] * this->axes[axis].output)
                return false;
        }
        return true;
    }
};

/// Narrows one axis of `pass` to the positions `phase`, `phase + stride`, ... of the result.
/// `forward` is that axis of the convolution that is being transposed.
template <class T>
void select_phase(conv_pass<T>& pass, int axis, const conv_axis& forward, index_t phase) {
    const index_t common = std::gcd(forward.stride, forward.dilation);
    const index_t tap_step = forward.stride / common;
    const auto reach = [&](index_t tap) {
        return phase + forward.padding - tap * forward.dilation;
    };
    index_t last = forward.taps - 1;
    while (last >= 0 && reach(last) % forward.stride != 0) --last;

    pass.axes[axis] = {.input = forward.output,
                       .output = ceil_div(forward.input - phase, forward.stride),
                       .taps = last < 0 ? 0 : last / tap_step + 1,
                       .dilation = forward.dilation / common,
                       .padding = -reach(last) / forward.stride};
    pass.weights.data += std::max<index_t>(last, 0) * pass.weights.tap_strides[axis];
    pass.weights.tap_strides[axis] *= -std::min(tap_step, forward.taps);
    const index_t offset = phase * pass.result_strides[axis + 1];
    pass.result += offset;
    if (pass.addend != nullptr) pass.addend += offset;
    pass.result_strides[axis + 1] *= std::min(forward.stride, forward.input);
}

/// Calls `body` with each phase of a transposed convolution. A phase may have no taps.
template <class T, class Body>
void for_each_phase(const conv_problem<T>& p, const Body& body) {
    conv_problem<T> reversed = p;
    std::swap(reversed.in_channels, reversed.out_channels);
    for (conv_axis& axis : reversed.axes) std::swap(axis.input, axis.output);
    conv_pass<T> whole(reversed);
    whole.weights = view_of(p, p.w);
    std::swap(whole.weights.in_stride, whole.weights.out_stride);

    index_t phases[3];
    for (int axis = 0; axis < 3; ++axis)
        phases[axis] = std::min(p.axes[axis].stride, p.axes[axis].input);
    for (index_t number = 0; number < phases[0] * phases[1] * phases[2]; ++number) {
        conv_pass<T> pass = whole;
        index_t rest = number;
        for (int axis = 2; axis >= 0; rest /= phases[axis--])
            select_phase(pass, axis, p.axes[axis], rest % phases[axis]);
        body(pass);
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
