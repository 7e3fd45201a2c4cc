#include "quantized/weights.hpp"

namespace {

/// Groups of several kinds and sizes: even, peaked with outliers, one-sided, and of two values.
std::vector<double> varied_weights(dice& d, index_t k, index_t n) {
    std::vector<double> w(k * n);
    for (index_t j = 0; j < n; ++j) {
        const double size = std::ldexp(d.uniform(1, 2), static_cast<int>(d.between(-60, 60)));
        for (index_t i = 0; i < k; ++i) {
            const double u = d.uniform(-1, 1);
            const double kinds[] = {u, std::pow(u, 7), std::abs(u), u < 0 ? -1.0 : 1.0};
            w[i * n + j] = size * kinds[j % 4];
        }
    }
    return w;
}

template <class T>
void check_error_bounds(int round) {
    const ts::stream s;
    dice d(600 + round);
    const ts::dims<2> shape{d.between(1, 200), d.between(1, 70)};
    const ts::quantize_options options{round % 2 == 0 ? 4 : 8, 32 << round / 2 % 3};
    const index_t k = shape[0];
    const index_t n = shape[1];
    const operand<T, 2> w(s, d, shape, varied_weights(d, k, n));
    const operand<float, 2> back(s, d, shape);
    const auto quantized = ts::quantize(s, w.view, options);
    CHECK(quantized.shape() == shape);
    CHECK(quantized.options() == options);
    ts::dequantize(s, back.view, quantized);
    const std::vector<double> got = back.result();

    bool within_bounds = true;
    for (index_t j = 0; j < n; ++j) {
        for (index_t first = 0; first < k; first += options.group) {
            const index_t count = std::min<index_t>(options.group, k - first);
            double largest = 0;
            for (index_t i = first; i < first + count; ++i)
                largest = std::max(largest, std::abs(w.values[i * n + j]));
            for (index_t i = first; i < first + count; ++i) {
                const double want = w.values[i * n + j];
                const double parts =
                    options.bits == 8 ? 250 : (std::abs(want) <= 0.8 * largest ? 12 : 4);
                within_bounds &= std::abs(got[i * n + j] - want) <= largest / parts;
            }
        }
    }
    INFO("round " << round);
    CHECK(within_bounds);
}

} // namespace

TEST_CASE("quantising keeps to the documented bounds, for any shape and layout") {
    for (int round = 0; round < 6; ++round) check_error_bounds<float>(round);
    for (int round = 6; round < 8; ++round) check_error_bounds<ts::bfloat16>(round);
}

TEST_CASE("the search for a 4-bit scale beats putting the extreme weight at -8") {
    const ts::stream s;
    dice d(610);
    const auto w = random_matrix(s, d, {64, 32}); // a row is a group
    const std::vector<double> want = fetch(s, w);
    const auto back = ts::dequantize(s, ts::quantize(s, ts::transpose(w), {.bits = 4}));
    const std::vector<double> got = fetch(s, ts::transpose(back));
    double searched = 0;
    double plain = 0;
    for (auto group = want.begin(); group != want.end(); group += 32) {
        const auto [low, high] = std::minmax_element(group, group + 32);
        const double scale = (-*low > *high ? *low : *high) / -8;
        for (auto v = group; v != group + 32; ++v) {
            plain += std::pow(std::min(std::round(*v / scale), 7.0) * scale - *v, 2);
            searched += std::pow(got[v - want.begin()] - *v, 2);
        }
    }
    CHECK(searched < 0.9 * plain);
}

TEST_CASE("4-bit scales favour an input whose weights are all small") {
    const ts::stream s;
    dice d(613);
    constexpr index_t n = 256;
    constexpr index_t k = 62;
    for (const index_t first : {0, 60}) { // in a whole block, and at the end of a ragged one
        std::vector<double> w = d.uniform(k * n, -1, 1);
        // Two inputs look alike in a quarter of the outputs. In the rest, the first has zeros.
        std::fill(w.begin() + first * n + n / 4, w.begin() + (first + 1) * n, 0.0);
        const operand<float, 2> stored(s, d, {k, n}, w);
        const auto got = fetch(s, ts::dequantize(s, ts::quantize(s, stored.view, {.bits = 4})));
        double squares[2] = {};
        for (index_t i = 0; i < 2; ++i) {
            for (index_t at = (first + i) * n; at < (first + i) * n + n / 4; ++at)
                squares[i] += std::pow(got[at] - w[at], 2);
        }
        CHECK(squares[0] < 0.7 * squares[1]);
    }
}

TEST_CASE("groups of zeros give zeros, in 4.5 or 8.5 bits for a weight") {
    const ts::stream s;
    dice d(611);
    const auto x = random_matrix(s, d, {3, 64});
    for (const int bits : {4, 8}) {
        const auto w = ts::quantize(s, ts::zeros<float>(s, {64, 96}), {.bits = bits});
        CHECK(static_cast<double>(w.bytes()) == 64 * 96 * (bits + 0.5) / 8);
        check_close(fetch(s, ts::dequantize(s, w)), std::vector<double>(w.shape().count()));
        const operand<float, 2> y(s, d, {3, 96});
        ts::dense(s, y.view, x, w);
        check_close(y.result(), std::vector<double>(y.view.size()));
    }
}

TEST_CASE("quantize names what it refuses") {
    const ts::stream s;
    const auto with = [&](double bad) {
        std::vector<double> values(index_t{40} * 50, 1);
        values[37 * 50 + 41] = values[39 * 50 + 2] = bad;
        return matrix_from(s, values, {40, 50});
    };
    check_refused([&] { ts::quantize(s, with(not_a_number)); }, {"quantize", "[37, 41]", "NaN"});
    check_refused([&] { ts::quantize(s, with(-inf), {.bits = 4}); }, {"[37, 41]", "infinite"});
    check_refused([&] { ts::quantize(s, with(1), {.bits = 5}); }, {"4 or 8", "5"});
    check_refused([&] { ts::quantize(s, with(1), {.group = 48}); }, {"power of two", "48"});
    ts::tensor<float, 2> turned(s, {50, 40});
    check_refused([&] { ts::dequantize(s, turned, ts::quantize(s, with(1))); }, {"[50, 40]"});
}

TEST_CASE("embedding looks up the columns of a quantised table") {
    const ts::stream s;
    dice d(612);
    for (const int bits : {4, 8}) {
        const auto table = ts::quantize(s, random_matrix(s, d, {45, 70}), {.bits = bits});
        const auto whole = ts::dequantize(s, table);
        const std::vector<int> ids{69, 0, 33, 33};
        std::vector<double> want;
        for (const int id : ids) {
            const std::vector<double> column = fetch(s, ts::at(whole, 1, id));
            want.insert(want.end(), column.begin(), column.end());
        }
        const operand<float, 2> y(s, d, {4, 45});
        const auto uploaded = ts::upload(s, ids);
        run(s, mode_of(bits / 4), [&] { ts::embedding(s, y.view, uploaded, table); });
        check_close(y.result(), want);

        ts::embedding(s, y.view, ts::upload(s, std::vector{0, 1, 70, 2}), table);
        check_refused<ts::error>([&] { s.synchronize(); }, {"embedding", "70"});
    }
}
