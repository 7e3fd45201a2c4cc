#include "images/images.hpp"

#include <tessel/ops/resize.hpp>

namespace {

using ts::resize_grid;
using ts::resize_mode;

/// Keys' cubic in its usual form, or the triangle.
double filter_weight(const ts::resize_options& options, double x) {
    if (options.mode == resize_mode::linear) return std::max(0.0, 1 - x);
    const double a = *options.cubic_coefficient;
    if (x <= 1) return (a + 2) * x * x * x - (a + 3) * x * x + 1;
    return x < 2 ? a * x * x * x - 5 * a * x * x + 8 * a * x - 4 * a : 0;
}

/// The formulas of ONNX's Resize, for `n` pixels that become `m`, or `length` before rounding.
double source_position(resize_grid grid, double o, double n, double m, double length) {
    const double half_pixel = (o + 0.5) * n / length - 0.5;
    switch (grid) {
    case resize_grid::half_pixel: return half_pixel;
    case resize_grid::half_pixel_symmetric: return half_pixel + n / 2 * (1 - m / length);
    case resize_grid::pytorch_half_pixel: return m > 1 ? half_pixel : 0;
    case resize_grid::align_corners: return m > 1 ? o * (n - 1) / (m - 1) : 0;
    default: return o * n / length;
    }
}

pixel_terms resize_terms(const ts::resize_options& options, index_t n, index_t m, double length) {
    const double stretch = options.antialias ? std::max(1.0, double(n) / length) : 1;
    pixel_terms along(m);
    for (index_t o = 0; o < m; ++o) {
        const double x = source_position(*options.grid, double(o), double(n), double(m), length);
        if (options.mode == resize_mode::nearest) {
            const double rest = x - std::floor(x);
            const bool goes_up[] = {false, rest > 0, rest > 0.5, rest >= 0.5};
            const index_t i = index_t(std::floor(x)) + (goes_up[int(options.rounding)] ? 1 : 0);
            along[o] = {{std::clamp<index_t>(i, 0, n - 1), 1}};
            continue;
        }
        numbers weights(n);
        double total = 0;
        for (index_t i = -4 * n - 4; i < 5 * n + 4; ++i) {
            if (*options.exclude_outside && (i < 0 || i >= n)) continue;
            const double weight = filter_weight(options, std::abs(double(i) - x) / stretch);
            weights[std::clamp<index_t>(i, 0, n - 1)] += weight;
            total += weight;
        }
        for (index_t i = 0; i < n; ++i) {
            if (weights[i] != 0) along[o].push_back({i, weights[i] / total});
        }
    }
    return along;
}

} // namespace

TEST_CASE("resize and its gradient match a reference on random options", "[images]") {
    const ts::stream s;
    for (int round = 0; round < 45; ++round) {
        image_draw draw(round);
        ts::resize_options options{.mode = resize_mode(round % 3),
                                   .grid = resize_grid(round % 5),
                                   .rounding = ts::resize_rounding(draw.between(0, 3)),
                                   .antialias = draw.chance(),
                                   .cubic_coefficient = draw.chance() ? -0.5 : -0.75,
                                   .exclude_outside = draw.chance()};
        const bool has_factors = options.mode != resize_mode::nearest && draw.chance();
        const sizes input = draw.shape(draw.between(1, 3));
        sizes output{input[0], input[1]};
        pixel_terms terms = plane_terms(input);
        for (std::size_t axis = 2; axis < input.size(); ++axis) {
            const index_t n = input[axis];
            const index_t m = output.emplace_back(draw.between(1, input.size() == 3 ? 40 : n + 3));
            const double length = double(m) + (has_factors ? 0.3 : 0);
            if (has_factors) options.scale_factor.push_back(length / double(n));
            terms = with_axis(terms, resize_terms(options, n, m, length), n);
        }
        const auto resized = [&](const ndarray& a) {
            return has_factors ? ts::resize(a, options)
                               : ts::resize(a, sizes(output.begin() + 2, output.end()), options);
        };
        // A wide filter rounds its sums, which lie within about 4, between its passes.
        tolerance allowed = draw.allowed();
        if (options.mode != resize_mode::nearest && input.size() > 3)
            allowed.absolute += 8 * draw.rounding();
        CAPTURE(round, input, output);
        check_linear_map(draw, mode_of(round), resized, draw.array(s, input), output, terms,
                         allowed);
    }
}

