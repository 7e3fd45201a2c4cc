// What the tests of nn share.
#pragma once

#include "support/files.hpp"
#include "support/operand.hpp"

#include <tessel/nn.hpp>

namespace nn = ts::nn;

inline ts::tensor<float, 2> random_rows(const ts::stream& s, dice& d, index_t rows,
                                        index_t columns) {
    const std::vector<double> values = d.uniform(rows * columns, -1, 1);
    return ts::upload(s, std::vector<float>(values.begin(), values.end()), {rows, columns});
}

/// Every number in `entries`, in order.
inline std::vector<double> numbers_in(const ts::state_list& entries) {
    std::vector<double> all;
    for (const ts::state_entry& entry : entries) {
        const std::vector<double> part = entry.get().values<double>();
        all.insert(all.end(), part.begin(), part.end());
    }
    return all;
}

template <class T>
nn::sequential<T> reference_network(const ts::stream& s) {
    nn::sequential<T> model(s);
    model.linear(784, 256)
        .activation(ts::relu{})
        .linear(256, 128)
        .activation(ts::relu{})
        .linear(128, 10);
    model.load(data_path("fashion-mlp.safetensors"));
    return model;
}

/// A small job in which everything that has state takes part.
template <class T>
struct small_job {
    ts::stream s;
    nn::sequential<T> model;
    nn::optimizer<T, nn::adamw> optimizer;
    nn::batches<float, float, 2> data;

    explicit small_job(std::uint64_t seed = 1)
        : model(build(s, seed)),
          optimizer(model, {.learning_rate = 0.01},
                    {.max_norm = 1,
                     .schedule = {3, 20},
                     .scaling = nn::loss_scaling{.initial = 64, .growth_interval = 3}}),
          data(samples(s, seed)) {}

    void step() {
        const auto [x, target] = data.template next<T>(8);
        nn::backward(model, optimizer, x, nn::mse{}, target);
        optimizer.step();
    }

    std::vector<double> numbers() {
        ts::state_list all = model.state();
        ts::append_state(all, "", optimizer.state());
        ts::append_state(all, "", data.state());
        return numbers_in(all);
    }

private:
    static nn::sequential<T> build(const ts::stream& on, std::uint64_t seed) {
        nn::sequential<T> layers(on, seed);
        layers.linear(6, 16).activation(ts::relu{}).dropout(0.25).linear(16, 2);
        return layers;
    }

    static nn::batches<float, float, 2> samples(const ts::stream& on, std::uint64_t seed) {
        dice d(151);
        const auto inputs = random_rows(on, d, 30, 6);
        return {on, inputs, random_rows(on, d, 30, 2), {.seed = seed}};
    }
};
