#include "support/operand.hpp"

#include <tessel/ops/gather.hpp>

TEST_CASE("gather and scatter_add match plain loops in any layout") {
    const ts::stream s;
    dice d(81);
    for (int round = 0; round < 16; ++round) {
        const ts::dims shape{d.between(1, 40), d.between(1, 3), d.between(1, 50)};
        const index_t width = shape[1] * shape[2];
        const index_t picks = round == 0 ? 0 : d.between(1, 500);
        const ts::dims picked{picks, shape[1], shape[2]};
        // Whole numbers, whose sums are exact in any order.
        const operand<int, 3> table(s, d, shape, 100.0);
        const operand<int, 1> indices(s, d, {picks},
                                      d.uniform(picks, 0, static_cast<double>(shape[0])));
        const operand<ts::half, 3> rows(s, d, picked);
        const operand<float, 3> totals(s, d, shape, table.values);
        CAPTURE(round, to_string(shape), picks);
        run(s, mode_of(round), [&] {
            ts::gather(s, rows.view, table.view, indices.view);
            ts::scatter_add(s, totals.view, indices.view, rows.view);
        });

        std::vector<double> want_rows;
        std::vector<double> want_totals = table.values;
        for (const double index : indices.values) {
            for (index_t j = 0; j < width; ++j) {
                const index_t at = static_cast<index_t>(index) * width + j;
                want_rows.push_back(table.values[at]);
                want_totals[at] += table.values[at];
            }
        }
        check_close(rows.result(), want_rows);
        check_close(totals.result(), want_totals);
    }
}

// A GPU moves these rows 16 bytes at a time, unless their width or offset forbids it.
TEST_CASE("gather copies contiguous rows of any width and offset") {
    const ts::stream s;
    dice d(82);
    const auto values = d.uniform(7 * 48, -9, 9);
    const auto table = ts::upload(s, std::vector<float>(values.begin(), values.end()), {7, 48});
    const std::vector<int> picks{6, 0, 3, 3, 5};
    for (const auto& [first, width] : {std::pair(0, 48), {4, 40}, {1, 40}, {0, 7}}) {
        auto rows = ts::zeros<float>(s, {5, width});
        ts::gather(s, rows, ts::slice(table, 1, first, first + width), ts::upload(s, picks));
        std::vector<double> want;
        for (const int row : picks) {
            for (int j = 0; j < width; ++j)
                want.push_back(static_cast<float>(values[row * 48 + first + j]));
        }
        check_close(fetch(s, rows), want);
    }
}

TEST_CASE("an index out of range is skipped, and reported once by the next wait") {
    const ts::stream s;
    for (const mode how : both_modes) {
        auto table = ts::upload(s, std::vector<float>{1, 2, 3});
        auto out = ts::upload(s, std::vector<float>{9, 9, 9});
        const auto beyond = ts::upload(s, std::vector<index_t>{2, 3, 0});
        const auto negative = ts::upload(s, std::vector<index_t>{1, 1, -1});

        run(s, how, [&] { ts::gather(s, out, table, beyond); });
        check_refused([&] { s.synchronize(); }, {"gather: the index 3", "[0, 3)"});
        check_close(fetch(s, out), {3, 0, 1});

        run(s, how, [&] { ts::scatter_add(s, table, negative, out); });
        check_refused([&] { s.synchronize(); }, {"scatter_add: the index -1"});
        check_close(fetch(s, table), {1, 5, 3});
    }
}

TEST_CASE("gather and scatter_add refuse bad arguments") {
    const ts::stream s;
    auto table = ts::zeros<float>(s, {2, 4});
    auto rows = ts::zeros<float>(s, {2, 3});
    const auto indices = ts::zeros<index_t>(s, {2});
    check_refused([&] { ts::gather(s, rows, table, indices); }, {"gather", "[2, 4]", "[2, 3]"});
    check_refused([&] { ts::scatter_add(s, table, indices, rows); }, {"scatter_add", "[2, 3]"});
    check_refused([&] { ts::gather(s, table, table, indices); }, {"overlaps"});
}
