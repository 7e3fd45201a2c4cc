#include "support/operand.hpp"

#include <tessel/runtime/pipeline.hpp>

namespace {

struct doubled {
    TESSEL_HD float operator()(float v) const { return 2 * v; }
};

} // namespace

TEST_CASE("a pipeline handles four times the memory that it may use") {
    const ts::stream s;
    constexpr index_t rows = 1001;
    constexpr index_t columns = 1100;
    std::vector<float> in(rows * columns);
    std::iota(in.begin(), in.end(), 0.0F);
    std::vector<float> out(in.size(), not_a_number);
    std::vector<index_t> reported;
    const auto progress = [&](index_t done, index_t total) {
        CHECK(total == rows);
        CHECK(out[done * columns - 1] == 2 * in[done * columns - 1]);
        reported.push_back(done);
    };
    const memory_cap cap(s, in.size() * sizeof(float) / 4);
    ts::pipeline(s, ts::host_view(out, {rows, columns}), ts::host_view(in, {rows, columns}),
                 [&](auto to, auto from, index_t) { ts::map(s, to, doubled{}, from); },
                 {.progress = progress});
    for (float& value : in) value *= 2;
    check_close(as_doubles(out), as_doubles(in));
    CHECK(reported.size() > 8);
    CHECK(std::is_sorted(reported.begin(), reported.end()));
    CHECK(reported.back() == rows);
}

TEST_CASE("a pipeline works in place, on strided ends, and with no output") {
    const ts::stream s;
    std::vector<float> data(14);
    std::iota(data.begin(), data.end(), 0.0F);
    const auto evens = ts::slice(ts::host_view(data), 0, 0, 14, 2);
    ts::pipeline(s, evens, evens,
                 [&](auto to, auto from, index_t) { ts::map(s, to, doubled{}, from); },
                 {.chunk_rows = 2});
    const std::vector<double> want{0, 1, 4, 3, 8, 5, 12, 7, 16, 9, 20, 11, 24, 13};
    check_close(as_doubles(data), want);

    ts::buffer<float> gathered(s, 14);
    const auto collect = [&](auto from, index_t first) {
        ts::copy(s, ts::slice(gathered, 0, first, first + from.size()), from);
    };
    ts::pipeline(s, ts::host_view(data), collect, {.chunk_rows = 3});
    check_close(fetch(s, gathered), want);
}

TEST_CASE("a pipeline in place reports each chunk, and no more rows than the last one has") {
    const ts::stream s;
    std::vector<float> data(7, 1);
    const auto all = ts::host_view(data);
    std::vector<index_t> reported;
    ts::pipeline(
        s, all, all, [&](auto to, auto from, index_t) { ts::map(s, to, doubled{}, from); },
        {.chunk_rows = 3, .progress = [&](index_t done, index_t) { reported.push_back(done); }});
    CHECK(reported == std::vector<index_t>{3, 6, 7});
}

TEST_CASE("a failure in a pipeline reaches the caller, and frees its buffers") {
    const ts::stream s;
    const std::size_t before = ts::memory_pool(s).statistics().used;
    std::vector<float> data(100, 1);
    const auto all = ts::host_view(data);
    const auto work = [&](auto to, auto from, index_t first) {
        if (first == 50) throw std::range_error("from the work");
        ts::map(s, to, doubled{}, from);
    };
    CHECK_THROWS_AS(ts::pipeline(s, all, all, work, {.chunk_rows = 10}), std::range_error);
    CHECK(data[0] == 2);
    CHECK(data[50] == 1);
    CHECK(ts::memory_pool(s).statistics().used == before);
    check_refused([&] { ts::pipeline(s, all, ts::slice(all, 0, 0, 9), work); }, {"[100]", "[9]"});
}

TEST_CASE("a pipeline handles four times the device's memory", "[.small-device]") {
    const ts::stream s;
    std::vector<float> data(ts::devices()[0].memory_bytes, 3);
    const auto all = ts::host_view(data);
    ts::pipeline(s, all, all,
                 [&](auto to, auto from, index_t) { ts::map(s, to, doubled{}, from); });
    CHECK(std::count(data.begin(), data.end(), 6.0F) == std::ssize(data));
}
