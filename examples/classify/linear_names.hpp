// Finds the layers in the state_dict of a Sequential of Linear layers.
#pragma once

#include <tessel/io/array_file.hpp>

#include <algorithm>
#include <set>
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

inline std::string without_numbers(std::string name) {
    std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
    return name;
}

/// Adds to `orders`, until it has two, the ways to extend `chain` by all the other `layers`. Layers
/// whose names differ only in a number keep the order in which they are listed.
inline void find_chains(const tessel::array_file& file, const std::vector<std::string>& layers,
                        tessel::index_t inputs, std::vector<std::string>& chain,
                        std::vector<std::vector<std::string>>& orders) {
    if (chain.size() == layers.size()) orders.push_back(chain);
    std::set<std::string> families;
    for (const std::string& layer : layers) {
        if (orders.size() > 1 || std::find(chain.begin(), chain.end(), layer) != chain.end())
            continue;
        const auto& shape = file.info(layer + "weight").shape;
        if (!families.insert(without_numbers(layer)).second || shape[1] != inputs) continue;
        chain.push_back(layer);
        find_chains(file, layers, shape[0], chain, orders);
        chain.pop_back();
    }
}

/// The layers' prefixes, such as "0.", in the order in which they take `inputs` values to logits.
inline std::vector<std::string> linear_names(const tessel::array_file& file,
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

    // A file keeps no order, so the names and shapes must allow only one.
    std::vector<std::vector<std::string>> orders;
    std::vector<std::string> chain;
    find_chains(file, layers, inputs, chain, orders);
    if (orders.empty()) {
        refuse("its layers do not form a chain that takes " + std::to_string(inputs) + " values");
    }
    if (orders.size() > 1) {
        refuse(
            "its layers fit together in several orders; name them by number, as Sequential does");
    }
    return orders[0];
}

} // namespace example
