// Sampling images at points, and the other operators of object detectors.
#pragma once

#include <tessel/onnx/lowering/convolve.hpp>
#include <tessel/onnx/lowering/shapes.hpp>

#include <array>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// How an image is read between and outside its pixels.
struct sampler {
    int taps = 2; ///< along each axis: 1 for nearest, 2 for linear and 4 for cubic
    std::string_view padding = "zeros";
    bool aligns_corners = false;

    /// `x` is [N, C, spatial...], and `points` has the coordinates [N, P] along each spatial axis.
    /// The result has the weighted pixels [N, C, P] of each tap, whose sum is the sample.
    arrays terms(const ndarray& x, const arrays& points) const {
        std::vector<tap> all{
            {zeros(x.stream(), {}, dtype::i64), ones(x.stream(), {}, points[0].type())}};
        for (int axis = 2; axis < x.ndim(); ++axis) {
            std::vector<tap> longer;
            for (const tap& next : taps_along(points[axis - 2], x.extent(axis))) {
                for (const tap& t : all)
                    longer.push_back(
                        {t.index * x.extent(axis) + next.index, t.weight * next.weight});
            }
            all = std::move(longer);
        }
        const ndarray planes =
            reshape(x, {x.extent(0), x.extent(1), part_of(x.shape(), 2, x.ndim()).count()});
        arrays weighted;
        for (const tap& t : all)
            weighted.push_back(take_along_axis(planes, expand_dims(t.index, 1), 2) *
                               expand_dims(t.weight, 1));
        return weighted;
    }

    ndarray operator()(const ndarray& x, const arrays& points) const {
        const arrays all = terms(x, points);
        return std::accumulate(all.begin() + 1, all.end(), all[0]);
    }

private:
    struct tap {
        ndarray index;
        ndarray weight;
    };

    /// Keys' cubic filter with a = -0.75, or a triangle.
    ndarray weight_at(const ndarray& d) const {
        if (taps < 4) return taps == 1 ? ones_like(d) : 1 - d;
        return where(d <= 1, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3);
    }

    std::vector<tap> taps_along(const ndarray& point, index_t extent) const {
        const ndarray first = taps == 1 ? round(point) : floor(point) - (taps / 2 - 1);
        std::vector<tap> all;
        for (int k = 0; k < taps; ++k) {
            const ndarray pixel = first + k;
            ndarray index = as_type(clip(pixel, -0x1p40, 0x1p40), dtype::i64);
            ndarray weight = weight_at(k < taps / 2 ? point - pixel : pixel - point);
            if (padding == "zeros") weight = where((index >= 0) & (index < extent), weight, 0);
            if (padding == "reflection") {
                const index_t period = 2 * (aligns_corners ? extent - 1 : extent);
                index = index % period;
                index = minimum(index, period - !aligns_corners - index);
            }
            all.push_back({clip(index, 0, extent - 1), weight});
        }
        return all;
    }
};

/// The grid's last axis names the image's axes from the last to the first.
inline results lower_grid_sample(const call& n) {
    const any_dims x = n.of_rank(0, 3, 5).shape();
    const ndarray grid = widened(n.of_rank(1, x.rank));
    n.expect(grid.extent(-1) == x.rank - 2, "the grid ", grid.shape(), " does not fit ", x);
    const std::string_view mode = n.text("mode");
    const sampler sample{mode == "nearest"         ? 1
                         : mode.ends_with("cubic") ? 4
                                                   : 2,
                         n.text("padding_mode", "zeros"), n.flag("align_corners")};
    const any_dims places = part_of(grid.shape(), 1, x.rank - 1);
    arrays points;
    for (int axis = 2; axis < x.rank; ++axis) {
        const ndarray from_0_to_2 =
            reshape(at(grid, x.rank - 1, x.rank - 1 - axis), {x[0], places.count()}) + 1;
        points.push_back(sample.aligns_corners ? from_0_to_2 / 2 * (x[axis] - 1)
                                               : (from_0_to_2 * x[axis] - 1) / 2);
    }
    return reshape(as_type(sample(n[0], points), n.type(0)),
                   detail::joined("GridSample", {{x[0], x[1]}, places}));
}

