// The options of pooling, which tensors and arrays share. Names and defaults are PyTorch's.
#pragma once

#include <tessel/ops/detail/spatial_sizes.hpp>

namespace tessel {

struct max_pool_options {
    spatial_sizes stride = {}; ///< by default the kernel's size
    spatial_sizes padding = 0;
    spatial_sizes padding_after = {}; ///< if it differs from `padding`, which then comes before
    spatial_sizes dilation = 1;
    bool ceil_mode = false; ///< keeps a last window that hangs over the end

    bool operator==(const max_pool_options&) const = default;
};

struct avg_pool_options {
    spatial_sizes stride = {}; ///< by default the kernel's size
    spatial_sizes padding = 0;
    spatial_sizes padding_after = {}; ///< if it differs from `padding`, which then comes before
    spatial_sizes dilation = 1;
    bool ceil_mode = false;        ///< keeps a last window that hangs over the end
    bool count_include_pad = true; ///< the padding counts as zeros; ONNX's default is false
    index_t divisor_override = 0;  ///< if it is not 0, each sum is divided by this

    bool operator==(const avg_pool_options&) const = default;
};

} // namespace tessel
