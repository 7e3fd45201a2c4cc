#include "ops/host_math.hpp"
#include "support/reference.hpp"

namespace {

template <class T>
void check_dense_case(const ts::stream& s, const char* name) {
    const reference_case c(s, name);
    const auto x = c.input<T, 2>("x");
    const auto w = c.input<T, 2>("w");
    const auto b = c.input<T, 1>("b");
    const auto prepared = ts::pack(s, w);
    for (const mode how : both_modes) {
        auto y = c.poisoned<T, 2>({x.extent(0), w.extent(1)});
        run(s, how, [&] { ts::dense(s, y, x, w, b); });
        c.check("y", y);
        y = c.poisoned<T, 2>(y.shape());
        run(s, how, [&] { ts::dense(s, y, x, prepared, b); });
        c.check("y", y);
    }
}

struct dense_size {
    index_t m, k, n;
};

template <class In, class Out, class Bias, class Activation>
void check_random_dense(const ts::stream& s, dice& d, mode how, dense_size size,
                        Activation activation, double (*expected)(double)) {
    const auto [m, k, n] = size;
    const operand<In, 2> x(s, d, {m, k}, 1.0);
    const operand<In, 2> w(s, d, {k, n}, 1.0);
    const operand<Bias, 1> b(s, d, {n}, 1.0);
    const operand<Out, 2> y(s, d, {m, n});
    const bool packed = d.one_in(2);
    CAPTURE(m, k, n, packed, to_string(x.view.strides()), to_string(w.view.strides()),
            to_string(y.view.strides()));
    run(s, how, [&] {
        if (packed) return ts::dense(s, y.view, x.view, ts::pack(s, w.view), b.view, activation);
        ts::dense(s, y.view, x.view, w.view, b.view, activation);
    });

    std::vector<double> want(m * n);
    for (index_t i = 0; i < m; ++i) std::copy_n(b.values.begin(), n, want.begin() + i * n);
    add_product(want, x.values, w.values, m, k, n);
    for (double& value : want) value = expected(value);
    // Each of k additions rounds a sum of about sqrt(k), and the errors add like a random walk.
    const double summing = 4 * static_cast<double>(k + 2) * rounding<ts::compute_t<In>>;
    check_close(y.result(), want, {summing, rounding<Out> + 8 * rounding<ts::compute_t<In>>});
}

template <class In, class Out, class Bias, class Activation>
void check_random_denses(unsigned seed, Activation activation, double (*expected)(double)) {
    const ts::stream s;
    dice d(seed);
    for (int round = 0; round < (on_gpu ? 16 : 60); ++round) {
        const dense_size size{d.between(1, d.one_in(2) ? 9 : 40),
                              d.between(0, d.one_in(4) ? 1100 : 70),
                              d.between(1, d.one_in(3) ? 330 : 40)};
        check_random_dense<In, Out, Bias>(s, d, mode_of(round), size, activation, expected);
    }
}

struct shifted_clamp {
    float shift;
    TESSEL_HD float operator()(float v) const { return ts::clamp(v + shift, -1, 2); }
};

/// y = activation(x w + bias), for x [batch, rows, k] and w [k, n].
op_case dense_case(index_t batch, index_t rows, index_t k, index_t n, double (*activation)(double),
                   std::function<void(op_call&)> forward, std::function<void(op_call&)> backward) {
    // x and dy are mostly positive. Otherwise all of a few long sums can cancel by chance, and
    // leave no result to measure their rounding errors against.
    return {
        .inputs = {variable({batch, rows, k}).within(-1, 2), parameter({k, n}), parameter({n})},
        .output = tensor_of({batch, rows, n}).within(-1, 2),
        .forward = std::move(forward),
        .reference =
            [=](const host_inputs& x) {
                const doubles z = host_math::product(x[0], x[1], batch * rows, k, n);
                return tabulate(std::ssize(z),
                                [&](index_t i) { return activation(z[i] + x[2][i % n]); });
            },
        .backward = std::move(backward),
    };
}

// These have no rows, no inputs, ragged tiles, and more rows than a bias's gradient sums at once.
constexpr ts::dims<4> dense_case_sizes[] = {
    {2, 0, 5, 3}, {1, 4, 0, 3}, {3, 5, 7, 19}, {2, 260, 1, 3}};

} // namespace

