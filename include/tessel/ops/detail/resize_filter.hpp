// Resizing along one axis: where each output pixel lies in the input, and which pixels it weighs.
#pragma once

#include <tessel/core/branchless.hpp>
#include <tessel/ops/detail/image_shape.hpp>
#include <tessel/ops/detail/resize_options.hpp>

#include <cmath>

namespace tessel::detail {

/// One pixel of a weighted sum.
template <class T>
struct resize_tap {
    int position;
    T weight;
};

/// The defaults describe an axis that is left as it is.
struct resize_filter {
    /// In place of a number of taps, for a pixel of a crop that lies outside the image.
    static constexpr int outside = -1;

    index_t input = 1;
    index_t output = 1;

    // Output pixel o lies at (o + shift) numerator / denominator + offset. Dividing last keeps a
    // position exact if it is a whole or a half number, where rounding would pick another pixel.
    double shift = 0;
    double numerator = 1;
    double denominator = 1;
    double offset = 0;

    resize_mode mode = resize_mode::nearest;
    resize_rounding rounding = resize_rounding::floor;
    double stretch = 1; ///< of the filter, by antialiasing
    double cubic_coefficient = 0;
    bool excludes_outside = false;
    bool extrapolates = false;
    bool rounds_as_pytorch = false; ///< which finds the nearest pixel in single precision

    TESSEL_INLINE double position(index_t o) const {
        if (rounds_as_pytorch)
            return static_cast<float>(o) * static_cast<float>(numerator / denominator);
        return (static_cast<double>(o) + shift) * numerator / denominator + offset;
    }

    /// How far the filter reaches to each side.
    TESSEL_INLINE double support() const {
        return mode == resize_mode::nearest ? 0.5 : (mode == resize_mode::linear ? 1 : 2) * stretch;
    }

    /// The most taps of an output pixel, before those beyond an edge are merged with it.
    TESSEL_INLINE index_t width() const { return static_cast<index_t>(::ceil(2 * support())); }

    /// The triangle, or Keys' cubic.
    TESSEL_INLINE double weight_at(double distance) const {
        const double x = ::fabs(distance) / stretch;
        const double a = cubic_coefficient;
        if (mode == resize_mode::linear) return x < 1 ? 1 - x : 0;
        if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
        return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
    }

    TESSEL_INLINE double nearest_to(double x) const {
        switch (rounding) {
        case resize_rounding::floor: return ::floor(x);
        case resize_rounding::ceil: return ::ceil(x);
        case resize_rounding::round_prefer_floor: return ::ceil(x - 0.5);
        default: return ::floor(x + 0.5);
        }
    }

    /// Writes the taps of output pixel `o` in rising order, and gives their number. None has a
    /// weight of 0, so an infinite pixel spreads no further than its weight does.
    template <class T>
    TESSEL_INLINE int write_taps(index_t o, resize_tap<T>* taps) const {
        const double centre = position(o);
        const auto last = static_cast<double>(input - 1);
        if (extrapolates && (centre < 0 || centre > last)) return outside;
        if (mode == resize_mode::nearest) {
            taps[0] = {static_cast<int>(clamp(nearest_to(centre), 0.0, last)), 1};
            return 1;
        }
        const double first = ::floor(centre - support()) + 1;
        const index_t candidates = width();
        int count = 0;
        double total = 0;
        for (index_t k = 0; k < candidates; ++k) {
            const double at = first + static_cast<double>(k);
            const double inside = clamp(at, 0.0, last);
            const double weight = weight_at(at - centre);
            if (weight == 0 || (excludes_outside && inside != at)) continue;
            if (count == 0 || taps[count - 1].position != inside)
                taps[count++] = {static_cast<int>(inside), 0};
            taps[count - 1].weight += static_cast<T>(weight);
            total += weight;
        }
        for (int k = 0; k < count; ++k) taps[k].weight /= static_cast<T>(total);
        return count;
    }

    /// An upper bound on the number of output pixels that weigh one input pixel. Its margin covers
    /// rounding, and the pixels that lie beyond an edge.
    TESSEL_INLINE index_t most_readers() const {
        if (numerator == 0) return output;
        const double margin = rounds_as_pytorch ? 1 + static_cast<double>(input) * 0x1p-22 : 1;
        const double readers = 2 * (support() + margin) * ::fabs(denominator / numerator) + 5;
        return static_cast<index_t>(minimum(readers, static_cast<double>(output)));
    }

