// The CPU cuts a product by its shape and by the number of threads.
#ifndef TESSEL_BACKEND_CUDA

#include "support/operand.hpp"
#include "support/product.hpp"

namespace {

/// Calls `compute` on each number of threads, and gives its result, which must not change.
template <class Compute>
std::vector<double> same_on_any_threads(const Compute& compute) {
    const int before = ts::cpu_threads();
    std::vector<std::vector<double>> results;
    for (const int threads : {1, 2, 3, 12}) {
        ts::set_cpu_threads(threads);
        results.push_back(compute());
    }
    ts::set_cpu_threads(before);
    for (const auto& result : results) check_close(result, results.front());
    return results.front();
}

template <class In>
void check_shared_product(const ts::stream& s, dice& d, index_t m, index_t k, index_t n) {
    const operand<In, 3> a(s, d, {1, m, k}, 1.0);
    const operand<In, 3> b(s, d, {1, k, n}, 1.0);
    const dice for_c(static_cast<unsigned>(d.between(0, 1 << 30)));
    CAPTURE(m, k, n, to_string(a.view.strides()), to_string(b.view.strides()));
    std::vector<double> want;
    const std::vector<double> got = same_on_any_threads([&] {
        dice again = for_c;
        const operand<float, 3> c(s, again, {1, m, n}, 1.0);
        ts::matmul(s, c.view, a.view, b.view, {.beta = 1});
        want = c.values;
        return c.result();
    });
    add_product(want, a.values, b.values, m, k, n);
    check_close(got, want, {4 * static_cast<double>(k + 2) * rounding<float>, rounding<float>});
}

} // namespace

TEST_CASE("a product is right, and has the same bits, on any number of threads") {
    const ts::stream s;
    dice d(15);
    for (int round = 0; round < 60; ++round) {
        // One long axis, so that every kind of cut is made and the reference stays quick.
        const index_t m = d.between(1, round % 3 == 0 ? 1700 : 14);
        const index_t k = d.between(1, round % 3 == 1 ? 9000 : 150);
        const index_t n = d.between(1, round % 3 == 2 ? 2200 : 18);
        if (round % 4 == 0) {
            check_shared_product<ts::half>(s, d, m, k, n);
        } else if (round % 4 == 1) {
            check_shared_product<ts::bfloat16>(s, d, m, k, n);
        } else {
            check_shared_product<float>(s, d, m, k, n);
        }
    }
    for (index_t k = 1; k < 20; ++k) check_shared_product<float>(s, d, 20, k, 1); // under a vector
}

#endif
