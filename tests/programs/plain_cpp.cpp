// Ops and training from a file that only the C++ compiler sees, on either back end.

#include <tessel/nn.hpp>

#include <cmath>
#include <cstdio>
#include <vector>

namespace ts = tessel;
namespace nn = ts::nn;

#ifdef __CUDACC__
#error "this file is meant for the C++ compiler"
#endif

namespace {

/// Softmax of relu([1, 2] w + [0, -10]), where w is [[1, 0], [0, 1]], is that of [1, 0].
bool classifies(const ts::stream& s) {
    const auto x = ts::upload(s, std::vector<float>{1, 2}, {1, 2});
    const auto w = ts::upload(s, std::vector<float>{1, 0, 0, 1}, {2, 2});
    const auto bias = ts::upload(s, std::vector<float>{0, -10});
    ts::tensor<float, 2> y(s, {1, 2});
    ts::dense(s, y, x, ts::pack(s, w), bias, ts::relu{});
    ts::softmax(s, y, y);
    return std::abs(ts::download(s, y)[0] - 1 / (1 + std::exp(-1.0))) < 1e-6;
}

/// Learns the sign of the first of eight inputs.
template <class T, class Activation>
bool learns(const ts::stream& s, const Activation& activation) {
    ts::tensor<float, 2> inputs(s, {64, 8});
    ts::random_normal(s, inputs, {1});
    std::vector<int> signs;
    for (const float first : ts::download(s, ts::at(inputs, 1, 0)))
        signs.push_back(first > 0 ? 1 : 0);

    nn::sequential<T> model(s);
    model.linear(8, 16)
        .activation(activation)
        .linear(16, 16)
        .layer_norm(16)
        .dropout(0.1)
        .linear(16, 2);
    nn::optimizer optimizer(model, nn::adamw{.learning_rate = 0.03}, {.max_norm = 1});
    nn::batches data(s, inputs, ts::upload(s, signs));
    ts::tensor<float, 0> loss;
    const ts::graph step = ts::capture(s, [&] {
        const auto [x, y] = data.template next<T>(32);
        loss = nn::backward(model, optimizer, x, nn::cross_entropy{}, y);
        optimizer.step();
    });
    for (int i = 0; i < 40; ++i) step.replay();
    return ts::item(s, loss) < 0.2F; // a guess would give 0.69
}

} // namespace

int main() {
    const ts::stream s;
    std::printf("%s: dense %d, float %d, half %d, bfloat16 %d\n", ts::default_backend::name,
                int{classifies(s)}, int{learns<float>(s, ts::gelu{})},
                int{learns<ts::half>(s, ts::relu{})}, int{learns<ts::bfloat16>(s, ts::silu{})});
}
