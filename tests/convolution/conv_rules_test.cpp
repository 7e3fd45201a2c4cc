// A convolution's known pitfalls, its gradients, its form on tensors, and what it refuses.

#include "convolution/conv_cases.hpp"

#include <tessel/ops/conv_backward.hpp>

namespace {

ndarray signal_of(const ts::stream& s, const std::vector<float>& values) {
    return ts::reshape(ts::asarray(s, values), {1, 1, -1});
}

/// Compares the gradient along a random direction with a central difference.
void check_conv_slope(const std::function<ndarray(const arrays&)>& loss, const arrays& at) {
    constexpr double step = 1e-5;
    const arrays gradients = ts::grad(loss)(at);
    for (std::size_t i = 0; i < at.size(); ++i) {
        INFO("input " << i);
        const ndarray direction = eighths(at[i].stream(), at[i].shape(), 10 + i) + 0.3;
        const auto moved = [&](double distance) {
            arrays there = at;
            there[i] = at[i] + distance * direction;
            return loss(there).item<double>();
        };
        check_close({ts::sum(gradients[i] * direction).item<double>()},
                    {(moved(step) - moved(-step)) / (2 * step)}, {1e-6, 1e-6});
    }
}

} // namespace

TEST_CASE("same padding uses the dilated kernel, and puts an odd element where it is told") {
    const ts::stream s;
    const ndarray x = signal_of(s, {1, 2, 3, 4, 5});
    const ndarray pair = signal_of(s, {1, 10});
    constexpr auto upper = ts::auto_pad::same_upper;
    constexpr auto lower = ts::auto_pad::same_lower;
    check_values(ts::conv(x, signal_of(s, {1, 1, 1}), {.dilation = 2, .auto_pad = upper}),
                 {4, 6, 9, 6, 8});
    check_values(ts::conv(x, pair, {.stride = 2, .auto_pad = upper}), {21, 43, 5});
    check_values(ts::conv(x, pair, {.stride = 2, .auto_pad = lower}), {10, 32, 54});
    const ndarray three = signal_of(s, {1, 2, 3});
    check_values(ts::conv_transpose(pair, three, {.stride = 2, .auto_pad = upper}), {1, 2, 13, 20});
    check_values(ts::conv_transpose(pair, three, {.stride = 2, .auto_pad = lower}),
                 {2, 13, 20, 30});
    check_values(ts::conv_transpose(pair, three, {.output_padding = 2}), {1, 12, 23, 30, 0, 0});
}

TEST_CASE("a convolution's gradients are right where the stride leaves input over") {
    const ts::stream s;
    const auto [dx, dw] = ts::grad<0, 1>([](const ndarray& x, const ndarray& w) {
        return ts::sum(ts::conv(x, w, {.stride = 2}));
    })(signal_of(s, {1, 2, 3, 4, 5, 6}), signal_of(s, {1, 10, 100}));
    check_values(dx, {1, 10, 101, 10, 100, 0});
    check_values(dw, {4, 6, 8});
}

TEST_CASE("a depthwise weight gradient has the right extent at stride 2") {
    const ts::stream s;
    const ndarray x =
        ts::broadcast_to(ts::reshape(signal_of(s, {1, 2}), {1, 2, 1, 1}), {1, 2, 4, 4});
    const ndarray dw = ts::grad([&](const ndarray& w) {
        return ts::sum(ts::conv(x, w, {.stride = 2, .groups = 2}));
    })(ts::zeros(s, {2, 1, 3, 3}, ts::dtype::f32));
    check_values(dw, {1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2});
}

