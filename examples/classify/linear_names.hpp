// Finds the layers in the state_dict of a Sequential of Linear layers.
#pragma once

#include <tessel/io/safetensors.hpp>

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

/// `name` with its numbers padded, so that "2.weight" sorts before "10.weight".
inline std::string padded_numbers(const std::string& name) {
    std::string key;
    for (std::size_t i = 0; i < name.size();) {
        const std::size_t digits =
            std::min(name.find_first_not_of("0123456789", i), name.size()) - i;
        if (digits > 0) key.append(20 - std::min<std::size_t>(digits, 20), '0');
        key += name.substr(i, std::max<std::size_t>(digits, 1));
        i += std::max<std::size_t>(digits, 1);
    }
    return key;
}

/// The layers' prefixes, such as "0.", in the order in which they take `inputs` values to logits.
inline std::vector<std::string> linear_names(const tessel::safetensors_file& file,
                                             tessel::index_t inputs) {
    const auto refuse = [&](const std::string& why) {
        throw std::runtime_error(file.path() + ": " + why);
    };
    std::vector<std::string> layers;
    for (const std::string& name : file.names()) {
        const std::string prefix = name.substr(0, name.rfind('.') + 1);
        const auto& shape = file.info(name).shape;
        if (name == prefix + "weight" && shape.size() == 2) {
            layers.push_back(prefix);
        } else if (name != prefix + "bias" || shape.size() != 1 ||
                   !file.contains(prefix + "weight")) {
            refuse(name + " (" + to_string(file.info(name)) + ") is not part of a Linear layer");
        }
    }
    if (layers.empty()) refuse("there is no Linear layer in it");
    std::sort(layers.begin(), layers.end(),
              [](const auto& a, const auto& b) { return padded_numbers(a) < padded_numbers(b); });

    // Layers with names instead of numbers come in no order: take the next one that fits.
    for (auto next = layers.begin(); next != layers.end(); ++next) {
        const auto fitting = std::find_if(next, layers.end(), [&](const std::string& layer) {
            return file.info(layer + "weight").shape[1] == inputs;
        });
        if (fitting == layers.end()) {
            refuse(*next + "weight is " + to_string(file.info(*next + "weight")) +
                   ", but its input has " + std::to_string(inputs) + " values");
        }
        std::rotate(next, fitting, fitting + 1);
        inputs = file.info(*next + "weight").shape[0];
    }
    return layers;
}

} // namespace example
