#include "support/operand.hpp"

#include <tessel/ops/scan.hpp>

namespace {

/// Associative but not commutative: carries the latest multiple of 1,000 forward.
struct latest_mark {
    TESSEL_HD int operator()(int a, int b) const { return b % 1000 == 0 ? b : a; }
};

} // namespace

TEST_CASE("scans match plain loops in any layout") {
    const ts::stream s;
    dice d(41);
    int round = 0;
    for (const index_t columns : {0, 1, 341, 342, 1024, 30011}) {
        const ts::dims shape{3, columns};
        const operand<int, 2> x(s, d, shape, 20000.0);
        const operand<int, 2> totals(s, d, shape);
        CAPTURE(columns);
        run(s, mode_of(++round), [&] {
            ts::inclusive_scan(s, totals.view, x.view);
            ts::exclusive_scan(s, x.view, x.view, 7, latest_mark{});
        });
        std::vector<double> want_totals;
        std::vector<double> want_marks;
        double total = 0;
        int mark = 7;
        for (const double value : x.values) {
            want_totals.push_back(total += value);
            want_marks.push_back(std::exchange(mark, latest_mark{}(mark, static_cast<int>(value))));
        }
        check_close(totals.result(), want_totals);
        check_close(x.result(), want_marks);
    }
}

TEST_CASE("a long scan of 16-bit floats runs in float") {
    const ts::stream s;
    const index_t length = 1'100'000; // enough for three levels of blocks on the CPU
    auto x = ts::upload(s, std::vector<ts::bfloat16>(length, 1.0F));
    ts::inclusive_scan(s, x, x);
    std::vector<double> want(length);
    for (index_t i = 0; i < length; ++i) want[i] = ts::bfloat16(i + 1);
    check_close(fetch(s, x), want);
}

TEST_CASE("scans refuse bad arguments") {
    const ts::stream s;
    auto x = ts::upload(s, std::vector<int>{1, 2, 3});
    const auto front = ts::slice(x, 0, 0, 2);
    check_refused([&] { ts::inclusive_scan(s, front, x); }, {"inclusive_scan", "[2]", "[3]"});
    check_refused([&] { ts::inclusive_scan(s, front, ts::slice(x, 0, 1, 3)); }, {"overlaps"});
    check_close(fetch(s, x), {1, 2, 3});
}
