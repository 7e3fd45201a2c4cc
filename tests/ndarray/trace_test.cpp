#include "ndarray/arrays.hpp"
#include "support/trace.hpp"

TEST_CASE("array functions and their gradients never wait for the GPU", "[.trace]") {
    const ts::stream s;
    const ndarray x = ts::normal(s, {8, 8}, {1});
    const auto loss = [](const ndarray& t) {
        ndarray y = ts::pad(ts::matmul(t, t), {{1, 1}}, {ts::pad_mode::edge});
        y = ts::segment_mean(y, ts::argmax(y, 1), 10)[ts::argsort(y[0])];
        y.assign({ts::isnan(y)}, 0);
        return ts::variance(ts::cumulative_prod(ts::topk(y, 2).values, 0));
    };
    CHECK(trace(s, [&] { ts::grad(loss)(x); }).waits() == 0);
    const int for_one_value = trace(s, [&] { x[{0, 0}].item<double>(); }).waits();
    CHECK(for_one_value > 0);
    CHECK(trace(s, [&] { ts::nonzero(x); }).waits() == for_one_value);
    CHECK(trace(s, [&] {
              ts::flip(ts::reshape(x, {4, -1}))[{range(1, {}), ts::newaxis}];
          }).launches() == 0);
}
