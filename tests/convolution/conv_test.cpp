// The values of all three passes. The inputs are such that sums in float are exact in any order, so
// a result may differ from the definition only by its one rounding, unless Winograd computed it.

#include "convolution/conv_cases.hpp"

#include <tessel/ops/conv.hpp>

namespace {

constexpr ts::dtype conv_types[] = {ts::dtype::f32, ts::dtype::bf16, ts::dtype::f16,
                                    ts::dtype::f64};

/// The bound of docs/convolution.md, as a share of the largest result.
constexpr double winograd_error = 1e-5;

/// `want` is exact, and `share` is relative to its largest element.
void check_rounded(const char* what, const ndarray& got, const ndarray& want, double share = 0) {
    INFO(what);
    REQUIRE(got.shape() == want.shape());
    const double allowed = share == 0 ? 0 : share * ts::amax(ts::abs(want)).item<double>();
    const ndarray rounded = ts::astype(want, got.type());
    if (!ts::all(ts::abs(got - rounded) <= allowed).item<bool>())
        check_close(got.values<double>(), rounded.values<double>(), {allowed, 0});
    SUCCEED();
}

struct conv_inputs {
    ndarray x, w, dy;

    conv_inputs(const ts::stream& s, const conv_case& c)
        : x(eighths(s, c.x, 1)), w(eighths(s, c.w, 2)), dy(eighths(s, c.y(), 3)) {}
};

/// The bits of `variant` choose the layouts, packing and the epilogue.
void check_passes(const conv_case& c, const conv_inputs& in, const conv_results& want,
                  ts::dtype type, unsigned variant, double share = 0) {
    INFO(c.text() << " in " << to_string(type) << ", variant " << variant);
    const auto prepared = [&](const ndarray& exact, unsigned bit) {
        const ndarray converted = ts::astype(exact, type);
        return (variant & bit) != 0 ? with_channels_last(converted) : converted;
    };
    const ndarray x = prepared(in.x, 1), dy = prepared(in.dy, 1), w = prepared(in.w, 2);
    const auto check_pass = [&](const char* what, const ndarray& sums, const ndarray& addend,
                                const auto& call) {
        if ((variant & 4) == 0) return check_rounded(what, call(ts::conv_epilogue{}), sums, share);
        const ndarray bias = eighths(x.stream(), {sums.extent(1)}, 4);
        const ts::any_activation f =
            (variant & 8) != 0 ? ts::any_activation(ts::leaky_relu{0.25}) : ts::relu{};
        const ndarray z = ts::moveaxis(ts::moveaxis(sums, 1, -1) + bias, -1, 1) + addend;
        check_rounded(what, call(ts::conv_epilogue{bias, addend, f}), f(z), share);
    };
    check_pass("conv", want.y, dy, [&](const ts::conv_epilogue& epilogue) {
        return (variant & 16) != 0
                   ? ts::conv(x, ts::pack_conv(w, c.options.groups), c.options, epilogue)
                   : ts::conv(x, w, c.options, epilogue);
    });
    check_pass("conv_transpose", want.dx, x, [&](const ts::conv_epilogue& epilogue) {
        return ts::conv_transpose(dy, w, c.transposed(), epilogue);
    });
    const auto [y, pull_back] =
        ts::vjp([&](const ndarray& t) { return ts::conv(x, t, c.options); }, w);
    check_rounded("dw", pull_back(dy), want.dw, share);
}

/// The definition would take too long here, so the kernel for double stands in for it.
conv_results by_library(const conv_case& c, const conv_inputs& in) {
    const auto [y, pull_back] = ts::vjp(
        [&](const ndarray& x, const ndarray& w) { return ts::conv(x, w, c.options); }, in.x, in.w);
    const auto [dx, dw] = pull_back(in.dy);
    return {y, dx, dw};
}

/// The sanitizers' kernels are not optimised, and would take seconds over each large case.
bool is_too_slow(const conv_case& c) {
    return !pool_caches && c.y().count() / c.w[0] * c.w.count() > 2'000'000;
}

} // namespace

TEST_CASE("convolutions of random shapes and options equal their definition") {
    const ts::stream s;
    for (unsigned seed = 0; seed < (on_gpu ? 24 : 240); ++seed) {
        conv_case c = random_conv_case(seed);
        c.options.winograd = false;
        const conv_inputs in(s, c);
        check_passes(c, in, by_definition(c, in.x, in.w, in.dy), conv_types[seed % 4],
                     seed * 7 / 4);
    }
}

