// The training job whose checkpoints are stored here. write.cpp and the tests both build it.
#pragma once

#include <tessel/nn.hpp>

#include <cmath>
#include <vector>

namespace release_1_0_0 {

/// A matrix with element i equal to sin(i), in row-major order.
inline tessel::tensor<float, 2> sines(const tessel::stream& s, int rows, int columns) {
    std::vector<float> values(static_cast<std::size_t>(rows) * columns);
    for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = static_cast<float>(std::sin(static_cast<double>(i)));
    return tessel::upload(s, values, {rows, columns});
}

/// It has every layer that has state.
inline tessel::nn::sequential<float> make_model(const tessel::stream& s, std::uint64_t seed) {
    tessel::nn::sequential<float> model(s, seed);
    model.embedding(5, 4).linear(4, 6).activation(tessel::relu{}).dropout(0.25).layer_norm(6);
    model.residual([](auto& branch) { branch.rms_norm(6).linear(6, 6); }).linear(6, 2);
    return model;
}

/// The model's input: a column of ids.
inline tessel::tensor<tessel::index_t, 2> ids(const tessel::stream& s) {
    return tessel::upload(s, std::vector<tessel::index_t>{3, 0, 4, 1, 2, 2, 0, 4, 3, 1}, {10, 1});
}

template <class Rule>
struct job {
    tessel::nn::sequential<float> model;
    tessel::nn::optimizer<float, Rule> optimizer;
    tessel::nn::batches<tessel::index_t, float, 2> data;
    int epoch = 0;

    job(const tessel::stream& s, const Rule& rule, std::uint64_t seed)
        : model(make_model(s, seed)),
          optimizer(model, rule,
                    {.schedule = {2, 10},
                     .scaling = tessel::nn::loss_scaling{.initial = 64, .growth_interval = 2}}),
          data(s, ids(s), sines(s, 10, 2), {.seed = seed}) {}

    void train(int steps) {
        for (int i = 0; i < steps; ++i) {
            const auto [x, target] = data.template next<tessel::index_t>(4);
            tessel::nn::backward(model, optimizer, x, tessel::nn::mse{}, target);
            optimizer.step();
        }
    }
};

} // namespace release_1_0_0
