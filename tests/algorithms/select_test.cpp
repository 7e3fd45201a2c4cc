#include "support/operand.hpp"

#include <tessel/ops/select.hpp>

namespace {

struct is_above {
    int bound;

    TESSEL_HD bool operator()(int x) const { return x > bound; }
};

} // namespace

TEST_CASE("select_if keeps the order, and leaves the rest of the output alone") {
    const ts::stream s;
    dice d(61);
    int round = 0;
    for (const index_t columns : {0, 1, 50, 9001}) {
        for (const int bound : {-1000, 0, 1000}) {
            const operand<int, 2> x(s, d, {3, columns}, 100.0);
            const operand<int, 1> out(s, d, {3 * columns + 2});
            const operand<index_t, 0> count(s, d, {});
            CAPTURE(columns, bound);
            run(s, mode_of(++round),
                [&] { ts::select_if(s, out.view, count.view, x.view, is_above{bound}); });
            std::vector<double> want = x.values;
            std::erase_if(want, [&](double value) { return value <= bound; });
            check_close(count.result(), {static_cast<double>(want.size())});
            want.resize(out.view.size(), -1); // the poison
            check_close(out.result(), want);
        }
    }
}

TEST_CASE("select_if refuses bad arguments") {
    const ts::stream s;
    auto x = ts::zeros<int>(s, {3});
    ts::buffer<int> out(s, 2);
    ts::tensor<index_t, 0> count(s, {});
    check_refused([&] { ts::select_if(s, out, count, x, is_above{0}); },
                  {"select_if", "[2]", "[3]"});
    check_refused([&] { ts::select_if(s, x, count, x, is_above{0}); }, {"overlaps"});
}