TEST_CASE("dense and its three gradients", "[op][product]") {
    for (const ts::dims<4>& size : dense_case_sizes) {
        check_op(dense_case(
            size[0], size[1], size[2], size[3], host_math::identity,
            [](op_call& c) { ts::dense(c.s, c.y<3>(), c.x<3>(0), c.x<2>(1), c.x<1>(2)); },
            [](op_call& c) {
                ts::dense_input_gradient(c.s, c.dx<3>(0), c.dy<3>(), c.x<2>(1));
                ts::dense_weight_gradient(c.s, c.dx<2>(1), c.dy<3>(), c.x<3>(0), c.mode);
                ts::dense_bias_gradient(c.s, c.dx<1>(2), c.dy<3>(), c.mode);
            }));
    }
}

TEST_CASE("dense with ReLU, and activation_backward fused with the bias's gradient",
          "[op][product]") {
    for (const ts::dims<4>& size : dense_case_sizes) {
        check_op(dense_case(
            size[0], size[1], size[2], size[3], host_math::relu,
            [](op_call& c) {
                ts::dense(c.s, c.y<3>(), c.x<3>(0), c.x<2>(1), c.x<1>(2), ts::relu{});
            },
            [](op_call& c) {
                ts::tensor<float, 3> dz(c.s, c.dy<3>().shape());
                ts::activation_backward(c.s, dz, c.dx<1>(2), c.dy<3>(), c.y<3>(), ts::relu{},
                                        c.mode);
                ts::dense_input_gradient(c.s, c.dx<3>(0), dz, c.x<2>(1));
                ts::dense_weight_gradient(c.s, c.dx<2>(1), dz, c.x<3>(0), c.mode);
            }));
    }
}

TEST_CASE("dense without a bias", "[op][product]") {
    check_op({
        .inputs = {tensor_of({3, 5, 2}), tensor_of({2, 4})},
        .output = tensor_of({3, 5, 4}),
        .forward = [](op_call& c) { ts::dense(c.s, c.y<3>(), c.x<3>(0), c.x<2>(1)); },
        .reference = [](const host_inputs& x) { return host_math::product(x[0], x[1], 15, 2, 4); },
        .allowed = {4 * rounding<float>},
    });
}

TEST_CASE("dense gives PyTorch's results", "[product]") {
    const ts::stream s;
    for (const char* name :
         {"dense_1x1x1", "dense_5x7x3", "dense_33x65x17", "dense_1x130x67", "dense_67x3x129",
          "dense_19x19x19", "dense_3x2049x5", "dense_2x5x21x11", "dense_0x5x3", "dense_4x0x3"}) {
        check_dense_case<float>(s, name);
    }
    check_dense_case<ts::half>(s, "dense_f16_9x515x13");
    check_dense_case<ts::bfloat16>(s, "dense_bf16_9x515x13");
}

TEST_CASE("dense matches a double loop for any shape, layout and type", "[product]") {
    check_random_denses<float, float, float>(1, ts::relu{}, host_math::relu);
    check_random_denses<float, float, float>(
        2, shifted_clamp{0.5F}, [](double v) { return std::clamp(v + 0.5, -1.0, 2.0); });
    check_random_denses<double, double, double>(3, ts::identity{}, host_math::identity);
    check_random_denses<ts::half, ts::half, ts::half>(4, ts::relu{}, host_math::relu);
    check_random_denses<ts::half, float, float>(5, ts::identity{}, host_math::identity);
    check_random_denses<ts::bfloat16, float, float>(6, ts::identity{}, host_math::identity);
    check_random_denses<ts::bfloat16, ts::bfloat16, ts::bfloat16>(7, ts::gelu_tanh{},
                                                                  host_math::gelu_tanh);
}

TEST_CASE("dense is right across the edges of its cache blocks") {
    const ts::stream s;
    dice d(8);
    const dense_size sizes[] = {{1, 4200, 300},  {3, 70, 2300},  {1700, 20, 70},
                                {50, 1100, 600}, {8, 600, 1100}, {1, 40, 2200}};
    for (const dense_size size : sizes) {
        for (int round = 0; round < (on_gpu ? 1 : 3); ++round) {
            check_random_dense<float, float, float>(s, d, mode::direct, size, ts::relu{},
                                                    host_math::relu);
        }
        check_random_dense<ts::half, ts::half, ts::half>(s, d, mode::direct, size, ts::relu{},
                                                         host_math::relu);
    }
}

