// Reductions over broadcast and strided inputs, and over index spaces.

#include "support/operand.hpp"

#include <tessel/ops/reduce.hpp>

namespace {

struct squared_difference {
    TESSEL_HD int operator()(int a, int b) const { return (a - b) * (a - b); }
};

/// A sum whose neutral element is not zero, so that using too many or too few of those shows.
struct sum_less_five {
    TESSEL_HD int operator()(int a, int b) const { return a + b - 5; }
};

/// The element of `x` that broadcasting puts at a row-major position of `shape`.
double repeated_at(const operand<int, 4>& x, const ts::dims<4>& shape, index_t position) {
    index_t own = 0;
    index_t scale = 1;
    for (int axis = 3; axis >= 0; position /= shape[axis--]) {
        own += position % shape[axis] % x.view.extent(axis) * scale;
        scale *= x.view.extent(axis);
    }
    return x.values[own];
}

struct bounds {
    float low, high;
    int count;
};

struct merge_bounds {
    TESSEL_HD bounds operator()(bounds a, bounds b) const {
        return {ts::minimum(a.low, b.low), ts::maximum(a.high, b.high), a.count + b.count};
    }
};

} // namespace

TEST_CASE("reductions read inputs that are broadcast and strided in any way") {
    const ts::stream s;
    dice d(35);
    const index_t lengths[] = {1, 2, 3, 5, 8, 12, 15, 16, 17, 40, 64, 100, 129, 300, 2100, 8200};
    for (int round = 0; round < (on_gpu ? 60 : 400); ++round) {
        ts::dims<4> shape{1, 1, 1, 1};
        for (int tries = 0; tries < 6; ++tries) {
            ts::dims<4> larger = shape;
            larger[static_cast<int>(d.between(0, 3))] =
                lengths[d.between(0, std::ssize(lengths) - 1)];
            if (larger.count() <= (on_gpu ? 20000 : 70000)) shape = larger;
        }
        const auto thinned = [&] {
            ts::dims<4> thin = shape;
            for (index_t& extent : thin.values) extent = d.one_in(4) ? 1 : extent;
            return thin;
        };
        const auto axis = static_cast<int>(d.between(0, 3));
        const operand<int, 4> a(s, d, thinned(), 20.0);
        const operand<int, 4> b(s, d, thinned(), 20.0);
        const auto kept = ts::detail::without_axis(shape, axis);
        const operand<int, 3> along(s, d, kept);
        const operand<int, 3> plain(s, d, kept);
        const operand<int, 0> whole(s, d, {});
        const auto first = ts::broadcast(a.view, shape);
        CAPTURE(round, axis, to_string(shape), to_string(first.strides()),
                to_string(ts::broadcast(b.view, shape).strides()));
        run(s, mode_of(round), [&] {
            ts::transform_reduce_along(s, along.view, axis, 5, sum_less_five{},
                                       squared_difference{}, first, b.view);
            ts::transform_reduce(s, whole.view, 5, sum_less_five{}, squared_difference{}, first,
                                 b.view);
            ts::reduce(s, plain.view, first, 5, sum_less_five{}, axis);
        });

        const index_t step = ts::detail::row_major_strides(shape)[axis];
        std::vector<double> want_along(kept.count(), 5);
        std::vector<double> want_plain(kept.count(), 5);
        double want_whole = 5;
        for (index_t i = 0; i < shape.count(); ++i) {
            const double gap = repeated_at(a, shape, i) - repeated_at(b, shape, i);
            const index_t result = i / (step * shape[axis]) * step + i % step;
            want_along[result] += gap * gap - 5;
            want_plain[result] += repeated_at(a, shape, i) - 5;
            want_whole += gap * gap - 5;
        }
        check_close(along.result(), want_along);
        check_close(plain.result(), want_plain);
        check_close(whole.result(), {want_whole});
    }
}

TEST_CASE("pairwise distances are right for any number of points and coordinates") {
    const ts::stream s;
    dice d(38);
    for (int round = 0; round < (on_gpu ? 4 : 40); ++round) {
        const ts::dims<4> shape{d.between(1, 2), d.between(7, 20),
                                d.between(15, d.one_in(2) ? 40 : 400), d.between(1, 70)};
        CAPTURE(round, to_string(shape));
        const operand<int, 4> a(s, d, {shape[0], shape[1], 1, shape[3]}, 20.0);
        const operand<int, 4> b(s, d, {shape[0], 1, shape[2], shape[3]}, 20.0);
        const operand<int, 3> distances(s, d, {shape[0], shape[1], shape[2]});
        const operand<int, 0> total(s, d, {});
        const auto first = ts::broadcast(a.view, shape);
        ts::transform_reduce_along(s, distances.view, 3, 5, sum_less_five{}, squared_difference{},
                                   first, b.view);
        ts::transform_reduce(s, total.view, 5, sum_less_five{}, squared_difference{}, first,
                             b.view);

        std::vector<double> want(shape.count() / shape[3], 5);
        double want_total = 5;
        for (index_t i = 0; i < shape.count(); ++i) {
            const double gap = repeated_at(a, shape, i) - repeated_at(b, shape, i);
            want[i / shape[3]] += gap * gap - 5;
            want_total += gap * gap - 5;
        }
        check_close(distances.result(), want);
        check_close(total.result(), {want_total});
    }
}

