// A case for each parallel algorithm. tests/algorithms has their other types, sizes and refusals.

#include "ops/host_math.hpp"

#include <tessel/ops/algorithms.hpp>

namespace {

/// `op(s, out, x, axis...)` is called for each axis, and with none for the whole tensor.
template <class Op>
void check_reduction_cases(const char* name, const Op& op, double (*formula)(const doubles&)) {
    INFO(name);
    const extents shape{5, 67};
    // Mostly positive, so that a lone sum does not cancel to almost nothing.
    const tensor_spec input = tensor_of(shape).within(-1, 3);
    for (const int axis : {0, 1}) {
        check_op({
            .inputs = {input},
            .output = tensor_of({shape[1 - axis]}),
            .forward = [&](op_call& c) { op(c.s, c.y<1>(), c.x<2>(0), axis); },
            .reference =
                [&](const host_inputs& x) {
                    return map_lines(x[0], shape, axis,
                                     [&](const doubles& line) { return doubles{formula(line)}; });
                },
        });
    }
    check_op({
        .inputs = {input},
        .output = tensor_of({}),
        .forward = [&](op_call& c) { op(c.s, c.y<0>(), c.x<2>(0)); },
        .reference = [&](const host_inputs& x) { return doubles{formula(x[0])}; },
    });
}

} // namespace

TEST_CASE("reductions", "[op]") {
    check_reduction_cases("sum", [](const auto&... all) { ts::sum(all...); }, host_math::sum);
    check_reduction_cases("mean", [](const auto&... all) { ts::mean(all...); }, host_math::mean);
    check_reduction_cases(
        "norm", [](const auto&... all) { ts::norm(all...); },
        [](const doubles& x) { return std::sqrt(host_math::sum_of_squares(x)); });
    check_reduction_cases(
        "min", [](const auto&... all) { ts::min(all...); },
        [](const doubles& x) { return *std::min_element(x.begin(), x.end()); });
    check_reduction_cases(
        "max", [](const auto&... all) { ts::max(all...); },
        [](const doubles& x) { return *std::max_element(x.begin(), x.end()); });
}

TEST_CASE("inclusive_scan", "[op]") {
    check_op({
        .inputs = {tensor_of({5, 67})},
        .output = tensor_of({5, 67}),
        .forward = [](op_call& c) { ts::inclusive_scan(c.s, c.y<2>(), c.x<2>(0)); },
        .reference =
            [](const host_inputs& x) {
                doubles y = x[0];
                std::inclusive_scan(y.begin(), y.end(), y.begin());
                return y;
            },
        .in_place = true,
    });
}

TEST_CASE("exclusive_scan", "[op]") {
    check_op({
        .inputs = {tensor_of({5, 67})},
        .output = tensor_of({5, 67}),
        .forward = [](op_call& c) { ts::exclusive_scan(c.s, c.y<2>(), c.x<2>(0), 3.0F); },
        .reference =
            [](const host_inputs& x) {
                doubles y(x[0].size());
                std::exclusive_scan(x[0].begin(), x[0].end(), y.begin(), 3.0);
                return y;
            },
        .in_place = true,
    });
}

TEST_CASE("gather, with scatter_add as its gradient", "[op]") {
    check_op({
        .inputs = {parameter({7, 9}), indices_below(7, {12})},
        .output = tensor_of({12, 9}),
        .forward = [](op_call& c) { ts::gather(c.s, c.y<2>(), c.x<2>(0), c.x<1, index_t>(1)); },
        .reference = [](const host_inputs& x) { return host_math::rows_at(x[0], 9, x[1]); },
        .backward =
            [](op_call& c) {
                if (c.mode == ts::gradient::overwrite) ts::zero(c.s, c.dx<2>(0));
                ts::scatter_add(c.s, c.dx<2>(0), c.x<1, index_t>(1), c.dy<2>());
            },
        .allowed = exactly,
    });
}

TEST_CASE("sort", "[op]") {
    check_op({
        .inputs = {tensor_of({300})},
        .output = tensor_of({300}),
        .forward = [](op_call& c) { ts::sort(c.s, c.y<1>(), c.x<1>(0)); },
        .reference =
            [](const host_inputs& x) {
                doubles y = x[0];
                std::sort(y.begin(), y.end());
                return y;
            },
        .in_place = true,
        .allowed = exactly,
    });
}

TEST_CASE("histogram", "[op]") {
    check_op({
        .inputs = {tensor_of({5, 67}).within(-1, 9)},
        .output = tensor_of<int>({8}),
        .forward = [](op_call& c) { ts::histogram(c.s, c.y<1, int>(), c.x<2>(0), 0, 8); },
        .reference =
            [](const host_inputs& x) {
                doubles counts(8);
                for (const double value : x[0]) {
                    if (value >= 0 && value <= 8) ++counts[std::min(static_cast<int>(value), 7)];
                }
                return counts;
            },
        .allowed = exactly,
    });
}
