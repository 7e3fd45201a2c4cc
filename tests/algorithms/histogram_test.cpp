#include "support/operand.hpp"

#include <tessel/ops/histogram.hpp>

TEST_CASE("histogram matches a search of the edges, also on and beside them") {
    const ts::stream s;
    dice d(71);
    const double low = -0.7;
    const double high = 2.3;
    int round = 0;
    for (const index_t bins : {1, 10, 257, 9000}) {
        std::vector<float> edges(bins + 1, static_cast<float>(high));
        const double width = (high - low) / static_cast<double>(bins);
        for (index_t i = 0; i < bins; ++i) {
            const volatile double offset = static_cast<double>(i) * width; // not fused
            edges[i] = static_cast<float>(low + offset);
        }
        std::vector<double> values = d.uniform(20000, -1, 3);
        values.insert(values.end(), {not_a_number, inf, -inf});
        for (const float edge : edges) {
            values.insert(values.end(),
                          {std::nextafter(edge, -inf), edge, std::nextafter(edge, inf)});
        }
        const operand<float, 1> x(s, d, {values.size()}, values);
        const operand<index_t, 1> counts(s, d, {bins});
        CAPTURE(bins);
        run(s, mode_of(++round), [&] { ts::histogram(s, counts.view, x.view, low, high); });

        std::vector<double> want(bins);
        for (const double value : x.values) {
            if (!(value >= edges.front() && value <= edges.back())) continue;
            ++want[std::upper_bound(edges.begin(), edges.end() - 1, value) - edges.begin() - 1];
        }
        check_close(counts.result(), want);
    }
}

TEST_CASE("histogram counts integers and nothing, and refuses bad arguments") {
    const ts::stream s;
    const auto x = ts::upload(s, std::vector<int>{0, 1, 2, 3, 4, 5, 6, 7}, {2, 4});
    ts::buffer<int> counts(s, 3);
    ts::histogram(s, counts, x, 0, 6);
    check_refused([&] { ts::histogram(s, counts, x, 1, 1); }, {"histogram", "[1, 1]"});
    check_refused([&] { ts::histogram(s, counts, x, 0, inf); }, {"finite"});
    check_refused([&] { ts::histogram(s, ts::slice(counts, 0, 0, 0), x, 0, 1); }, {"a bin"});
    check_close(fetch(s, counts), {2, 2, 3});
    ts::histogram(s, counts, ts::slice(x, 0, 0, 0), 0, 6);
    check_close(fetch(s, counts), {0, 0, 0});
}

TEST_CASE("histogram tells apart integers that are too large for a float") {
    const ts::stream s;
    dice d(72);
    constexpr int low = 1 << 30;
    std::vector<int> values(40);
    std::vector<double> want(5);
    for (int& value : values) {
        value = low + static_cast<int>(d.between(0, 9));
        ++want[(value - low) / 2];
    }
    ts::buffer<int> counts(s, 5);
    ts::histogram(s, counts, ts::upload(s, values, {4, 10}), low, low + 10);
    check_close(fetch(s, counts), want);
}
