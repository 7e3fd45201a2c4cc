#include "images/images.hpp"

#include <tessel/ops/avg_pool.hpp>
#include <tessel/ops/max_pool.hpp>

namespace {

/// Random windows, and the terms of their mean.
struct pool_case {
    sizes input, output, kernel;
    ts::avg_pool_options options;
    pixel_terms terms;

    pool_case(image_draw& draw, bool is_adaptive)
        : input(draw.shape(draw.between(1, 3))), output{input[0], input[1]},
          options{.ceil_mode = draw.chance(), .count_include_pad = draw.chance()},
          terms(plane_terms(input)) {
        for (std::size_t axis = 2; axis < input.size(); ++axis) {
            const pixel_terms along =
                is_adaptive ? parts(input[axis], draw.between(1, 5)) : windows(draw, input[axis]);
            terms = with_axis(terms, along, input[axis]);
            output.push_back(std::ssize(along));
        }
        if (is_adaptive) return;
        options.stride = stride_;
        options.padding = before_;
        options.padding_end = after_;
        options.dilation = dilation_;
    }

    sizes output_size() const { return {output.begin() + 2, output.end()}; }

    ts::max_pool_options max_options() const {
        return {options.stride, options.padding, options.padding_end, options.dilation,
                options.ceil_mode};
    }

private:
    static pixel_terms parts(index_t n, index_t count) {
        pixel_terms along(count);
        for (index_t o = 0; o < count; ++o) {
            for (index_t i = 0; i < n; ++i) {
                if ((i + 1) * count > o * n && i * count < (o + 1) * n) along[o].push_back({i, 1});
            }
            for (weighted_pixel& one : along[o]) one.weight /= static_cast<double>(along[o].size());
        }
        return along;
    }

    pixel_terms windows(image_draw& draw, index_t n) {
        const index_t size = kernel.emplace_back(draw.between(1, std::min<index_t>(n, 3)));
        const index_t stride = stride_.emplace_back(draw.between(1, 3));
        const index_t dilation = dilation_.emplace_back(2 * size <= n && draw.chance() ? 2 : 1);
        const index_t before = before_.emplace_back(draw.between(0, size - 1));
        const index_t end = n + after_.emplace_back(draw.between(0, size - 1));
        const index_t overhang = options.ceil_mode ? stride - 1 : 0;
        pixel_terms along;
        for (index_t start = -before; start + (size - 1) * dilation < end + overhang && start < n;
             start += stride) {
            auto& window = along.emplace_back();
            double divisor = 0;
            for (index_t i = start; i < start + size * dilation && i < end; i += dilation) {
                const bool is_inside = i >= 0 && i < n;
                if (is_inside) window.push_back({i, 1});
                if (is_inside || options.count_include_pad) ++divisor;
            }
            for (weighted_pixel& one : window) one.weight /= divisor;
        }
        return along;
    }

    sizes stride_, before_, after_, dilation_;
};

/// Leaves of each window only its first largest element.
pixel_terms winners_of(pixel_terms terms, const ndarray& x) {
    const numbers values = x.values<double>();
    for (auto& window : terms) {
        const auto best = std::max_element(window.begin(), window.end(), [&](auto a, auto b) {
            return values[a.position] < values[b.position];
        });
        window = {{best->position, 1}};
    }
    return terms;
}

} // namespace

TEST_CASE("pooling and its gradients match a reference on random windows", "[images]") {
    const ts::stream s;
    for (int round = 0; round < 40; ++round) {
        image_draw draw(round);
        const bool is_adaptive = round % 5 == 4;
        const pool_case c(draw, is_adaptive);
        const ndarray x = draw.array(s, c.input);
        CAPTURE(round, c.input, c.kernel);
        const auto average = [&](const ndarray& a) {
            return is_adaptive ? ts::adaptive_avg_pool(a, c.output_size())
                               : ts::avg_pool(a, c.kernel, c.options);
        };
        check_linear_map(draw, mode_of(round), average, x, c.output, c.terms, draw.allowed());

        const pixel_terms winners = winners_of(c.terms, x);
        const auto largest = [&](const ndarray& a) {
            return is_adaptive ? ts::adaptive_max_pool(a, c.output_size())
                               : ts::max_pool(a, c.kernel, c.max_options());
        };
        check_linear_map(draw, mode_of(round), largest, x, c.output, winners, {0, draw.rounding()});
        if (is_adaptive) continue;
        numbers indices;
        const index_t plane = x.size() / c.input[0] / c.input[1];
        for (const auto& one : winners) indices.push_back(double(one[0].position % plane));
        check_values(ts::max_pool_with_indices(x, c.kernel, c.max_options()).indices, indices);
    }
}