TEST_CASE("pairwise distances and the sum of an interior copy no input") {
    const ts::stream s;
    const auto a = ts::zeros<int>(s, {100, 1, 16});
    auto b = ts::zeros<int>(s, {200, 16});
    ts::fill(s, b, 3);
    ts::tensor<int, 2> distances(s, {100, 200});
    ts::tensor<int, 0> total(s, {});
    {
        const memory_cap cap(s, 0);
        ts::transform_reduce_along(s, distances, 2, 5, sum_less_five{}, squared_difference{},
                                   ts::broadcast(a, {100, 200, 16}), b);
    }
    check_close(fetch(s, distances), std::vector<double>(20000, 5 + 16 * 4));

    const auto grid = ts::zeros<int>(s, {1000, 1000});
    const ts::memory_pool<> pool(s);
    pool.reset_peak();
    const std::size_t before = pool.statistics().used;
    ts::reduce(s, total, ts::slice(ts::slice(grid, 0, 1, 999), 1, 1, 999), 5, sum_less_five{});
    CHECK(pool.statistics().peak - before < 40000);
    CHECK(ts::item(s, total) == 5 - 5 * 998 * 998);
}

TEST_CASE("a norm over a view with gaps is rescaled when its squares overflow") {
    const ts::stream s;
    dice d(36);
    std::vector<double> values = d.uniform(3 * 70 * 90, 1, 2);
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    for (double& value : values) value *= 0x1p100;
    for (int round = 0; round < 4; ++round) {
        const operand<float, 3> x(s, d, {3, 70, 90}, values);
        const operand<float, 0> norm(s, d, {});
        ts::norm(s, norm.view, x.view);
        check_close(norm.result(), {std::sqrt(squares) * 0x1p100}, {0, 1e-6});
    }
}

TEST_CASE("transform_reduce_over calls its functor once for each position") {
    const ts::stream s;
    dice d(37);
    const ts::dims<3> shapes[] = {{3, 5, 7}, {1, 9000, 3}, {2, 3, 4500}, {40, 30, 20}, {4, 0, 3}};
    int round = 0;
    for (const ts::dims<3>& shape : shapes) {
        for (const index_t cost : {1, 700}) {
            CAPTURE(to_string(shape), cost);
            const operand<float, 3> x(s, d, shape, 100.0);
            const operand<int, 3> calls(s, d, shape, std::vector<double>(shape.count(), 0));
            ts::tensor<bounds, 0> out(s, {});
            const auto in = x.view;
            const auto counts = calls.view;
            const auto term = [=] TESSEL_HD(index_t i, index_t j, index_t k) {
                counts(i + 2, j, k - 5) += 1;
                return bounds{in(i + 2, j, k - 5), in(i + 2, j, k - 5), 1};
            };
            const ts::index_range range({-2, 0, 5}, {shape[0] - 2, shape[1], shape[2] + 5});
            run(s, mode_of(++round), [&] {
                ts::transform_reduce_over(s, out, range, {inf, -inf, 0}, merge_bounds{}, term,
                                          {.cost = cost});
            });
            double low = inf, high = -inf;
            for (const double value : x.values) {
                low = std::min(low, value);
                high = std::max(high, value);
            }
            const bounds got = ts::item(s, out);
            check_close({got.low, got.high}, {low, high});
            CHECK(got.count == shape.count());
            check_close(calls.result(), std::vector<double>(shape.count(), 1));
        }
    }
}

TEST_CASE("transform_reduce_over adds accurately, and refuses bad arguments") {
    const ts::stream s;
    ts::tensor<float, 0> total(s, {});
    const auto tenth = [] TESSEL_HD(index_t) { return 0.1F; };
    const auto sum_over = [&](auto&& out, index_t count, index_t cost) {
        ts::transform_reduce_over(s, out, count, 0, ts::plus{}, tenth, {.cost = cost});
    };
    const index_t count = on_gpu ? 50'001 : 3'000'001;
    sum_over(total, count, 1);
    check_close(fetch(s, total), {static_cast<double>(count) * 0.1F}, {0, 1e-6});
    check_refused([&] { sum_over(total, -1, 1); }, {"transform_reduce_over", "negative"});
    check_refused([&] { sum_over(total, 1, 0); }, {"cost", "positive"});
    check_refused([&] { sum_over(ts::tensor<float, 0>(), 1, 1); }, {"no memory"});
}
