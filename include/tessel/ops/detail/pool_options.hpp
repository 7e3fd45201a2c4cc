// The options of pooling, on tensors and on arrays. The defaults are PyTorch's.
#pragma once

#include <tessel/core/window.hpp>

#include <optional>

namespace tessel {

struct max_pool_options {
    per_axis stride = 0;                                ///< 0 stands for the kernel's size
    per_axis padding = 0;                               ///< before each spatial axis
    std::optional<per_axis> padding_end = std::nullopt; ///< after it, if that is not `padding`
    per_axis dilation = 1;
    bool ceil_mode = false; ///< keeps a last window that hangs over the end
    tessel::auto_pad auto_pad = tessel::auto_pad::none; ///< in place of the two paddings

    bool operator==(const max_pool_options&) const = default;
};

/// Those of `max_pool_options`, and two for the divisor.
struct avg_pool_options {
    per_axis stride = 0;
    per_axis padding = 0;
    std::optional<per_axis> padding_end = std::nullopt;
    per_axis dilation = 1;
    bool ceil_mode = false;
    tessel::auto_pad auto_pad = tessel::auto_pad::none;
    bool count_include_pad = true; ///< the padding counts as zeros; ONNX's default is false
    index_t divisor_override = 0;  ///< if it is not 0, each sum is divided by this

    bool operator==(const avg_pool_options&) const = default;
};

} // namespace tessel