TEST_CASE("2x2 max pooling matches a reference, also where byte positions wrap", "[images]") {
    const ts::stream s;
    for (int round = 0; round < 8; ++round) {
        image_draw draw(round);
        const sizes input = round % 2 == 0 ? sizes{2, 35, 6, 4} : sizes{1, 3, 4, 260};
        pixel_terms terms = plane_terms(input);
        for (const index_t n : {input[2], input[3]}) {
            pixel_terms pairs;
            for (index_t i = 0; i < n; i += 2) pairs.push_back({{i, 1}, {i + 1, 1}});
            terms = with_axis(terms, pairs, n);
        }
        const ndarray x = draw.array(s, input);
        CAPTURE(round);
        check_linear_map(
            draw, mode::direct, [](const ndarray& a) { return ts::max_pool(a, 2); }, x,
            {input[0], input[1], input[2] / 2, input[3] / 2}, winners_of(terms, x), exactly);
        CHECK(ts::max_pool(x, 2).elements().stride(1) == 1);
    }
}

TEST_CASE("with ceil mode, pooling neither starts in the padding nor counts beyond it",
          "[images]") {
    const ts::stream s;
    check_values(ts::max_pool(float_line(s, {-1, -2, -3}), 2, {.padding = 1, .ceil_mode = true}),
                 {-1, -2});
    const ndarray threes = float_line(s, {3, 3, 3, 3});
    ts::avg_pool_options options{.stride = 2, .padding = 1, .ceil_mode = true};
    check_values(ts::avg_pool(threes, 3, options), {2, 3, 1.5}, {1e-6});
    options.count_include_pad = false;
    check_values(ts::avg_pool(threes, 3, options), {3, 3, 3}, {1e-6});
    options.divisor_override = 1;
    check_values(ts::avg_pool(threes, 3, options), {6, 9, 3});
}

TEST_CASE("pooling handles automatic padding, NaN, empty windows and empty batches", "[images]") {
    const ts::stream s;
    const ndarray x = float_line(s, {1, 2, 3});
    check_values(ts::max_pool(x, 2, {.stride = 1, .auto_pad = ts::auto_pad::same_upper}),
                 {2, 3, 3});
    check_values(ts::max_pool(x, 2, {.stride = 1, .auto_pad = ts::auto_pad::same_lower}),
                 {1, 2, 3});

    const ndarray odd = float_line(s, {not_a_number, 1, 2, -not_a_number, -inf, -inf});
    for (const ts::dtype type : {ts::dtype::f32, ts::dtype::bf16, ts::dtype::f16}) {
        const auto [values, indices] = ts::max_pool_with_indices(ts::astype(odd, type), 2);
        check_values(values, {not_a_number, not_a_number, -inf});
        check_values(indices, {0, 3, 4});
    }
    const ndarray tile = ts::reshape(float_line(s, {1, not_a_number, 5, 2}), {1, 1, 2, 2});
    check_values(ts::max_pool(tile, 2), {not_a_number});

    const auto [values, indices] = ts::max_pool_with_indices(x, 1, {.stride = 3, .padding = 1});
    check_values(values, {-inf, 3});
    check_values(indices, {-1, 2});
    check_values(ts::avg_pool(x, 1, {.stride = 3, .padding = 1, .count_include_pad = false}),
                 {0, 3});

    const auto total = [](const ndarray& a) {
        return ts::sum(ts::avg_pool(ts::max_pool(a, 2), 2));
    };
    CHECK(ts::grad(total)(ts::zeros(s, {0, 3, 4, 4})).shape() == ts::array_shape{0, 3, 4, 4});
    check_values(ts::adaptive_avg_pool(x, 1), {2}, {1e-6});
}

TEST_CASE("pooling has second derivatives", "[images]") {
    const ts::stream s;
    const auto pooled = [](const arrays& a) {
        const ndarray overlapping = ts::max_pool(a[0], {2, 3}, {.stride = {1, 2}, .padding = 1});
        return ts::avg_pool(ts::adaptive_max_pool(overlapping, {4, 40}), 3, {.padding = 1});
    };
    check_differences(pooled, {normal_image(s, {1, 2, 4, 270})});
}

