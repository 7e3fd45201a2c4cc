// Complex elements in tensors: maps, reductions and products, against std::complex.

#include "support/checks.hpp"

#include <tessel/ops/reduce.hpp>

#include <complex>
#include <random>

namespace complex_test {

using exact = std::complex<double>;

template <class Z>
std::vector<Z> random_complex(std::size_t count, unsigned seed) {
    std::mt19937 random(seed);
    std::normal_distribution<typename Z::part_type> normal;
    std::vector<Z> numbers;
    while (numbers.size() < count) numbers.push_back({normal(random), normal(random)});
    return numbers;
}

template <class Z>
void check_complex(const std::vector<Z>& got, const std::vector<exact>& want, double terms) {
    REQUIRE(got.size() == want.size());
    double worst = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
        const double error =
            std::abs(exact(ts::complex128(got[i])) - want[i]) / (1 + std::abs(want[i]));
        if (!(error <= worst)) worst = error;
    }
    CHECK(worst <= 8 * std::sqrt(terms) * std::numeric_limits<typename Z::part_type>::epsilon());
}

struct turn_and_divide {
    template <class Z>
    TESSEL_HD Z operator()(Z a, Z b) const {
        return ts::exp(a) * ts::conj(b) / (b + 2);
    }
};

TEST_CASE("complex tensors go through map and the reductions") {
    using Z = ts::complex64;
    const ts::stream s;
    constexpr int rows = 7;
    constexpr int length = 301;
    const auto a = random_complex<Z>(rows * length, 1);
    const auto b = random_complex<Z>(length, 2);
    const auto x = ts::upload(s, a, {rows, length});

    std::vector<exact> mapped;
    std::vector<exact> sums(rows);
    std::vector<exact> mean(1);
    double squares = 0;
    for (int i = 0; i < rows * length; ++i) {
        const exact p = ts::complex128(a[i]);
        const exact q = ts::complex128(b[i % length]);
        mapped.push_back(std::exp(p) * std::conj(q) / (q + 2.0));
        sums[i / length] += p;
        mean[0] += p / double{rows * length};
        squares += std::norm(p);
    }

    ts::tensor<Z, 2> y(s, {rows, length});
    ts::map(s, y, turn_and_divide{}, x, ts::upload(s, b));
    check_complex(ts::download(s, y), mapped, 1);
    ts::buffer<Z> per_row(s, rows);
    ts::sum(s, per_row, x, 1);
    check_complex(ts::download(s, per_row), sums, length);
    ts::tensor<Z, 0> whole(s, {});
    ts::mean(s, whole, x);
    check_complex(ts::download(s, whole), mean, 1);
    ts::tensor<float, 0> norm(s, {});
    ts::norm(s, norm, x);
    CHECK(std::abs(ts::item(s, norm) / std::sqrt(squares) - 1) < 2e-7);
}

TEMPLATE_TEST_CASE("complex matrices multiply", "", ts::complex64, ts::complex128) {
    using Z = TestType;
    const ts::stream s;
    constexpr int m = 9;
    constexpr int k = 21;
    constexpr int n = 34;
    const auto a = random_complex<Z>(2 * m * k, 3);
    const auto b = random_complex<Z>(n * k, 4);
    const auto before = random_complex<Z>(2 * m * n, 5);
    std::vector<exact> want;
    for (int i = 0; i < 2 * m * n; ++i) {
        exact total = 0;
        for (int j = 0; j < k; ++j)
            total +=
                exact(ts::complex128(a[i / n * k + j])) * exact(ts::complex128(b[i % n * k + j]));
        want.push_back(0.5 * total + 3.0 * exact(ts::complex128(before[i])));
    }
    auto c = ts::upload(s, before, {2, m, n});
    const auto right = ts::upload(s, b, {n, k});
    ts::matmul(s, c, ts::upload(s, a, {2, m, k}), ts::transpose(right), {.alpha = 0.5, .beta = 3});
    check_complex(ts::download(s, c), want, k);
}

} // namespace complex_test
