#include "fft/reference.hpp"

#include <tessel/ops/fourier.hpp>

#include <thread>

TEST_CASE("threads share the plans of transforms while the cache evicts them") {
    // The first bin of a row of ones is its length. There are more lengths than cached plans.
    const auto count_right = [](index_t first) {
        const ts::stream s;
        int right = 0;
        for (index_t i = 0; i < 80; ++i) {
            const index_t n = 1 + (first + i) % 80;
            const auto x = ts::upload(s, std::vector<float>(n, 1.0F));
            ts::buffer<ts::complex64> y(s, n / 2 + 1);
            ts::dispatch(ts::op::fourier{}, s, {y}, {x});
            right += std::abs(ts::download(s, y)[0].real() - static_cast<float>(n)) < 1e-3F ? 1 : 0;
        }
        return right;
    };
    int right[3] = {};
    std::thread first([&] { right[0] = count_right(0); }),
        second([&] { right[1] = count_right(1); });
    right[2] = count_right(40);
    first.join();
    second.join();
    for (const int count : right) CHECK(count == 80);
}
