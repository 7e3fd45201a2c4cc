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

/// The regions are read on the host, as each has its own number of samples.
inline results lower_roi_align(const call& n) {
    n.leave_trace();
    const any_dims x = n.of_rank(0, 4).shape();
    const std::vector<double> corners = n.elements<double>(1);
    const integers images = n.elements<index_t>(2);
    n.expect(corners.size() == 4 * images.size(), "the regions ", n.shape(1), " do not fit ",
             n.shape(2));
    const index_t bins[] = {n.count("output_height"), n.count("output_width")};
    const bool is_centred = n.text("coordinate_transformation_mode",
                                   n.opset() < 16 ? "" : "half_pixel") == "half_pixel";
    const dtype type = detail::compute_type(n.type(0));
    arrays regions{empty(n.queue(), {0, x[1], bins[0], bins[1]}, type)};
    for (std::size_t r = 0; r < images.size(); ++r) {
        arrays lines;
        for (int i = 0; i < 2; ++i) {
            const double start = corners[4 * r + 1 - i] * n.number("spatial_scale", 1);
            double length = corners[4 * r + 3 - i] * n.number("spatial_scale", 1) - start;
            if (!is_centred) length = (std::max)(length, 1.0);
            const double samples =
                n.integer("sampling_ratio") > 0
                    ? static_cast<double>(n.count("sampling_ratio"))
                    : (std::max)(std::ceil(length / static_cast<double>(bins[i])), 1.0);
            const double count = samples * static_cast<double>(bins[i]);
            lines.push_back(as_type((arange(n.queue(), count) + 0.5) * (length / count) +
                                        (start - (is_centred ? 0.5 : 0)),
                                    type));
        }
        arrays points = meshgrid(lines, {.matrix_indexing = true});
        ndarray is_near = ones(n.queue(), {}, dtype::boolean);
        for (int i = 0; i < 2; ++i) {
            points[i] = reshape(points[i], {1, -1});
            is_near = is_near & (points[i] >= -1) & (points[i] <= x[i + 2]);
            points[i] = clip(points[i], 0, x[i + 2] - 1);
        }
        const ndarray terms =
            where(is_near, concat(sampler{}.terms(part_along(n[0], 0, images[r], 1), points)), 0);
        const ndarray binned =
            reshape(terms, {1, 4, x[1], bins[0], lines[0].size() / bins[0], bins[1], -1});
        regions.push_back(n.text("mode") == "max" ? amax(binned, {1, 4, 6})
                                                  : mean(sum(binned, 1), {3, 5}));
    }
    return as_type(concat(regions), n.type(0));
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
