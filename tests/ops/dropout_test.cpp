#include "support/operand.hpp"

#include <tessel/ops/dropout.hpp>

TEST_CASE("dropout's mask is the key's, from the host or the device") {
    const ts::stream s;
    dice d(141);
    const auto key = ts::upload(s, std::vector<ts::random_key>{{9, 7}}, ts::dims<0>{});
    int round = 0;
    for (const double probability : {0.0, 0.25, 0.5, 0.75, 1.0}) {
        const ts::dims shape{d.between(1, 9), d.between(1, 99)};
        const operand<float, 2> x(s, d, shape, 1.0);
        const operand<float, 2> y(s, d, shape);
        run(s, mode_of(++round), [&] {
            if (round % 3 == 0) return ts::dropout(s, y.view, x.view, probability, {9, 7});
            ts::dropout(s, y.view, x.view, probability, key);
        });
        std::vector<double> want = x.values;
        for (index_t i = 0; i < shape.count(); ++i) {
            want[i] =
                ts::random_key{9, 7}.uniform(i) < probability ? 0 : want[i] / (1 - probability);
        }
        check_close(y.result(), want, {0, 2 * rounding<float>});
        check_refused([&] { ts::dropout(s, y.view, x.view, 1.5, {}); }, {"1.5"});
    }
}
