#include "support/operand.hpp"

#include <thread>

TEST_CASE("threads that share read-only weights each get the single-threaded result", "[threads]") {
    const ts::stream home;
    dice d(91);
    const operand<float, 2> x(home, d, {24, 200}, 1.0);
    const operand<float, 2> w(home, d, {200, 128}, 1.0);
    const auto prepared = ts::pack(home, w.view);
    const auto infer = [&](const ts::stream& s) {
        ts::tensor<float, 2> y(s, {24, 128});
        ts::dense(s, y, x.view, prepared, ts::relu{});
        return fetch(s, y);
    };
    const std::vector<double> want = infer(home);

    std::vector<std::vector<double>> got(4);
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (std::size_t i = 0; i < got.size(); ++i) {
        threads.emplace_back([&, i] {
            // Two of them also share a stream.
            for (int round = 0; round < 10; ++round) got[i] = infer(i < 2 ? home : ts::stream());
        });
    }
    for (std::thread& thread : threads) thread.join();
    for (const auto& result : got) check_close(result, want);
}

TEST_CASE("CPU launches nest, from several threads at once", "[threads]") {
    const ts::basic_stream<ts::cpu> s;
    constexpr index_t rows = 6;
    constexpr index_t columns = 20'000;
    auto counts = ts::zeros<int>(s, {3, rows, columns});
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (int t = 0; t < 3; ++t) {
        threads.emplace_back([&s, mine = ts::at(counts, 0, t)] {
            const auto add_to_row = [&](index_t i) {
                ts::for_each(s, columns, [=](index_t j) { ++mine(i, j); });
            };
            for (int round = 0; round < 5; ++round)
                ts::for_each(s, rows, add_to_row, {.cost = columns});
        });
    }
    for (std::thread& thread : threads) thread.join();
    check_close(as_doubles(ts::download(s, counts)), std::vector<double>(counts.size(), 5));
}
