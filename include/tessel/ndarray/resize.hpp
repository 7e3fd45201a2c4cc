// Resizing of images [N, C, spatial...] with 1 to 3 spatial axes. The result is channels-last.
#pragma once

#include <tessel/ndarray.hpp>
#include <tessel/ops/detail/resize_options.hpp>
#include <tessel/ops/detail/spatial_sizes.hpp>

namespace tessel::inline TESSEL_ARRAYS {

/// PyTorch's `interpolate` and ONNX's Resize. With `{}` for the size, each extent is multiplied by
/// `options.scale_factor` and rounded down.
ndarray resize(const ndarray& x, const spatial_sizes& size, const resize_options& options = {});

} // namespace tessel::inline TESSEL_ARRAYS
