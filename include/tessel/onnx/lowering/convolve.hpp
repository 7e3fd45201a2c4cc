// The convolution that a node's attributes describe, which the float and the quantised operators
// share.
#pragma once

#include <tessel/ndarray/convolution.hpp>
#include <tessel/onnx/lowering/common.hpp>

#define TESSEL_CONV_ATTRIBUTES TESSEL_WINDOW_ATTRIBUTES "group:i kernel_shape:is "

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

inline window window_of_weights(const call& n, const ndarray& x, const ndarray& w) {
    n.expect(w.ndim() >= 3, "the weights need at least 3 axes, but are ", w.shape());
    return {n, x.shape(), to_list(part_of(w.shape(), 2, w.ndim()))};
}

inline conv_options options_of(const window& w, index_t groups) {
    return {.stride = w.stride,
            .padding = w.before,
            .padding_end = w.after,
            .dilation = w.dilation,
            .groups = groups};
}

inline conv_options conv_options_of(const call& n, const ndarray& x, const ndarray& w) {
    return options_of(window_of_weights(n, x, w), n.count("group"));
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