inline results lower_affine_grid(const call& n) {
    const any_dims size = shape_in(n, 1);
    n.expect(size.rank == 4 || size.rank == 5, "the size needs 4 or 5 numbers, but is ", size);
    const any_dims places = part_of(size, 2, size.rank);
    const ndarray theta = widened(n.of_rank(0, 3));
    arrays coordinates;
    for (int axis = places.rank - 1; axis >= 0; --axis) {
        const double edge = n.flag("align_corners") ? 1 : 1 - 1 / static_cast<double>(places[axis]);
        const ndarray line = linspace(n.queue(), -edge, edge, places[axis], {theta.type()});
        coordinates.push_back(flattened(broadcast_to(along_axis(line, axis, places.rank), places)));
    }
    coordinates.push_back(ones_like(coordinates[0]));
    const ndarray grid = matmul(stack(coordinates, 1), matrix_transpose(theta));
    return reshape(as_type(grid, n.type(0)),
                   detail::joined("AffineGrid", {{size[0]}, places, {places.rank}}));
}

/// Samples the input at each shifted tap, as im2col would, and multiplies that by the weights.
inline results lower_deform_conv(const call& n) {
    const any_dims x = n.of_rank(0, 4, 5).shape();
    const window w = window_of_weights(n, n[0], n[1]);
    const index_t groups = n.count("group"), shifts = n.count("offset_group");
    const any_dims kernel(w.kernel);
    any_dims places;
    for (int i = 0; i < w.axes(); ++i) places = places.followed_by(w.places(i, x[i + 2]));
    const ndarray offsets =
        reshape(widened(n[2]), {x[0] * shifts, kernel.count(), w.axes(), places.count()});
    const auto coordinate = [&](const any_dims& shape, int axis) {
        return flattened(broadcast_to(positions(n.queue(), shape[axis], axis, shape.rank), shape));
    };
    arrays points;
    for (int i = 0; i < w.axes(); ++i) {
        const ndarray regular = expand_dims(coordinate(kernel, i) * w.dilation[i], 1) +
                                coordinate(places, i) * w.stride[i] - w.before[i];
        points.push_back(
            reshape(at(offsets, 2, i) + as_type(regular, offsets.type()), {x[0] * shifts, -1}));
    }
    ndarray columns =
        sampler{}(reshape(n[0], x.with(0, x[0] * shifts).with(1, x[1] / shifts)), points);
    if (n.has(4)) columns = columns * reshape(n[4], {x[0] * shifts, 1, -1});
    const index_t channels = n[1].extent(0);
    ndarray y = matmul(reshape(n[1], {groups, channels / groups, -1}),
                       reshape(columns, {x[0], groups, -1, places.count()}));
    y = reshape(y, detail::joined("DeformConv", {{x[0], channels}, places}));
    return as_type(n.has(3) ? y + along_axis(n[3], 1, x.rank) : y, n.type(0));
}

/// The evenly spaced points at which RoiAlign samples one axis of a region.
struct region_axis {
    index_t extent; ///< of the image
    index_t bins;
    index_t samples; ///< in each bin
    double start;
    double step;

    region_axis(const call& n, int axis, double from, double to)
        : extent(n.shape(0)[axis]), bins(n.count(axis == 2 ? "output_height" : "output_width")) {
        const bool is_centred = n.text("coordinate_transformation_mode",
                                       n.opset() < 16 ? "" : "half_pixel") == "half_pixel";
        const double scale = n.number("spatial_scale", 1);
        const double length = (std::max)((to - from) * scale, is_centred ? -infinity : 1);
        n.expect(std::abs(length) < 0x1p24 && std::isfinite(from * scale),
                 "a region cannot reach from ", from, " to ", to);
        const double bin = length / static_cast<double>(bins);
        samples = n.integer("sampling_ratio") > 0
                      ? n.count("sampling_ratio")
                      : static_cast<index_t>((std::max)(std::ceil(bin), 0.0));
        step = samples > 0 ? bin / static_cast<double>(samples) : 0;
        start = from * scale - (is_centred ? 0.5 : 0) + step / 2;
    }

