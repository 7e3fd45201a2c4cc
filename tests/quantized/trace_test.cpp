#include "quantized/weights.hpp"
#include "support/trace.hpp"

#include <tessel/ops/scaled_dense.hpp>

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

TEST_CASE("FP8 and int8 factors that suit the GPU are one call of cuBLASLt", "[.trace]") {
    const ts::stream s;
    const auto check_one_call = [&](auto element, auto y, const auto&... epilogue) {
        const auto x = ts::zeros<decltype(element)>(s, {5, 48});
        const auto w = ts::zeros<decltype(element)>(s, {32, 48});
        const trace seen(s, [&] {
            ts::dense(s, y, ts::scaled(x, 2), ts::scaled(ts::transpose(w), 3), epilogue...);
        });
        CHECK(seen.launches() == 1);
        CHECK(seen.count("library") == 1);
    };
    check_one_call(ts::float8_e4m3{}, ts::zeros<ts::bfloat16>(s, {5, 32}),
                   ts::zeros<ts::bfloat16>(s, {32}), ts::relu{});
    check_one_call(std::int8_t{}, ts::zeros<float>(s, {5, 32}));
}
