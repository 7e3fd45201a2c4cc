// Resizing of images [N, C, spatial...] with 1 to 3 spatial axes. The result is channels-last.
#pragma once

#include <tessel/core/window.hpp>
#include <tessel/ndarray/operations.hpp>
#include <tessel/ops/detail/resize_options.hpp>

namespace tessel::inline TESSEL_ARRAYS {

/// PyTorch's `interpolate` and ONNX's Resize.
ndarray resize(const ndarray& x, const per_axis& size, const resize_options& options = {});

/// The same for the size that `options.scale_factor` gives, rounded down.
ndarray resize(const ndarray& x, const resize_options& options);

} // namespace tessel::inline TESSEL_ARRAYS

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Resizing is linear, so each of its two passes is the other's gradient.
struct resize_op final : operation_of<resize_op> {
    resize_options options;
    any_dims shape; ///< of the result
    bool is_backward = false;

    const char* name() const override { return is_backward ? "resize_backward" : "resize"; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/ndarray/impl/resize.hpp>
#endif
