#include "ops/host_math.hpp"
#include "support/reference.hpp"

#include <tessel/ops/softmax_backward.hpp>

namespace {

/// Calls `f(shape, axis)` for each axis of three, with that axis in each of `lengths`.
void for_each_axis(const extents& lengths, const std::function<void(const extents&, int)>& f) {
    for (int axis = 0; axis < 3; ++axis) {
        for (const index_t length : lengths) {
            extents shape{2, 3, 2};
            shape[axis] = length;
            CAPTURE(axis);
            f(shape, axis);
        }
    }
}

/// The input is bfloat16, which is coarse enough to have ties.
tensor_spec coarse_logits(const extents& shape) {
    return tensor_of<ts::bfloat16>(shape).within(-8, 8);
}

} // namespace

TEST_CASE("softmax and softmax_backward", "[op]") {
    for_each_axis({0, 1, 37}, [](const extents& shape, int axis) {
        check_op({
            .inputs = {variable(shape).within(-4, 4)},
            .output = tensor_of(shape),
            .forward = [&](op_call& c) { ts::softmax(c.s, c.y<3>(), c.x<3>(0), axis); },
            .reference =
                [&](const host_inputs& x) {
                    return map_lines(x[0], shape, axis, host_math::softmax);
                },
            .backward =
                [&](op_call& c) {
                    ts::softmax_backward(c.s, c.dx<3>(0), c.dy<3>(), c.y<3>(), axis);
                },
            .in_place = true,
        });
    });
}

TEST_CASE("log_softmax and log_softmax_backward", "[op]") {
    for_each_axis({0, 2, 37}, [](const extents& shape, int axis) {
        check_op({
            .inputs = {variable(shape).within(-4, 4)},
            .output = tensor_of(shape),
            .forward = [&](op_call& c) { ts::log_softmax(c.s, c.y<3>(), c.x<3>(0), axis); },
            .reference =
                [&](const host_inputs& x) {
                    return map_lines(x[0], shape, axis, host_math::log_softmax);
                },
            .backward =
                [&](op_call& c) {
                    ts::log_softmax_backward(c.s, c.dx<3>(0), c.dy<3>(), c.y<3>(), axis);
                },
            .in_place = true,
        });
    });
}

TEST_CASE("softmax from bfloat16 to float, accurate in each element", "[op]") {
    for_each_axis({5, 40, 300, 1200}, [](const extents& shape, int axis) {
        check_op({
            .inputs = {coarse_logits(shape)},
            .output = tensor_of(shape),
            .forward =
                [&](op_call& c) { ts::softmax(c.s, c.y<3>(), c.x<3, ts::bfloat16>(0), axis); },
            .reference =
                [&](const host_inputs& x) {
                    return map_lines(x[0], shape, axis, host_math::softmax);
                },
            .allowed = {0, 32 * rounding<float>},
        });
    });
}

TEST_CASE("argmax and argmin", "[op]") {
    for (const bool largest : {true, false}) {
        const auto first_best = [&](const doubles& line) {
            const auto best = largest ? std::max_element(line.begin(), line.end())
                                      : std::min_element(line.begin(), line.end());
            return doubles{static_cast<double>(best - line.begin())};
        };
        for_each_axis({1, 40, 1200}, [&](const extents& shape, int axis) {
            extents rest = shape;
            rest.erase(rest.begin() + axis);
            check_op({
                .inputs = {coarse_logits(shape)},
                .output = tensor_of<int>(rest),
                .forward =
                    [&](op_call& c) {
                        if (largest)
                            return ts::argmax(c.s, c.y<2, int>(), c.x<3, ts::bfloat16>(0), axis);
                        ts::argmin(c.s, c.y<2, int>(), c.x<3, ts::bfloat16>(0), axis);
                    },
                .reference =
                    [&](const host_inputs& x) { return map_lines(x[0], shape, axis, first_best); },
                .allowed = exactly,
            });
        });
    }
}

TEST_CASE("softmax and log_softmax give PyTorch's results") {
    const ts::stream s;
    for (const std::string kind : {"", "_one_column", "_wide", "_huge", "_masked", "_undefined"}) {
        for (const mode how : both_modes) {
            const reference_case plain(s, "softmax" + kind);
            const auto x = plain.input<float, 2>("x");
            auto y = plain.poisoned<float>(x.shape());
            run(s, how, [&] { ts::softmax(s, y, x); });
            plain.check("y", y);

            const reference_case logarithm(s, "log_softmax" + kind);
            auto in_place = logarithm.input<float, 2>("x");
            run(s, how, [&] { ts::log_softmax(s, in_place, in_place); });
            logarithm.check("y", in_place);
        }
    }
}

TEST_CASE("softmax takes more rows than a grid's y, and long masks") {
    const ts::stream s;
    auto many = ts::zeros<float>(s, {70000, 2});
    ts::softmax(s, many, many);
    check_close(fetch(s, many), std::vector<double>(140000, 0.5));

    std::vector<float> masked(2000, -inf);
    masked.insert(masked.end(), {1000, 1001});
    auto row = ts::upload(s, masked, {1, 2002});
    ts::softmax(s, row, row);
    std::vector<double> want(2000, 0);
    want.insert(want.end(), {0.26894142, 0.73105858});
    check_close(fetch(s, row), want, {0, 1e-6});
}

TEST_CASE("argmax and argmin take the first of equals, and the first NaN") {
    const ts::stream s;
    const auto x = ts::upload(
        s,
        std::vector<float>{1, 3, 3, 1, 2, not_a_number, inf, not_a_number, -inf, -inf, -inf, -inf},
        {3, 4});
    ts::buffer<int> index(s, 3);
    ts::argmax(s, index, x);
    check_close(fetch(s, index), {1, 1, 0});
    ts::argmin(s, index, x);
    check_close(fetch(s, index), {0, 1, 0});

    check_refused([&] { ts::argmax(s, index, x, 0); }, {"argmax", "leaves [4]", "[3]"});
    check_refused([&] { ts::argmax(s, index, x, 2); }, {"no axis 2"});
    check_refused([&] { ts::argmax(s, index, ts::slice(x, 1, 0, 0)); }, {"empty"});
    check_close(fetch(s, index), {0, 1, 0});
}
