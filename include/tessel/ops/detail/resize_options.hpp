// The options of resizing, which tensors and arrays share. The defaults give PyTorch's
// `interpolate`, and the other values are those of ONNX's Resize.
#pragma once

#include <optional>
#include <vector>

namespace tessel {

enum class resize_mode { nearest, linear, cubic };

/// Where output pixel `o` lies in an input of `n` pixels that is resized to `m`.
enum class resize_grid {
    half_pixel,           ///< (o + 1/2) n/m - 1/2
    half_pixel_symmetric, ///< the same, but centred if a scale factor makes m a fraction
    pytorch_half_pixel,   ///< as `half_pixel`, but 0 if m is 1
    align_corners,        ///< o (n - 1)/(m - 1)
    asymmetric,           ///< o n/m
    crop,                 ///< as `align_corners`, over `roi`: ONNX's tf_crop_and_resize
};

/// How `resize_mode::nearest` rounds a position.
enum class resize_rounding { floor, ceil, round_prefer_floor, round_prefer_ceil };

struct resize_options {
    resize_mode mode = resize_mode::nearest;

    /// By default `asymmetric` for nearest, and otherwise `half_pixel`.
    std::optional<resize_grid> grid = {};
    resize_rounding rounding = resize_rounding::floor;

    /// One for all the spatial axes, or one for each. It takes the place of m/n in the grid.
    std::vector<double> scale_factor = {};

    /// Widens the linear or cubic filter along an axis that shrinks.
    bool antialias = false;

    /// By default -0.5 with `antialias`, and otherwise -0.75.
    std::optional<double> cubic_coefficient = {};

    /// Drops the taps outside the image, and scales the rest to a sum of 1, instead of repeating
    /// the edge. By default it follows `antialias`.
    std::optional<bool> exclude_outside = {};

    /// For `resize_grid::crop`: each spatial axis's start, then each one's end, as fractions.
    std::vector<double> roi = {};
    double extrapolation_value = 0; ///< for the pixels of a crop that lie outside the image

    bool operator==(const resize_options&) const = default;
};

} // namespace tessel
