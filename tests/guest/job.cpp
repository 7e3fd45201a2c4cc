// A little of everything, checked against plain loops. It needs no test framework, so that it can
// be built with any application's flags and for any platform. The exit status is the number of
// faults.

#ifdef _WIN32
#include <windows.h> // with all its macros
#endif

#include <tessel/nn.hpp>
#include <tessel/ops/algorithms.hpp>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <vector>

namespace {

namespace ts = tessel;
namespace nn = ts::nn;
using ts::index_t;

int faults = 0;

void expect(bool holds, const char* what) {
    if (!holds) std::printf("wrong: %s\n", what);
    faults += holds ? 0 : 1;
}

bool is_close(float got, double want, double absolute, double relative = 0) {
    return !ts::is_nan(got) && std::abs(got - want) <= absolute + relative * std::abs(want);
}

ts::tensor<float, 2> random_matrix(const ts::stream& s, index_t rows, index_t columns,
                                   std::uint64_t seed) {
    ts::tensor<float, 2> x(s, {rows, columns});
    ts::random_uniform(s, x, ts::random_key{seed}, -1, 1);
    return x;
}

template <class T>
void check_dense(const ts::stream& s, index_t m, index_t k, index_t n) {
    const auto x = ts::cast<T>(s, random_matrix(s, m, k, 1));
    const auto w = ts::cast<T>(s, random_matrix(s, k, n, 2));
    ts::tensor<float, 2> y(s, {m, n});
    ts::dense(s, y, x, w, ts::relu{});

    const std::vector<T> xs = ts::download(s, x);
    const std::vector<T> ws = ts::download(s, w);
    const std::vector<float> ys = ts::download(s, y);
    bool all_close = true;
    for (index_t at = 0; at < m * n; ++at) {
        double sum = 0;
        for (index_t p = 0; p < k; ++p) sum += double{xs[at / n * k + p]} * ws[p * n + at % n];
        all_close = all_close && is_close(ys[at], sum < 0 ? 0 : sum, 1e-4);
    }
    expect(all_close, "dense");
}

template <class Function>
void check_function(const ts::stream& s, const char* name, Function function,
                    double (*want)(double)) {
    std::vector<float> xs;
    for (int i = -1200; i <= 1200; ++i) xs.push_back(static_cast<float>(i) / 10.01F);
    auto y = ts::upload(s, xs);
    ts::map(s, y, function, y);
    const std::vector<float> ys = ts::download(s, y);
    bool all_close = true;
    for (std::size_t i = 0; i < xs.size(); ++i) {
        all_close = all_close && is_close(ys[i], want(xs[i]), 1e-35, 1e-6);
    }
    expect(all_close, name);
}

void check_numbers(const ts::stream& s) {
    check_function(s, "sigmoid", ts::sigmoid{}, [](double x) { return 1 / (1 + std::exp(-x)); });
    check_function(s, "silu", ts::silu{}, [](double x) { return x / (1 + std::exp(-x)); });
    check_function(s, "tanh", ts::tanh_activation{}, [](double x) { return std::tanh(x); });
    check_function(s, "softplus", ts::softplus{}, [](double x) { return std::log1p(std::exp(x)); });

    auto scores = ts::upload(s, std::vector{-HUGE_VALF, 1000.0F, 1001.0F}, {1, 3});
    ts::softmax(s, scores, scores);
    const std::vector<float> shares = ts::download(s, scores);
    expect(is_close(shares[0], 0, 0) && is_close(shares[2], 0.7310586, 1e-6), "a masked softmax");

    ts::buffer<float> tenths(s, 3'000'000);
    ts::fill(s, tenths, 0.1F);
    ts::tensor<float, 0> total(s, {});
    ts::sum(s, total, tenths);
    expect(is_close(ts::item(s, total), 3e6 * double{0.1F}, 0, 1e-6), "a long sum");
}

void check_training(const ts::stream& s, const std::filesystem::path& file) {
    const auto make = [&](std::uint64_t seed) {
        nn::sequential<float> model(s, seed);
        model.linear(8, 48).activation(ts::relu{}).linear(48, 8);
        return model;
    };
    const auto model = make(1);
    nn::optimizer optimizer(model, nn::adamw{.learning_rate = 0.01});
    const auto x = random_matrix(s, 64, 8, 3);
    float loss = 1;
    for (int step = 0; step < 100; ++step) {
        loss = ts::item(s, nn::backward(model, optimizer, x, nn::mse{}, x));
        optimizer.step();
    }
    expect(is_close(loss, 0, 0.01), "training");

    model.save(file);
    auto loaded = make(2);
    loaded.load(file);
    expect(ts::download(s, loaded(x)) == ts::download(s, model(x)), "a saved model");
    std::filesystem::remove(file);
    try {
        loaded.load(file);
        expect(false, "a missing file");
    } catch (const ts::io_error&) {
    }
}

} // namespace

int main(int, char** argv) try {
    const ts::stream s;
    check_dense<float>(s, 67, 300, 101);
    check_dense<float>(s, 1, 515, 3);
    check_dense<ts::half>(s, 3, 130, 70);
    check_numbers(s);
    check_training(s, std::string(argv[0]) + ".safetensors");
    std::printf("%d faults on %s\n", faults, ts::devices()[0].architecture.c_str());
    return faults;
} catch (const std::exception& error) {
    std::printf("%s\n", error.what());
    return 1;
}
