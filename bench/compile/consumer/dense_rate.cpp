// Prints the GFLOP/s of the README's dense layer, from the fastest of many short rounds.

#include <tessel/tessel.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

namespace ts = tessel;

int main() {
    constexpr int rows = 64;
    constexpr int inputs = 784;
    constexpr int outputs = 128;
    constexpr int calls = 50;
    const ts::stream s;
    const auto x = ts::upload(s, std::vector<float>(rows * inputs, 0.5F), {rows, inputs});
    const auto w = ts::upload(s, std::vector<float>(inputs * outputs, 0.25F), {inputs, outputs});
    const auto bias = ts::zeros<float>(s, {outputs});
    ts::tensor<float, 2> y(s, {rows, outputs});

    double best = 0;
    for (int round = 0; round < 100; ++round) {
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; ++call) ts::dense(s, y, x, w, bias, ts::relu{});
        const std::chrono::duration<double, std::nano> taken =
            std::chrono::steady_clock::now() - start;
        best = std::max(best, 2.0 * rows * inputs * outputs * calls / taken.count());
    }
    std::printf("%.1f\n", best);
}