    /// The first of `most_readers` output pixels, among which are all that weigh input pixel `i`.
    TESSEL_INLINE index_t first_reader(index_t i) const {
        const index_t readers = most_readers();
        if (readers == output) return 0;
        const double middle = (static_cast<double>(i) - offset) * denominator / numerator - shift;
        return static_cast<index_t>(clamp(::ceil(middle - static_cast<double>(readers) / 2), 0.0,
                                          static_cast<double>(output - readers)));
    }
};

inline double scale_factor_along(const resize_options& options, int axis) {
    return options.scale_factor[options.scale_factor.size() == 1 ? 0 : std::size_t(axis)];
}

/// Refuses options that do not fit an input of the shape `x`.
inline void check_resize_options(const char* op, const resize_options& options, const any_dims& x) {
    check_image_shape(op, x);
    const auto axes = static_cast<std::size_t>(x.rank - 2);
    const std::size_t factors = options.scale_factor.size();
    if (factors > 1 && factors != axes)
        fail(op, "scale_factor has ", factors, " numbers for the spatial axes of ", x);
    for (const double factor : options.scale_factor) {
        if (!is_finite(factor) || factor <= 0)
            fail(op, "scale_factor must be finite and positive, not ", factor);
    }
    if (options.roi.size() != (options.grid == resize_grid::crop ? 2 * axes : 0)) {
        fail(op,
             "resize_grid::crop, and no other grid, takes a roi, with a start and an end for "
             "each spatial axis of ",
             x, "; but roi has ", options.roi.size(), " numbers");
    }
    for (const double bound : options.roi) {
        if (!is_finite(bound) || std::abs(bound) > 0x1p31)
            fail(op, "roi must lie within 2^31 of 0, but has ", bound);
    }
    if (!is_finite(options.cubic_coefficient.value_or(0)))
        fail(op, "cubic_coefficient must be finite, not ", *options.cubic_coefficient);
}

/// Refuses a result of the shape `y` that these options cannot make from one of the shape `x`.
inline void check_resize(const char* op, const resize_options& options, const any_dims& y,
                         const any_dims& x) {
    check_resize_options(op, options, x);
    if (y.rank != x.rank || y[0] != x[0] || y[1] != x[1])
        fail(op, "only the spatial extents may change, but the shapes are ", x, " and ", y);
    check_per_axis(op, "the size", y.without(0).without(0), 1, x);
    if (options.scale_factor.empty() || options.grid == resize_grid::crop) return;
    for (int axis = 2; axis < x.rank; ++axis) {
        const double factor = scale_factor_along(options, axis - 2);
        const double scaled = factor * static_cast<double>(x[axis]);
        if (std::abs(scaled - static_cast<double>(y[axis])) <= 1 && scaled >= 0.5) continue;
        fail(op, "a scale_factor of ", factor, " does not take axis ", axis, " of ", x, " to ", y);
    }
}

/// The filter along the spatial axis `axis`, for checked options.
inline resize_filter filter_along(const resize_options& options, int axis, index_t input,
                                  index_t output) {
    const bool is_nearest = options.mode == resize_mode::nearest;
    const resize_grid grid =
        options.grid.value_or(is_nearest ? resize_grid::asymmetric : resize_grid::half_pixel);
    const auto n = static_cast<double>(input);
    const auto m = static_cast<double>(output);
    const bool has_factor = !options.scale_factor.empty() && grid != resize_grid::crop;
    resize_filter f{.input = input,
                    .output = output,
                    .numerator = has_factor ? 1 : n,
                    .denominator = has_factor ? scale_factor_along(options, axis) : m,
                    .mode = options.mode,
                    .rounding = options.rounding,
                    .cubic_coefficient =
                        options.cubic_coefficient.value_or(options.antialias ? -0.5 : -0.75),
                    .excludes_outside = options.exclude_outside.value_or(options.antialias),
                    .extrapolates = grid == resize_grid::crop,
                    .rounds_as_pytorch = is_nearest && !options.grid};
    const double step = f.numerator / f.denominator;
    if (options.antialias) f.stretch = std::max(step, 1.0);

    if (grid == resize_grid::align_corners || grid == resize_grid::crop) {
        const auto index = static_cast<std::size_t>(axis);
        const double start = f.extrapolates ? options.roi[index] : 0;
        const double end = f.extrapolates ? options.roi[index + options.roi.size() / 2] : 1;
        f.numerator = output > 1 ? (end - start) * (n - 1) : 0;
        f.denominator = output > 1 ? m - 1 : 1;
        f.offset = (f.extrapolates && output == 1 ? (start + end) / 2 : start) * (n - 1);
    } else if (grid == resize_grid::pytorch_half_pixel && output == 1) {
        f.numerator = 0;
    } else if (grid != resize_grid::asymmetric) {
        const bool is_centred = grid == resize_grid::half_pixel_symmetric && has_factor;
        f.shift = 0.5;
        f.offset = (is_centred ? (n - m * step) / 2 : 0) - 0.5;
    }
    const bool changes_nothing =
        input == output && f.numerator == f.denominator && f.shift + f.offset == 0;
    return changes_nothing ? resize_filter{.input = input, .output = output} : f;
}

} // namespace tessel::detail
