#include "support/operand.hpp"
#include "support/reference.hpp"

#include <tessel/ops/language.hpp>

namespace {

ts::tensor<float, 2> table_for(const ts::stream& s, const std::vector<int>& positions, index_t size,
                               double theta) {
    ts::tensor<float, 2> table(s, {std::ssize(positions), size});
    ts::rope_table(s, table, ts::upload(s, positions),
                   ts::upload(s, ts::rope_frequencies(size, theta)));
    return table;
}

} // namespace

TEST_CASE("RoPE and its gradient match the reference cases") {
    const ts::stream s;
    for (const char* name : {"rope", "rope_offset"}) {
        const reference_case c(s, name);
        const auto x = c.input<float, 4>("x");
        auto positions = c.read("positions").values<int>();
        auto y = c.poisoned<float>(x.shape());
        ts::rope(s, y, x, table_for(s, positions, x.extent(3), c.parameter("theta")));
        c.check("y", y);

        for (int& position : positions) position = -position;
        auto dx = c.input<float, 4>("dy");
        ts::rope(s, dx, dx, table_for(s, positions, x.extent(3), c.parameter("theta")));
        c.check("dx", dx);
    }
}

TEST_CASE("RoPE matches plain loops in any layout, at far positions too") {
    const ts::stream s;
    dice d(3);
    for (int round = 0; round < 10; ++round) {
        const index_t tokens = d.between(1, 5);
        const index_t pairs = d.between(1, 40);
        const ts::dims<4> shape{d.between(1, 2), d.between(1, 3), tokens, 2 * pairs};
        std::vector<int> positions(tokens);
        for (int& position : positions) position = static_cast<int>(d.between(0, 1'000'000));
        const auto table = table_for(s, positions, 2 * pairs, 1e4);
        const operand<float, 4> x(s, d, shape, 1.0);
        const operand<float, 4> y(s, d, shape);
        run(s, mode_of(round), [&] { ts::rope(s, y.view, x.view, table); });

        const auto frequencies = ts::rope_frequencies(2 * pairs);
        std::vector<double> want(shape.count());
        for (index_t row = 0; row < shape.count() / (2 * pairs); ++row) {
            for (index_t i = 0, a = row * 2 * pairs; i < pairs; ++i, ++a) {
                const double angle = static_cast<float>(positions[row % tokens]) * frequencies[i];
                want[a] = x.values[a] * std::cos(angle) - x.values[a + pairs] * std::sin(angle);
                want[a + pairs] =
                    x.values[a + pairs] * std::cos(angle) + x.values[a] * std::sin(angle);
            }
        }
        check_close(y.result(), want, {1e-6});
    }
}

// A GPU rotates eight of these pairs at a time, and the last few of 20 one by one.
TEST_CASE("RoPE in bfloat16, in place, matches RoPE in float") {
    const ts::stream s;
    dice d(4);
    for (const index_t size : {64, 40}) {
        const auto values = d.uniform(size * 6, -1, 1);
        auto x =
            ts::upload(s, std::vector<ts::bfloat16>(values.begin(), values.end()), {1, 2, 3, size});
        const operand<float, 4> wide(s, d, x.shape(), fetch(s, x));
        const auto table = table_for(s, {5, 70, 900}, size, 1e4);
        ts::rope(s, x, x, table);
        ts::rope(s, wide.view, wide.view, table);
        check_close(fetch(s, x), wide.result(), {1e-6, rounding<ts::bfloat16>});
    }
}

TEST_CASE("RoPE refuses odd heads and a table of another shape") {
    const ts::stream s;
    auto x = ts::zeros<float>(s, {1, 1, 2, 4});
    check_refused([] { ts::rope_frequencies(5); }, {"even", "5"});
    check_refused([&] { ts::rope(s, x, x, table_for(s, {0}, 4, 1e4)); }, {"[2, 4]", "[1, 4]"});
}
