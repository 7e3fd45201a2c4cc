// What the tests of modules share.
#pragma once

#include "ndarray/arrays.hpp"
#include "support/models.hpp"

#include <tessel/modules.hpp>

namespace modules = ts::modules;

inline ndarray sample_floats(const ts::stream& s, const ts::array_shape& shape,
                             std::uint64_t sequence = 0) {
    return ts::normal(s, shape, {7, sequence}, {.type = ts::dtype::f32});
}

inline std::vector<std::string> names_in(const ts::state_list& entries) {
    std::vector<std::string> names;
    for (const ts::state_entry& entry : entries) names.push_back(entry.name);
    std::sort(names.begin(), names.end());
    return names;
}

inline std::vector<double> gradients_of(const nn::module& model) {
    std::vector<double> all;
    for (const auto& p : model.parameters()) {
        if (!p.trainable()) continue;
        const std::vector<double> part = p.gradient().values<double>();
        all.insert(all.end(), part.begin(), part.end());
    }
    return all;
}

struct two_layers : nn::module {
    using module::module;

    modules::linear hidden{child("hidden"), 32, 12};
    modules::linear head{child("head"), 12, 3};

    ndarray operator()(const ndarray& x) const {
        return head(hidden(x, {.activation = ts::silu{}}));
    }
};

/// It has every kind of state: parameters, buffers and random keys.
struct stateful_block : nn::module {
    using module::module;

    modules::linear fc{child("fc"), 6, 6};
    modules::batch_norm norm{child("norm"), 6};
    modules::dropout drop{child("drop"), 0.25};

    ndarray operator()(const ndarray& x) const { return drop(ts::tanh(norm(fc(x)))) + x; }
};
