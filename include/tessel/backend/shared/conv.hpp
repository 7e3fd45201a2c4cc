// The description of a convolution that both back ends receive. Each back end defines
//
//     convolve(queue, conv_problem<T>)                 y from x
//     convolve_transposed(queue, conv_problem<T>)      x from y, which is also the gradient of x
//     correlate(queue, filter_gradient_problem<T>)     the gradient of w
//
// All three describe the forward convolution, from x to y. Images are dense and channels-last,
// [batch][depth][height][width][group][channel], and none is empty.
#pragma once

#include <tessel/backend/shared/gemm.hpp>
#include <tessel/core/any_activation.hpp>

namespace tessel::detail {

/// Tap t of y's position o reads x's position `o * stride + t * dilation - padding`, which counts
/// as zero if x does not have it. The padding at the far end follows from the two extents.
struct conv_axis {
    index_t input = 1;
    index_t output = 1;
    index_t taps = 1;
    index_t stride = 1;
    index_t dilation = 1;
    index_t padding = 0;

    /// The positions of x from a window's first tap to its last.
    TESSEL_INLINE index_t window() const { return (taps - 1) * dilation + 1; }
};

struct conv_shape {
    index_t batch = 1;
    index_t groups = 1;
    index_t in_channels = 1;  // of x, in each group
    index_t out_channels = 1; // of y, in each group
    conv_axis axes[3];        // depth, height and width; an image of fewer axes lacks the first

    TESSEL_INLINE index_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
    TESSEL_INLINE index_t in_pixels() const {
        return axes[0].input * axes[1].input * axes[2].input;
    }
    TESSEL_INLINE index_t out_pixels() const {
        return axes[0].output * axes[1].output * axes[2].output;
    }
};

/// Weights of [groups * out_channels][in_channels][taps]. Strides are in elements.
template <class T>
struct conv_filter {
    T* data = nullptr;
    index_t out_stride = 0;
    index_t in_stride = 0;
    index_t tap_stride = 0;

    TESSEL_INLINE T* at(index_t out, index_t in, index_t tap) const {
        return data + out * out_stride + in * in_stride + tap * tap_stride;
    }
};

/// result = activation(the convolution of source + bias + addend), rounded once.
template <class T>
struct conv_problem : conv_shape {
    const T* source = nullptr; // x, or y if transposed
    T* result = nullptr;       // y, or x if transposed
    conv_filter<const T> w;
    bool w_is_packed = false;           // only on the CPU; if so, w has no strides
    const compute_t<T>* bias = nullptr; // for each channel of the result; may be null
    const T* addend = nullptr;          // laid out as the result, which it may be; may be null
    any_activation activation;
    product_options options;
    bool allows_winograd = false;
};

template <class T>
struct filter_gradient_problem : conv_shape {
    const T* x = nullptr;
    const T* dy = nullptr;
    conv_filter<compute_t<T>> dw;
    bool accumulates = false;
    product_options options;
    bool allows_winograd = false;
};

} // namespace tessel::detail
