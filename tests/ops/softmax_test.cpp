#include "support/operand.hpp"
#include "support/reference.hpp"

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

TEST_CASE("softmax and argmax match double loops along any axis of any layout") {
    const ts::stream s;
    dice d(21);
    for (int round = 0; round < 24; ++round) {
        const int axis = static_cast<int>(d.between(0, 2));
        ts::dims shape{d.between(1, 4), d.between(1, 4), d.between(1, 4)};
        const index_t length = shape[axis] = d.between(1, d.one_in(4) ? 1200 : 40);
        const index_t step = ts::detail::row_major_strides(shape)[axis];
        const operand<ts::bfloat16, 3> x(s, d, shape, 8.0); // coarse enough to have ties
        const operand<float, 3> y(s, d, shape);
        const operand<int, 2> best(s, d, ts::detail::without_axis(shape, axis));
        CAPTURE(round, axis, to_string(shape));
        run(s, mode_of(round), [&] {
            ts::softmax(s, y.view, x.view, axis);
            ts::argmax(s, best.view, x.view, axis);
        });

        std::vector<double> want(x.values.size());
        std::vector<double> want_best;
        for (index_t first = 0; first < shape.count(); ++first) {
            if (first / step % length != 0) continue;
            const auto at = [&](index_t j) { return x.values[first + j * step]; };
            double total = 0;
            index_t top = 0;
            for (index_t j = 0; j < length; ++j) {
                total += std::exp(at(j));
                if (at(j) > at(top)) top = j;
            }
            for (index_t j = 0; j < length; ++j) want[first + j * step] = std::exp(at(j)) / total;
            want_best.push_back(static_cast<double>(top));
        }
        check_close(y.result(), want, {0, 2e-6});
        check_close(best.result(), want_best);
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