TEST_CASE("each of the CPU's convolution kernels is right across its blocks") {
    if (on_gpu) return;
    const ts::stream s;
    const conv_case cases[] = {
        {{5, 1, 28, 28}, {32, 1, 3, 3}, {.padding = 1}},              // short patches, many shares
        {{1, 3, 45, 45}, {24, 3, 7, 7}, {.stride = 2, .padding = 3}}, // a stem
        {{3, 32, 14, 14}, {40, 32, 3, 3}, {.padding = 1}},            // overlapping patches
        {{2, 8, 1500}, {17, 8, 5}, {.padding = 2}},                   // lines that are cut
        {{1, 264, 5, 5}, {250, 264, 3, 3}, {.stride = 2, .padding = 1}}, // a filter beyond L2
        {{1, 130, 7, 9}, {84, 130, 3, 3}, {.dilation = 2}},           // in place, and in two parts
        {{1, 3, 21, 20}, {16, 3, 3, 3}, {.stride = 2, .padding = 1}}, // one vector of outputs
        {{1, 20, 3, 3}, {200, 20, 1, 1}},                             // more channels than pixels
        {{2, 4, 12, 12}, {140, 2, 3, 3}, {.padding = 1, .groups = 2}},
        {{2, 72, 20, 20}, {40, 72, 1, 1}},                               // pointwise
        {{2, 48, 9, 9}, {70, 48, 1, 1}, {.stride = 2}},                  // phases with no taps
        {{1, 72, 3, 170}, {72, 1, 3, 3}, {.padding = 1, .groups = 72}},  // depthwise, in runs
        {{2, 300, 7, 7}, {300, 1, 5, 5}, {.padding = 2, .groups = 300}}, // all edges
        {{1, 20, 37, 30}, {20, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 20}},
        {{1, 40, 16, 17}, {40, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 40}},
        {{1, 19, 8, 23}, {19, 1, 7, 7}, {.padding = 3, .groups = 19}},
        {{1, 3, 66, 4}, {3, 1, 65, 2}, {.groups = 3}}, // a window too tall for that kernel
    };
    unsigned variant = 0;
    for (const conv_case& c : cases) {
        if (is_too_slow(c)) continue;
        const conv_inputs in(s, c);
        const conv_results want = by_library(c, in);
        for (const ts::dtype type : {ts::dtype::f32, ts::dtype::bf16})
            check_passes(c, in, want, type, variant += 7);
    }
}

TEST_CASE("direct tiles are right for every remainder of the outputs, and blocks that cut lines") {
    if (on_gpu) return;
    const ts::stream s;
    std::vector<conv_case> cases = {
        {{2, 3, 21, 23}, {48, 3, 3, 3}, {.stride = 2}}, // read in place, with gaps between lines
        {{3, 8, 17, 13}, {48, 4, 1, 1}, {.groups = 2}}, // pointwise, in groups
        {{1, 1100, 1, 5}, {36, 1100, 1, 1}},            // a last panel in two parts
        {{1, 2, 5, 4, 47}, {24, 2, 2, 3, 3}, {.padding = 1}},
    };
    for (index_t outs = 16; outs <= 88; outs += 3)
        cases.push_back({{2, 3, 13, 13}, {outs, 3, 2, 3}, {.padding = 1}});
    const int threads = ts::cpu_threads();
    ts::set_cpu_threads(3);
    for (const conv_case& c : cases) {
        const conv_inputs in(s, c);
        // The weights are packed, and there is a bias, an addend and ReLU.
        check_passes(c, in, by_definition(c, in.x, in.w, in.dy), ts::dtype::f32, 21);
    }
    ts::set_cpu_threads(threads);
}