TEST_CASE("the first and second derivatives of convolutions match finite differences") {
    const ts::stream s;
    const conv_case c{{2, 4, 6, 5},
                      {6, 2, 3, 2},
                      {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2}};
    for (const bool transposed : {false, true}) {
        const ts::any_dims from = transposed ? c.y() : c.x;
        const ts::any_dims to = transposed ? c.x : c.y();
        const ts::any_activation f = transposed ? ts::any_activation(ts::relu{}) : ts::silu{};
        // The bias keeps every sum away from ReLU's kink.
        const arrays at{eighths(s, from, 1), eighths(s, c.w, 2), eighths(s, {to[1]}, 3) + 0.007,
                        eighths(s, {to[-1]}, 4)};
        const auto loss = [&](const arrays& t) {
            const ts::conv_epilogue epilogue{t[2], t[3], f};
            return ts::sum(ts::sin(transposed
                                       ? ts::conv_transpose(t[0], t[1], c.transposed(), epilogue)
                                       : ts::conv(t[0], t[1], c.options, epilogue)));
        };
        check_conv_slope(loss, at);
        check_conv_slope(
            [&](const arrays& t) {
                return ts::sum(ts::square(ts::concat(ts::grad(loss)(t), std::nullopt)));
            },
            at);
    }
}

TEST_CASE("compile keeps convolutions apart that differ only in their options") {
    const ts::stream s;
    const ndarray w = signal_of(s, {1, 10});
    const auto both = [&](const ndarray& x) {
        return ts::conv(x, w, {.padding_end = 1}) +
               ts::conv(x, w, {.padding = 1, .padding_end = 0});
    };
    auto compiled = ts::compile(both);
    auto slope = ts::compile(ts::grad([&](const ndarray& x) { return ts::sum(both(x)); }));
    for (int call = 0; call < 3; ++call) {
        check_values(compiled(signal_of(s, {1, 2, 3})), {31, 53, 35});
        check_values(slope(signal_of(s, {1, 2, 3})), {12, 22, 21});
    }
}

TEST_CASE("convolutions on tensors overwrite, add in place, accumulate and replay") {
    const ts::stream s;
    const conv_case c{{2, 3, 6, 7}, {20, 3, 3, 3}, {.stride = 2, .padding = 1}};
    const auto floats = [&](const ts::any_dims& shape, std::uint64_t seed) {
        return ts::astype(eighths(s, shape, seed), ts::dtype::f32);
    };
    const ndarray x = floats(c.x, 1), w = floats(c.w, 2), dy = floats(c.y(), 3),
                  bias = floats({20}, 4);
    const conv_results want = by_definition(c, x, w, dy);
    const auto view = [](const ndarray& a) { return a.as<float, 4>(); };
    for (const mode how : both_modes) {
        const ndarray y = with_channels_last(ts::full_like(dy, not_a_number));
        const ndarray dx = ts::full_like(x, not_a_number);
        const ndarray dw = ts::full_like(w, not_a_number);
        run(s, how, [&] {
            ts::conv(s, view(y), view(x), view(w), c.options);
            ts::conv(s, view(y), view(x), view(w), c.options,
                     {.bias = bias.as<float, 1>(), .addend = view(y), .activation = ts::relu{}});
            ts::conv_input_gradient(s, view(dx), view(dy), view(w), c.options);
            ts::conv_weight_gradient(s, view(dw), view(dy), view(x), c.options);
            ts::conv_weight_gradient(s, view(dw), view(dy), view(x), c.options,
                                     ts::gradient::accumulate);
        });
        check_values(y, ts::relu{}(2 * want.y + ts::reshape(bias, {20, 1, 1})).values<double>());
        check_values(dx, want.dx.values<double>());
        check_values(dw, (2 * want.dw).values<double>());
    }
}

