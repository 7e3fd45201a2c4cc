#include "support/networks.hpp"

namespace {

constexpr ts::network_options always_fused{.fuse = ts::fusion::whenever_possible};

template <class T, class Out = T, class Hidden, class Output = ts::identity>
ts::network_path check_network(const ts::stream& s, dice& d, mode how, index_t rows,
                               const std::vector<index_t>& widths, ts::fusion when,
                               const Hidden& hidden, const Output& output = {}) {
    CAPTURE(rows, widths, sizeof(T), sizeof(Out));
    const random_network<T> net(s, d, widths);
    const operand<T, 2> x(s, d, {rows, widths.front()}, 1.0);
    const operand<Out, 2> y(s, d, {rows, widths.back()});
    ts::network_path path{};
    run(s, how, [&] { path = ts::network(s, y.view, x.view, net.layers, hidden, output, {when}); });
    const std::vector<double> want = net(x.values, hidden, output);
    check_close(y.result(), want, after_roundings<T>(want, static_cast<double>(widths.size())));
    return path;
}

template <class T, class Out = T, class... Activations>
void check_random_networks(unsigned seed, int rounds, const Activations&... activations) {
    const ts::stream s;
    dice d(seed);
    for (int round = 0; round < rounds; ++round) {
        const index_t rows = random_batch(d);
        CHECK(check_network<T, Out>(s, d, mode_of(round), rows, random_widths(d),
                                    ts::fusion::whenever_possible,
                                    activations...) == path_if_it_fits<T>(s));
    }
}

/// It is not finite at 0, where a kernel's padding lies.
struct undefined_at_zero {
    template <class T>
    TESSEL_INLINE T operator()(T x) const {
        return x * ts::abs(x) / (ts::abs(x) + x * x);
    }
};

} // namespace

TEST_CASE("fused networks match plain loops over random widths, batches and layouts", "[product]") {
    check_random_networks<float>(501, 30, ts::relu{});
    check_random_networks<ts::half>(502, 30, ts::relu{});
    check_random_networks<ts::bfloat16>(503, 15, ts::relu{});
    check_random_networks<ts::half, float>(504, 15, undefined_at_zero{}, ts::sigmoid{});
}

TEST_CASE("networks of any size give the same by every path", "[product]") {
    const ts::stream s;
    dice d(511);
    const auto check = [&](index_t rows, const std::vector<index_t>& widths, ts::fusion when) {
        check_network<float>(s, d, mode::direct, rows, widths, when, ts::relu{});
        return check_network<ts::half>(s, d, mode::direct, rows, widths, when, ts::relu{});
    };
    const auto fused = path_if_it_fits<ts::half>(s);
    const auto one_by_one = ts::network_path::layer_by_layer;
    CHECK(check(3333, {16, 32, 3}, ts::fusion::whenever_possible) == fused); // several tiles a warp
    CHECK(check(150, {2000, 128, 700}, ts::fusion::whenever_possible) == fused);
    CHECK(check(5, std::vector<index_t>(17, 24), ts::fusion::whenever_possible) == fused);
    CHECK(check(5, std::vector<index_t>(18, 24), ts::fusion::whenever_possible) == one_by_one);
    CHECK(check(70, {32, 64, 64, 4}, ts::fusion::never) == one_by_one);
    CHECK(check(70, {32, 50, 64, 64, 4}, ts::fusion::whenever_possible) == fused);
    CHECK(check(40, std::vector<index_t>(10, 128), ts::fusion::whenever_possible) == fused);
    for (const index_t rows : {1, 64}) check(rows, {784, 256, 128, 10}, ts::fusion::when_faster);
}

TEST_CASE("a NaN in a network's input stays visible, and in its own row") {
    const ts::stream s;
    dice d(521);
    const random_network<ts::half> net(s, d, {20, 40, 24, 3});
    std::vector<double> values = d.uniform(200, -1, 1);
    values[87] = not_a_number;
    const operand<ts::half, 2> x(s, d, {10, 20}, values);
    const operand<ts::half, 2> y(s, d, {10, 3});
    ts::network(s, y.view, x.view, net.layers, ts::relu{}, ts::identity{}, always_fused);
    const std::vector<double> want = net(x.values, ts::relu{}, ts::identity{});
    REQUIRE(std::isnan(want[12]));
    check_close(y.result(), want, after_roundings<ts::half>(want, 4));
}

TEST_CASE("a network takes an empty batch, and refuses what does not fit") {
    const ts::stream s;
    ts::tensor<float, 2> x(s, {5, 4});
    ts::tensor<float, 2> y(s, {5, 4});
    const auto w = ts::zeros<float>(s, {4, 4});
    const auto narrow = ts::zeros<float>(s, {4, 3});
    const auto b = ts::zeros<float>(s, {3});
    ts::tensor<float, 2> none(s, {0, 4});
    CHECK_NOTHROW(ts::network(s, none, ts::tensor<float, 2>(s, {0, 4}), {{w}, {w}}, ts::relu{}));
    const auto refused = [&](auto& out, const ts::dense_layers<float>& layers, const char* words) {
        check_refused([&] { ts::network(s, out, x, layers, ts::relu{}); }, {"network", words});
    };
    refused(y, {}, "no layers");
    refused(y, {{narrow}, {w}}, "layer 1 is given 3 values");
    refused(y, {{w, b}}, "needs a bias of [4], not [3]");
    refused(y, {{w}, {narrow, b}}, "give [5, 3], but y is [5, 4]");
    refused(x, {{w}}, "overlaps");
}
