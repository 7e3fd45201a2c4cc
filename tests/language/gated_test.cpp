#include "support/operand.hpp"

#include <tessel/ops/gated.hpp>

TEST_CASE("SwiGLU matches its formula on the halves of one projection") {
    const ts::stream s;
    dice d(4);
    for (int round = 0; round < 6; ++round) {
        const index_t rows = d.between(1, 5);
        const index_t width = d.between(1, 70);
        const operand<float, 2> both(s, d, {rows, 2 * width}, 8.0);
        const operand<float, 2> y(s, d, {rows, width});
        const auto gate = ts::slice(both.view, 1, 0, width);
        const auto x = ts::slice(both.view, 1, width, 2 * width);
        run(s, mode_of(round), [&] { ts::gated(s, y.view, gate, x); });

        std::vector<double> want(rows * width);
        for (index_t i = 0; i < rows * width; ++i) {
            const double* const pair = &both.values[i + i / width * width];
            want[i] = pair[0] / (1 + std::exp(-pair[0])) * pair[width];
        }
        check_close(y.result(), want, {1e-6, 1e-5});
        check_refused([&] { ts::gated(s, y.view, both.view, x); }, {"gated", "differ in shape"});
    }
}
