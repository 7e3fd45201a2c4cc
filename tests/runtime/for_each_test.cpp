#include "support/checks.hpp"

#include <numeric>

TEST_CASE("for_each visits each position of a 1, 2 or 3-D space once") {
    const ts::stream s;
    const ts::dims<3> shapes[] = {{3, 5, 7}, {1, 70000, 1}, {2, 3, 4099}, {4, 0, 3}};
    for (const ts::dims<3>& shape : shapes) {
        for (const mode how : both_modes) {
            auto marks = ts::zeros<int>(s, shape);
            const auto cube = marks.view();
            const auto sheet = ts::reshape(marks, {shape[0] * shape[1], shape[2]});
            const auto line = ts::flatten(marks);
            run(s, how, [&] {
                ts::for_each(s, line.size(), [=] TESSEL_HD(index_t i) { line(i) += 1; });
                ts::for_each(s, sheet.shape(),
                             [=] TESSEL_HD(index_t i, index_t j) { sheet(i, j) += 1; });
                ts::for_each(s, shape, [=] TESSEL_HD(index_t i, index_t j, index_t k) {
                    cube(i, j, k) += static_cast<int>((i * shape[1] + j) * shape[2] + k);
                });
            });
            std::vector<double> want(shape.count());
            std::iota(want.begin(), want.end(), 2);
            check_close(fetch(s, marks), want);
        }
    }
    check_refused([&] { ts::for_each(s, -1, [] TESSEL_HD(index_t) {}); }, {"for_each", "negative"});
}

TEST_CASE("keep_alive protects a tensor that only a lambda mentions") {
    const ts::stream owner;
    const ts::stream reader;
    ts::buffer<int> result(reader, 1000);
    {
        ts::buffer<int> source(owner, 1000);
        ts::fill(owner, source, 1);
        ts::keep_alive(reader, source);
        const auto to = result.view();
        const int* const from = source.data();
        ts::for_each(reader, 1000, [=] TESSEL_HD(index_t i) { to(i) = from[i]; });
    }
    ts::buffer<int> successor(owner, 1000);
    ts::fill(owner, successor, 2);
    owner.synchronize();
    check_close(fetch(reader, result), std::vector<double>(1000, 1));
}
