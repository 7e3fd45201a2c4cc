#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace bench {

/// Dense layers with biases, and relu after all but the last. Weights are stored [out, in].
struct network_problem {
    struct layer {
        std::int64_t in, out;
        floats weight, bias;
    };

    std::int64_t rows;
    floats x;
    std::vector<layer> layers;

    network_problem(std::int64_t batch, const std::vector<std::int64_t>& widths)
        : rows(batch), x(random_floats(batch * widths[0], 1)) {
        for (unsigned i = 1; i < widths.size(); ++i) {
            const std::int64_t in = widths[i - 1];
            const std::int64_t out = widths[i];
            layers.push_back(
                {in, out, random_floats(in * out, 2 * i), random_floats(out, 2 * i + 1)});
            for (float& w : layers.back().weight) w /= std::sqrt(static_cast<float>(in));
        }
    }
};

inline constexpr group<network_problem> networks{"network"};

/// The case is named as "64x784-256-10", which is how the scripts learn its shape.
inline void add_network_case(std::int64_t rows, const std::vector<std::int64_t>& widths) {
    std::string name = std::to_string(rows) + 'x' + std::to_string(widths[0]);
    double weights = 0;
    for (std::size_t i = 1; i < widths.size(); ++i) {
        name += '-' + std::to_string(widths[i]);
        weights += static_cast<double>(widths[i - 1] * widths[i]);
    }
    networks.add_case(name, flops(2 * weights * static_cast<double>(rows)), rows, widths);
}

} // namespace bench
