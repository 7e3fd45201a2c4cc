#include "support/trace.hpp"

namespace {

template <class T, class Bias, class Activation>
void check_warm_dense(Activation activation, int launches) {
    const ts::stream s;
    const auto x = ts::zeros<T>(s, {64, 96});
    const auto w = ts::zeros<T>(s, {96, 48});
    const auto b = ts::zeros<Bias>(s, {48});
    ts::tensor<T, 2> y(s, {64, 48});
    const trace seen(s, [&] { ts::dense(s, y, x, w, b, activation); });
    INFO(seen.text());
    CHECK(seen.waits() == 0);
    CHECK(seen.count("alloc") + seen.count("free") == 0);
    CHECK(seen.launches() == launches);
}

void check_moves_each_byte_once(const trace& seen, double bytes) {
    INFO(seen.text());
    CHECK(seen.launches() == 1);
    CHECK(seen.counter("global_load_bytes") == bytes);
    CHECK(seen.counter("global_store_bytes") == bytes);
    CHECK(seen.counter("coalescing") >= 0.95);
    CHECK(seen.counter("shared_conflicts") == 0);
    CHECK(seen.counter("local_bytes") == 0);
}

template <class T>
void check_streaming() {
    const ts::stream s;
    const auto x = ts::zeros<T>(s, {160, 224});
    ts::tensor<T, 2> y(s, {160, 224});
    const double bytes = 160 * 224 * sizeof(T);
    const trace mapped(s, [&] { ts::map(s, y, ts::relu{}, x); });
    check_moves_each_byte_once(mapped, bytes);
    CHECK(mapped.counter("global_requests") == 2 * bytes / 16 / 32); // 16 bytes for each thread
    check_moves_each_byte_once(
        trace(s, [&] { ts::copy(s, ts::reshape(y, {224, 160}), ts::transpose(x)); }), bytes);
}

} // namespace

TEST_CASE("a warmed-up dense neither waits nor allocates, and launches once or twice", "[.trace]") {
    check_warm_dense<float, float>(ts::relu{}, 1);
    check_warm_dense<float, float>(ts::gelu{}, 2);
    check_warm_dense<ts::half, ts::half>(ts::relu{}, 1);
    check_warm_dense<ts::half, float>(ts::relu{}, 2);
}

TEST_CASE("map and transpose move each byte once, coalesced and without conflicts", "[.trace]") {
    check_streaming<float>();
    check_streaming<double>();
    check_streaming<ts::half>();
}