    double point(index_t k) const { return start + step * static_cast<double>(k); }

    /// A point that is more than a pixel outside the image counts as 0.
    bool is_near(index_t k) const {
        return point(k) >= -1 && point(k) <= static_cast<double>(extent);
    }

    double clamped_point(index_t k) const {
        return std::clamp(point(k), 0.0, static_cast<double>(extent - 1));
    }

    /// The first pixel that the points read, and the matrix [bins, pixels] that gives each bin's
    /// mean from the pixels that start there.
    std::pair<index_t, ndarray> averaging_matrix(const stream& s, dtype type) const {
        const double front = clamped_point(0), back = clamped_point(bins * samples - 1);
        const auto first = static_cast<index_t>((std::min)(front, back));
        const index_t pixels = static_cast<index_t>(std::ceil((std::max)(front, back))) + 1 - first;
        std::vector<double> weights(bins * pixels);
        for (index_t k = 0; k < bins * samples; ++k) {
            if (!is_near(k)) continue;
            const double place = clamped_point(k), fraction = place - std::floor(place);
            const index_t entry = k / samples * pixels + static_cast<index_t>(place) - first;
            weights[entry] += (1 - fraction) / static_cast<double>(samples);
            if (fraction > 0) weights[entry + 1] += fraction / static_cast<double>(samples);
        }
        return {first, as_type(reshape(asarray(s, weights), {bins, pixels}), type)};
    }
};

/// Interpolating and averaging act on each axis by itself, so they are two small matrix products.
/// The image and the result are [height, width, channels].
inline ndarray region_means(const ndarray& image, const region_axis& rows,
                            const region_axis& columns) {
    const auto [top, down] = rows.averaging_matrix(image.stream(), image.type());
    const auto [left, across] = columns.averaging_matrix(image.stream(), image.type());
    const index_t height = down.extent(1), width = across.extent(1), channels = image.extent(2);
    const ndarray patch = part_along(part_along(image, 0, top, height), 1, left, width);
    const ndarray bands = matmul(down, reshape(patch, {height, width * channels}));
    return matmul(across, reshape(bands, {rows.bins, width, channels}));
}

/// ONNX takes the largest of the weighted pixels, and not that of the interpolated samples.
inline ndarray region_maxima(const ndarray& image, const region_axis& rows,
                             const region_axis& columns) {
    const stream& s = image.stream();
    const auto line = [&](const region_axis& axis) {
        return as_type(arange(s, axis.bins * axis.samples) * axis.step + axis.start, image.type());
    };
    arrays points = meshgrid({line(rows), line(columns)}, {.matrix_indexing = true});
    ndarray is_near = ones(s, {}, dtype::boolean);
    for (int i = 0; i < 2; ++i) {
        points[i] = reshape(points[i], {1, -1});
        is_near = is_near & (points[i] >= -1) & (points[i] <= image.extent(i));
        points[i] = clip(points[i], 0, image.extent(i) - 1);
    }
    const ndarray terms =
        where(is_near, concat(sampler{}.terms(expand_dims(moveaxis(image, 2, 0), 0), points)), 0);
    const ndarray binned = reshape(
        terms, {4, image.extent(2), rows.bins, rows.samples, columns.bins, columns.samples});
    return moveaxis(amax(binned, {0, 3, 5}), 0, 2);
}

/// The regions are read on the host, as each has its own number of samples.
inline results lower_roi_align(const call& n) {
    n.leave_trace();
    const any_dims x = n.of_rank(0, 4).shape();
    const std::vector<double> corners = n.elements<double>(1);
    const integers owners = n.elements<index_t>(2);
    n.expect(corners.size() == 4 * owners.size(), "the regions ", n.shape(1), " do not fit ",
             n.shape(2));
    ndarray images = moveaxis(widened(n[0]), 1, -1);
    if (!value_of(images).view.is_contiguous()) images = clone(images);
    const any_dims shape{n.count("output_height"), n.count("output_width"), x[1]};
    const auto pool = n.text("mode") == "max" ? region_maxima : region_means;
    arrays regions{empty(n.queue(), detail::joined("RoiAlign", {{0}, shape}), images.type())};
    for (std::size_t r = 0; r < owners.size(); ++r) {
        const region_axis rows(n, 2, corners[4 * r + 1], corners[4 * r + 3]);
        const region_axis columns(n, 3, corners[4 * r], corners[4 * r + 2]);
        const ndarray image = at(images, 0, owners[r]);
        const bool is_empty = rows.samples == 0 || columns.samples == 0 || image.size() == 0;
        regions.push_back(expand_dims(
            is_empty ? zeros(n.queue(), shape, image.type()) : pool(image, rows, columns), 0));
    }
    return as_type(moveaxis(concat(regions), -1, 1), n.type(0));
}

