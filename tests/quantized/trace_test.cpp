#include "quantized/weights.hpp"
#include "support/trace.hpp"

TEST_CASE("one row is one launch, which reads under 1.1 times the packed bytes", "[.trace]") {
    const ts::stream s;
    for (const int bits : {4, 8}) {
        const auto w = ts::quantize(s, ts::zeros<float>(s, {512, 1024}), {.bits = bits});
        const auto x = ts::zeros<float>(s, {1, 512});
        ts::tensor<float, 2> y(s, {1, 1024});
        const trace seen(s, [&] { ts::dense(s, y, x, w); });
        INFO(seen.text());
        CHECK(seen.launches() == 1);
        CHECK(seen.waits() + seen.count("alloc") == 0);
        CHECK(seen.counter("global_load_bytes") >= static_cast<double>(w.bytes()));
        CHECK(seen.counter("global_load_bytes") < 1.1 * static_cast<double>(w.bytes()));
        CHECK(seen.counter("coalescing") >= 0.95);
        CHECK(seen.counter("local_bytes") == 0);
    }
}