TEST_CASE("compile tells poolings apart, and traces their gradients", "[images]") {
    const ts::stream s;
    const auto slope = ts::grad([](const ndarray& a) {
        const ndarray padded = ts::avg_pool(a, 3, {.padding = 1});
        const ndarray unpadded = ts::avg_pool(a, 3, {.padding = 1, .count_include_pad = false});
        return ts::sum(ts::square(padded - unpadded) * ts::max_pool(a, 2));
    });
    const ndarray x = normal_image(s, {2, 3, 4, 4});
    check_values(ts::compile(slope)(x), slope(x).values<double>(), {1e-12});
}

TEST_CASE("pooling works on tensors", "[images]") {
    const ts::stream s;
    const auto x = ts::upload(s, std::vector<float>{1, 5, 3, 2, 8, 6, 7, 9}, {1, 2, 4});
    ts::tensor<float, 3> y(s, {1, 2, 2});
    ts::tensor<float, 3> dx(s, {1, 2, 4});
    ts::tensor<std::uint8_t, 3> bytes(s, {1, 2, 2});
    ts::tensor<std::int64_t, 3> indices(s, {1, 2, 2});
    ts::max_pool(s, y, x, 2);
    check_close(fetch(s, y), {5, 3, 8, 9});
    ts::max_pool_with_indices(s, y, bytes, x, 2);
    ts::max_pool_backward(s, dx, y, bytes, 2);
    check_close(fetch(s, dx), {0, 5, 3, 0, 8, 0, 0, 9});
    ts::avg_pool(s, y, x, 2);
    ts::avg_pool_backward(s, dx, y, 2);
    check_close(fetch(s, dx), {1.5, 1.5, 1.25, 1.25, 3.5, 3.5, 4, 4});
    ts::adaptive_max_pool(s, y, indices, x);
    check_close(fetch(s, indices), {1, 2, 0, 3});
    ts::adaptive_max_pool_backward(s, dx, y, indices);
    check_close(fetch(s, dx), {0, 5, 3, 0, 8, 0, 0, 9});
    ts::adaptive_avg_pool(s, y, x);
    ts::adaptive_avg_pool_backward(s, dx, y);
    check_close(fetch(s, dx), {1.5, 1.5, 1.25, 1.25, 3.5, 3.5, 4, 4});

    check_refused([&] { ts::max_pool(s, y, x, 3); }, {"max_pool", "[1, 2, 1]", "[1, 2, 2]"});
    check_refused(
        [&] { ts::max_pool_with_indices(s, y, bytes, x, 2, {.stride = 1, .dilation = 2}); },
        {"uint8", "dilation"});
}

TEST_CASE("pooling refuses bad arguments", "[images]") {
    const ts::stream s;
    const ndarray x = ts::zeros(s, {1, 2, 4, 4});
    check_refused([&] { ts::max_pool(x[0][0], 2); }, {"max_pool", "spatial axes", "[4, 4]"});
    check_refused([&] { ts::max_pool(x, 5); }, {"window of 5", "[1, 2, 4, 4]"});
    check_refused([&] { ts::max_pool(x, {2, 2, 2}); }, {"kernel_size", "[2, 2, 2]"});
    check_refused([&] { ts::avg_pool(x, 0); }, {"avg_pool", "kernel_size", "[0]"});
    check_refused([&] { ts::avg_pool(x, 2, {.padding = -1}); }, {"padding", "[-1]"});
    check_refused([&] { ts::max_pool(x, 3, {.padding = 1, .auto_pad = ts::auto_pad::same_upper}); },
                  {"max_pool", "auto_pad", "must be 0"});
    check_refused([&] { ts::max_pool(x, 2, {.dilation = 1LL << 62}); }, {"dilation", "2^31"});
    check_refused([&] { ts::adaptive_avg_pool(x, (1LL << 31) - 1); }, {"too large"});
    check_refused([&] { ts::adaptive_max_pool(ts::zeros(s, {1, 2, 0}), 1); }, {"[1, 2, 0]"});
    check_refused([&] { ts::max_pool(x > 0, 2); }, {"floats", "bool"});
}