/// A box as its least and greatest coordinate along each axis.
struct box {
    std::array<float, 2> low;
    std::array<float, 2> high;

    box(const float* numbers, bool is_centred) {
        for (int i = 0; i < 2; ++i) {
            const float a = numbers[i], b = numbers[i + 2];
            low[i] = is_centred ? a - b / 2 : (std::min)(a, b);
            high[i] = is_centred ? a + b / 2 : (std::max)(a, b);
        }
    }

    float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

    float intersection_over_union(const box& other) const {
        float shared = 1;
        for (int i = 0; i < 2; ++i)
            shared *=
                (std::max)((std::min)(high[i], other.high[i]) - (std::max)(low[i], other.low[i]),
                           0.0F);
        return shared > 0 ? shared / (area() + other.area() - shared) : 0;
    }
};

inline results lower_non_max_suppression(const call& n) {
    n.leave_trace();
    const any_dims shape = n.of_rank(1, 3).shape();
    n.expect(n.shape(0) == any_dims{shape[0], shape[2], 4}, "the boxes ", n.shape(0),
             " do not fit the scores ", shape);
    const std::vector<float> corners = n.elements<float>(0), scores = n.elements<float>(1);
    const integers order = argsort(n[1], -1, {.descending = true}).values<index_t>();
    const index_t most = n.has(2) ? n.item<index_t>(2) : 0;
    const float most_overlap = n.has(3) ? n.item<float>(3) : 0;
    const double least_score = n.has(4) ? n.item<double>(4) : -infinity;
    integers chosen;
    for (index_t row = 0; row < shape[0] * shape[1] && shape[2] > 0; ++row) {
        const index_t image = row / shape[1];
        std::vector<box> kept;
        for (index_t k = 0; k < shape[2] && std::ssize(kept) < most; ++k) {
            const index_t i = order[row * shape[2] + k];
            const box next(&corners[(image * shape[2] + i) * 4], n.flag("center_point_box"));
            const auto hides = [&](const box& b) {
                return b.intersection_over_union(next) > most_overlap;
            };
            if (!(scores[row * shape[2] + i] > least_score) ||
                std::any_of(kept.begin(), kept.end(), hides))
                continue;
            kept.push_back(next);
            chosen.insert(chosen.end(), {image, row % shape[1], i});
        }
    }
    return reshape(asarray(n.queue(), chosen), {std::ssize(chosen) / 3, 3});
}

inline definitions detection_definitions() {
    static constexpr definition rows[] = {
        {"GridSample", "x grid",
         "align_corners:i mode:linear|bilinear|nearest|cubic|bicubic "
         "padding_mode:zeros|border|reflection",
         lower_grid_sample},
        {"AffineGrid", "theta size", "align_corners:i", lower_affine_grid},
        {"DeformConv", "x w offset bias? mask?",
         "dilations:is group:i kernel_shape:is offset_group:i pads:is strides:is",
         lower_deform_conv},
        {"RoiAlign", "x rois batch_indices",
         "coordinate_transformation_mode:half_pixel|output_half_pixel mode:avg|max "
         "output_height:i output_width:i sampling_ratio:i spatial_scale:f",
         lower_roi_align},
        {"NonMaxSuppression", "boxes scores max_output_boxes? iou_threshold? score_threshold?",
         "center_point_box:i", lower_non_max_suppression}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family detection_operators() {
    static const impl::family all{.rows = impl::detection_definitions()};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