TEST_CASE("a convolution keeps NaN, gives channels-last strides, and takes an empty batch") {
    const ts::stream s;
    check_values(ts::conv(signal_of(s, {not_a_number, 1, -3, 5}), signal_of(s, {1, 1}), {},
                          {.activation = ts::relu{}}),
                 {not_a_number, 0, 2});
    const ndarray w = ts::ones(s, {4, 3, 2, 2}, ts::dtype::f32);
    CHECK(ts::moveaxis(ts::conv(ts::ones(s, {2, 3, 5, 5}), w), 1, -1).elements().is_contiguous());
    const ndarray none = ts::ones(s, {0, 3, 5, 5}, ts::dtype::f32);
    CHECK(ts::conv(none, w).shape() == ts::any_dims{0, 4, 4, 4});
    check_values(ts::grad([&](const ndarray& t) { return ts::sum(ts::conv(none, t)); })(w),
                 std::vector<double>(48));
}

TEST_CASE("a convolution refuses what does not fit, and says why") {
    const ts::stream s;
    const ndarray x = ts::ones(s, {1, 4, 5, 5}, ts::dtype::f32);
    const ndarray w = ts::ones(s, {6, 4, 3, 3}, ts::dtype::f32);
    const auto refuses = [&](const ts::conv_options& options, const char* words) {
        check_refused([&] { ts::conv(x, w, options); }, {"conv", words});
    };
    refuses({.stride = 0}, "stride must lie in [1, ");
    refuses({.stride = {1, 1, 1}}, "one for each spatial axis");
    refuses({.padding = -1}, "padding must lie in [0, ");
    refuses({.padding = index_t{1} << 40}, "2147483647");
    refuses({.padding = 2147483647}, "too large");
    refuses({.output_padding = 1}, "unless it is transposed");
    refuses({.dilation = {1, 3}}, "must fit in the padded input along axis 3");
    refuses({.groups = 0}, "groups, which is 0");
    refuses({.groups = 2}, "x is [1, 4, 5, 5] and w is [6, 4, 3, 3]");
    refuses({.padding = 1, .auto_pad = ts::auto_pad::same_upper}, "with auto_pad");
    check_refused([&] { ts::conv(x[0], w); }, {"same rank", "[4, 5, 5]"});
    check_refused([&] { ts::conv(ts::ones(s, {1, 4, 0, 5}), w); }, {"only the batch may be empty"});
    check_refused([&] { ts::conv(ts::moveaxis(x, 1, -1), w); }, {"along axis 1", "[1, 5, 5, 4]"});
    check_refused([&] { ts::conv(x > 0, w); }, {"conv", "floats"});
    check_refused([&] { ts::conv(x, w, {}, {.bias = ts::ones(s, 4)}); }, {"a bias of [6]"});
    check_refused([&] { ts::conv(x, w, {}, {.addend = x}); }, {"the addend", "[1, 6, 3, 3]"});
    check_refused([&] { ts::conv_transpose(x, w); }, {"conv_transpose", "x's channels"});
    check_refused([&] { ts::conv_transpose(ts::conv(x, w), w, {.padding = 3}); },
                  {"must leave some"});
    check_refused([&] { ts::pack_conv(w, 4); }, {"pack_conv", "must divide"});
    const ts::packed_filter packed = ts::pack_conv(w);
    check_refused([&] { ts::conv(x, packed, {.groups = 2}); }, {"packed for", "groups = 1"});
    check_refused(
        [&] { ts::grad([&](const ndarray& t) { return ts::sum(ts::conv(t, packed)); })(x); },
        {"packed weights give no gradients"});

    const auto image = x.as<float, 4>();
    const auto weights = w.as<float, 4>();
    ts::tensor<float, 4> y(s, {1, 6, 3, 3});
    const ts::tensor<double, 1> wide(s, {6});
    check_refused([&] { ts::conv(s, y, image, weights, {.stride = 2}); }, {"give [1, 6, 2, 2]"});
    check_refused([&] { ts::conv(s, y, image, weights, {}, {.bias = wide}); }, {"the bias of"});
    check_refused([&] { ts::conv_weight_gradient(s, weights, image, image); }, {"but dy is"});
    check_refused([&] { ts::conv(s, image, image, ts::slice(weights, 0, 0, 4), {.padding = 1}); },
                  {"overlap"});
}