TEST_CASE("dense takes a lone vector") {
    const ts::stream s;
    const auto w = ts::upload(s, std::vector<float>{1, 2, 3, 4}, {2, 2});
    ts::buffer<float> y(s, 2);
    // PyTorch stores [out, in].
    ts::dense(s, y, ts::upload(s, std::vector<float>{1, 0}), ts::transpose(w),
              ts::upload(s, std::vector<float>{10, 20}));
    check_close(fetch(s, y), {11, 23});
}

TEST_CASE("dense keeps NaN through ReLU unless cuBLASLt may fuse it", "[product]") {
    const ts::stream s;
    const auto x = ts::upload(s, std::vector<float>{not_a_number, -1, 2}, {3, 1});
    const auto w = ts::upload(s, std::vector<float>(16, 1), {1, 16});
    const auto b = ts::zeros<float>(s, {16});
    ts::tensor<float, 2> y(s, {3, 16});
    ts::dense(s, y, x, w, b, ts::relu{}, {.fuse = !on_gpu});
    check_close(fetch(s, ts::at(y, 1, 15)), {not_a_number, 0, 2});
}

TEST_CASE("float is rounded to TF32 only on request", "[product]") {
    const ts::stream s;
    const float fine = 1 + 0x1p-12F;
    const auto x = ts::upload(s, std::vector<float>(16 * 16, fine), {16, 16});
    const auto w = ts::upload(s, std::vector<float>(16 * 16, 1), {16, 16});
    const std::vector<double> want(16 * 16, 16 * fine);
    auto y = ts::zeros<float>(s, {16, 16});
    ts::dense(s, y, x, w);
    check_close(fetch(s, y), want);
    ts::zero(s, y);
    ts::dense(s, y, x, w, ts::identity{}, {.tf32 = true});
    check_close(fetch(s, y), want, {0, 0x1p-10});
}

TEST_CASE("dense refuses bad arguments and leaves the output alone") {
    const ts::stream s;
    const auto x = ts::zeros<float>(s, {4, 3});
    const auto w = ts::zeros<float>(s, {3, 3});
    const auto b = ts::zeros<float>(s, {3});
    auto y = ts::upload(s, std::vector<float>(12, 7), {4, 3});
    check_refused([&] { ts::dense(s, y, x, x, b); }, {"dense", "x is [4, 3]", "w is [4, 3]"});
    check_refused([&] { ts::dense(s, y, w, w, b); }, {"give [3, 3]", "y is [4, 3]"});
    check_refused([&] { ts::dense(s, y, x, w, ts::slice(b, 0, 0, 2)); }, {"bias of [3]", "[2]"});
    check_refused([&] { ts::dense(s, y, y, w, b); }, {"overlaps"});
    check_refused([&] { ts::dense(s, y, x, w, ts::at(y, 0, 3)); }, {"overlaps"});
    const ts::tensor_view<float, 2> repeated(y.data(), {4, 3}, {0, 1});
    check_refused([&] { ts::dense(s, repeated, x, w, b); }, {"strides"});
    check_close(fetch(s, y), std::vector<double>(12, 7));
}

TEST_CASE("dense out of scratch memory throws, leaves the output alone, and then works") {
    const ts::stream s;
    const auto wide = ts::upload(s, std::vector<float>(40 * 80, 1), {40, 80});
    const auto spaced = ts::slice(wide, 1, 0, 80, 2); // both back ends must copy this
    auto y = ts::upload(s, std::vector<float>(40 * 40, 7), {40, 40});
    {
        const memory_cap cap(s, 0);
        check_refused<ts::out_of_memory>([&] { ts::dense(s, y, spaced, spaced); }, {"limit"});
    }
    check_close(fetch(s, y), std::vector<double>(40 * 40, 7));
    ts::dense(s, y, spaced, spaced);
    check_close(fetch(s, y), std::vector<double>(40 * 40, 40));
}
