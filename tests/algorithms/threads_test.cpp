#include "support/operand.hpp"

#include <tessel/ops/algorithms.hpp>

#ifndef TESSEL_BACKEND_CUDA

TEST_CASE("float results have the same bits on any number of threads") {
    const ts::stream s;
    dice d(91);
    const operand<float, 2> x(s, d, {3000, 100}, 1.0);
    const operand<index_t, 1> indices(s, d, {3000}, d.uniform(3000, 0, 50));
    const auto results_on = [&](int threads) {
        const int before = ts::cpu_threads();
        ts::set_cpu_threads(threads);
        auto out = ts::zeros<float>(s, {3052, 100});
        ts::inclusive_scan(s, ts::slice(out, 0, 0, 3000), x.view);
        ts::scatter_add(s, ts::slice(out, 0, 3000, 3050), indices.view, x.view);
        ts::sum(s, ts::at(out, 0, 3050), x.view, 0);
        ts::sum(s, ts::at(ts::at(out, 0, 3051), 0, 0), x.view);
        ts::set_cpu_threads(before);
        return fetch(s, out);
    };
    const std::vector<double> alone = results_on(1);
    for (const int threads : {2, 5}) check_close(results_on(threads), alone);
}

#endif
