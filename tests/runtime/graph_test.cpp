#include "support/checks.hpp"

#include <stdexcept>

namespace {

struct add_one {
    TESSEL_HD float operator()(float v) const { return v + 1; }
};

} // namespace

TEST_CASE("a graph runs only when replayed, on its tensors' present contents") {
    const ts::stream s;
    auto x = ts::zeros<float>(s, {3});
    const ts::graph step = ts::capture(s, [&] { ts::map(s, x, add_one{}, x); });
    check_close(fetch(s, x), {0, 0, 0});
    step.replay();
    step.replay();
    check_close(fetch(s, x), {2, 2, 2});
    ts::fill(s, x, 10);
    step.replay();
    check_close(fetch(s, x), {11, 11, 11});
}

TEST_CASE("a graph keeps the tensors that it uses, and gives them back") {
    const ts::stream s;
    const ts::stream other;
    const ts::memory_pool pool(s);
    ts::buffer<float> y(s, 64);
    const std::size_t before = pool.statistics().used;
    {
        ts::buffer<float> source(other, 64);
        ts::fill(other, source, 5);
        const ts::graph step =
            ts::capture(s, [&] { ts::map(s, y, add_one{}, ts::clone(s, source)); });
        source = {};
        const auto bystanders = std::pair(ts::zeros<float>(s, {64}), ts::zeros<float>(other, {64}));
        step.replay();
        check_close(fetch(s, y), std::vector<double>(64, 6));
        check_close(fetch(s, bystanders.first), std::vector<double>(64, 0));
    }
    CHECK(pool.statistics().used == before);
}

TEST_CASE("what cannot be replayed is refused, and the stream is usable afterwards") {
    const ts::stream s;
    auto x = ts::zeros<float>(s, {3});
    const auto check_in_capture = [&](const char* word, const auto& call) {
        const auto calls = [&] {
            ts::map(s, x, add_one{}, x);
            call();
        };
        check_refused<ts::capture_error>([&] { static_cast<void>(ts::capture(s, calls)); }, {word});
    };
    check_in_capture("synchronize", [&] { s.synchronize(); });
    check_in_capture("download", [&] { ts::download(s, x); });
    check_in_capture("upload", [&] { ts::upload(s, std::vector<float>(3)); });
    check_in_capture("record", [&] { s.record(); });
    check_in_capture("timer", [&] { const ts::timer clock(s); });
    check_in_capture("nested", [&] { static_cast<void>(ts::capture(s, [] {})); });
    CHECK_THROWS_AS(ts::capture(s, [] { throw std::logic_error("the user's"); }), std::logic_error);

    ts::map(s, x, add_one{}, x);
    check_close(fetch(s, x), {1, 1, 1});
}

TEST_CASE("a graph's temporaries share their memory") {
    const ts::stream s;
    auto x = ts::zeros<float>(s, {64});
    const std::size_t before = ts::memory_pool(s).statistics().used;
    const ts::graph steps = ts::capture(s, [&] {
        for (int i = 0; i < 5; ++i) ts::map(s, x, add_one{}, ts::clone(s, x));
    });
    CHECK(ts::memory_pool(s).statistics().used == before + 256);
    steps.replay();
    check_close(fetch(s, x), std::vector<double>(64, 5));
}
