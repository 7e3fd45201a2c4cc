#include "support/checks.hpp"

namespace {

struct outlives_main {
    ts::buffer<float> values;

    ~outlives_main() {
        if (!on_gpu && !values.empty()) ts::fill(ts::stream(), values, 1);
    }
} survivor;

} // namespace

TEST_CASE("the pool counts its memory and reuses it") {
    const ts::stream s;
    const ts::memory_pool pool(s);
    pool.trim();
    pool.reset_peak();
    const ts::memory_statistics before = pool.statistics();
    for (int round = 0; round < 3; ++round) {
        const ts::buffer<float> a(s, 1000);
        const ts::tensor<double, 2> b(s, {32, 32});
        CHECK(pool.statistics().used == before.used + 4096 + 8192);
    }
    const ts::memory_statistics after = pool.statistics();
    CHECK(after.used == before.used);
    CHECK(after.peak == before.used + 4096 + 8192);
    CHECK(after.system_allocations == before.system_allocations + 2);
    pool.trim();
    CHECK(pool.statistics().reserved == before.reserved);
}

TEST_CASE("a capped pool throws, makes room from its cache, and recovers") {
    const ts::stream s;
    const memory_cap cap(s, 1 << 20);
    auto held = ts::zeros<char>(s, {600'000});
    check_refused<ts::out_of_memory>([&] { ts::buffer<char>(s, 500'000); },
                                     {"500224 bytes", "limit"});
    held = {};
    const auto larger = ts::zeros<char>(s, {1'000'000});
    CHECK(ts::item(s, ts::at(larger, 0, 999'999)) == 0);
}

TEST_CASE("the peak restarts from what is in use, and a lower limit frees the pool's cache") {
    const ts::stream s;
    const ts::memory_pool pool(s);
    const memory_cap cap(s, 1 << 20);
    const ts::buffer<float> held(s, 1000);
    const ts::memory_statistics before = pool.statistics();
    ts::zeros<float>(s, {5000}); // dropped at once, so its memory is cached
    REQUIRE(pool.statistics().reserved > before.reserved);
    pool.reset_peak();
    CHECK(pool.statistics().peak == before.used);
    pool.set_limit(before.reserved);
    CHECK(pool.statistics().reserved == before.reserved);
}

TEST_CASE("a moved tensor keeps its elements, and leaves an empty one") {
    const ts::stream s;
    auto from = ts::upload(s, std::vector<float>{1, 2});
    const auto to = std::move(from);
    check_close(fetch(s, to), {1, 2});
    CHECK(from.empty()); // NOLINT(bugprone-use-after-move)
}

TEST_CASE("a tensor may outlive its stream, and main") {
    survivor.values = ts::zeros<float>(ts::stream(), {100'000});
    CHECK(ts::download(ts::stream(), survivor.values).back() == 0);
}