TEST_CASE("resize's gradient loses no pixel at large ratios", "[images]") {
    const ts::stream s;
    for (int round = 0; round < 12; ++round) {
        const index_t n = std::array{700, 3, 700, 46}[round % 4];
        const index_t m = std::array{3, 700, 703, 26}[round % 4];
        const auto total = [&](const ndarray& a) {
            return ts::sum(ts::resize(a, m, {.mode = resize_mode(round % 3), .antialias = true}));
        };
        CAPTURE(round);
        check_values(ts::sum(ts::grad(total)(ts::zeros(s, {1, 1, n}))), {double(m)}, {1e-9});
    }
}

TEST_CASE("resize tells its grids apart", "[images]") {
    const ts::stream s;
    const auto linear = [&](std::optional<resize_grid> grid) {
        return ts::resize(float_line(s, {0, 12}), 4, {.mode = resize_mode::linear, .grid = grid});
    };
    check_values(linear({}), {0, 3, 9, 12}, {1e-6});
    check_values(linear(resize_grid::align_corners), {0, 4, 8, 12}, {1e-6});
    check_values(linear(resize_grid::asymmetric), {0, 6, 12, 12}, {1e-6});

    const ndarray x = float_line(s, {0, 1, 2, 3, 4});
    check_values(ts::resize(x, 3), {0, 1, 3});
    const ts::resize_options onnx{.grid = resize_grid::half_pixel,
                                  .rounding = ts::resize_rounding::round_prefer_floor};
    check_values(ts::resize(x, 3, onnx), {0, 2, 4});
    check_values(ts::resize(float_line(s, {1, inf}), {.scale_factor = {2}}), {1, 1, inf, inf});
}

TEST_CASE("resize crops, mirrors and extrapolates", "[images]") {
    const ts::stream s;
    const auto crop = [](const ndarray& a, const numbers& roi, const ts::per_axis& size) {
        return ts::resize(a, size,
                          {.mode = resize_mode::linear,
                           .grid = resize_grid::crop,
                           .roi = roi,
                           .extrapolation_value = 7});
    };
    const ndarray x = float_line(s, {0, 10, 20, 30, 40});
    check_values(crop(x, {0.625, 1.125}, 3), {25, 35, 7});
    check_values(crop(x, {1, -0.25}, 6), {40, 30, 20, 10, 0, 7});
    check_values(crop(x, {0.25, 0.5}, 1), {15});
    check_differences([&](const arrays& a) { return crop(a[0], {-0.2, 0.9, 0.7, 0.1}, {5, 30}); },
                      {normal_image(s, {1, 2, 4, 40})});
}

TEST_CASE("compile tells resizings apart", "[images]") {
    const ts::stream s;
    const auto difference = [](const ndarray& a) {
        return ts::resize(a, {3, 9}, {.mode = resize_mode::cubic}) -
               ts::resize(a, {3, 9}, {.mode = resize_mode::cubic, .cubic_coefficient = -0.7500001});
    };
    const ndarray x = normal_image(s, {1, 2, 4, 4});
    check_values(ts::compile(difference)(x), difference(x).values<double>(), {1e-12});
}

TEST_CASE("resize works on tensors", "[images]") {
    const ts::stream s;
    auto x = ts::upload(s, std::vector<float>{1, 2}, {1, 1, 2});
    ts::tensor<float, 3> y(s, {1, 1, 3});
    ts::resize(s, y, x);
    check_close(fetch(s, y), {1, 1, 2});
    ts::resize_backward(s, x, y);
    check_close(fetch(s, x), {2, 2});
    check_refused([&] { ts::resize(s, ts::transpose(y), x); }, {"only the spatial", "[1, 3, 1]"});
}

TEST_CASE("resize refuses bad arguments", "[images]") {
    const ts::stream s;
    const ndarray x = ts::zeros(s, {1, 2, 4, 4});
    check_refused([&] { ts::resize(x, {0, 3}); }, {"resize", "size", "[0, 3]"});
    check_refused([&] { ts::resize(x, {.antialias = true}); }, {"size or a scale_factor"});
    check_refused([&] { ts::resize(x, {.scale_factor = {not_a_number}}); }, {"finite"});
    check_refused([&] { ts::resize(x, {.scale_factor = {1, 0.2}}); }, {"of 0.2", "axis 3"});
    check_refused([&] { ts::resize(x, {.scale_factor = {1e300}}); }, {"2^31"});
    check_refused([&] { ts::resize(x, {.scale_factor = {1, 2, 3}}); },
                  {"3 numbers", "[1, 2, 4, 4]"});
    check_refused([&] { ts::resize(x, 20, {.scale_factor = {2}}); }, {"of 2", "[1, 2, 20, 20]"});
    check_refused([&] { ts::resize(x, 2, {.grid = resize_grid::crop}); }, {"roi has 0"});
}