TEST_CASE("depthwise tiles are right wherever the image's edges cut them") {
    if (on_gpu) return;
    const ts::stream s;
    const std::pair<index_t, index_t> windows[] = {{3, 1}, {5, 1}, {7, 1}, {3, 2}, {5, 2}};
    unsigned variant = 0;
    for (const auto& [taps, stride] : windows) {
        for (const index_t width : {1, 6, 15, 38}) {
            // The widest image has whole tiles, and the padding is wider than a window.
            const index_t padding = width == 38 ? taps + 1 : taps / 2;
            const conv_case c{{1, 19, 3, width},
                              {19, 1, 2, taps},
                              {.stride = stride, .padding = {1, padding}, .groups = 19}};
            const conv_inputs in(s, c);
            check_passes(c, in, by_definition(c, in.x, in.w, in.dy), ts::dtype::f32, variant += 7);
        }
    }
}

TEST_CASE("Winograd's algorithm keeps its bound, and can be refused") {
    if (on_gpu) return;
    const ts::stream s;
    conv_case cases[] = {
        {{9, 32, 14, 14}, {48, 32, 3, 3}, {.padding = 1}},
        {{2, 16, 13, 18}, {16, 16, 3, 3}, {.padding = {0, 4}, .padding_end = {{2, -1}}}},
        {{1, 144, 12, 11}, {80, 144, 3, 3}, {.padding = 1}}, // a filter that is made in parts
    };
    unsigned variant = 0;
    for (conv_case& c : cases) {
        if (is_too_slow(c)) continue;
        const conv_inputs in(s, c);
        const conv_results want = by_library(c, in);
        for (const unsigned each : {1, 6, 31})
            check_passes(c, in, want, ts::dtype::f32, each, winograd_error);
        const ndarray y = ts::conv(ts::astype(in.x, ts::dtype::f32), in.w, c.options);
        CHECK(ts::any(y != want.y).item<bool>()); // or this would not be a test of Winograd
        c.options.winograd = false;
        check_passes(c, in, want, ts::dtype::f32, variant += 7);
    }
}

TEST_CASE("a convolution's addend may be its result, also where vectors overlap") {
    const ts::stream s;
    const conv_case cases[] = {
        {{1, 3, 4, 9}, {72, 3, 3, 3}, {.padding = 1}},
        {{1, 3, 4, 9}, {21, 3, 3, 3}, {.padding = 1}},
        {{1, 21, 4, 9}, {21, 1, 3, 3}, {.padding = 1, .groups = 21}},
        {{2, 16, 8, 8}, {16, 16, 3, 3}, {.padding = 1}},
    };
    for (const conv_case& c : cases) {
        const conv_inputs in(s, c);
        const ndarray want = ts::conv(in.x, in.w, c.options) + in.dy;
        for (const ts::dtype type : {ts::dtype::f32, ts::dtype::bf16}) {
            INFO(c.text() << " in " << to_string(type));
            const ndarray x = ts::astype(in.x, type), w = ts::astype(in.w, type);
            const ndarray y = with_channels_last(ts::astype(in.dy, type));
            ts::dispatch(ts::op::conv{c.options}, s, {y.elements()},
                         {x.elements(), w.elements(), {}, y.elements()});
            check_rounded("y", y, want, winograd_error);
        }
    }
}

TEST_CASE("a convolution's bits do not depend on the number of threads") {
    if (on_gpu) return;
    const ts::stream s;
    const conv_case cases[] = {
        {{9, 32, 14, 14}, {48, 32, 3, 3}, {.padding = 1}},
        {{1, 144, 12, 11}, {80, 144, 3, 3}, {.padding = 1}},
        {{9, 3, 30, 30}, {20, 3, 3, 3}, {.stride = 2}},
        {{1, 264, 5, 5}, {250, 264, 3, 3}, {.stride = 2, .padding = 1}},
        {{3, 72, 20, 20}, {72, 1, 3, 3}, {.padding = 1, .groups = 72}},
    };
    const int threads = ts::cpu_threads();
    for (const conv_case& c : cases) {
        if (is_too_slow(c)) continue;
        INFO(c.text());
        conv_inputs in(s, c);
        for (ndarray* each : {&in.x, &in.w, &in.dy})
            *each = ts::astype(ts::sin(*each), ts::dtype::f32);
        ts::set_cpu_threads(1);
        const conv_results alone = by_library(c, in);
        ts::set_cpu_threads(5);
        const conv_results shared = by_library(c, in);
        check_rounded("y", shared.y, alone.y);
        check_rounded("dx", shared.dx, alone.dx);
        check_rounded("dw", shared.dw, alone.dw);
    }
    ts::set_cpu_threads(threads);
}
