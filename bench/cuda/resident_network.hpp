#pragma once

#include "cuda/replay.hpp"
#include "network.hpp"

#include <tessel/ops/network.hpp>

namespace bench {

/// A problem on the device.
template <class T>
struct resident {
    ts::stream s;
    ts::tensor<T, 2> x, y;
    std::vector<ts::buffer<T>> parameters;
    ts::dense_layers<T> layers;

    explicit resident(const network_problem& p)
        : x(ts::cast<T>(s, ts::upload(s, p.x, {p.rows, p.layers[0].in}))),
          y(ts::zeros<T>(s, {p.rows, p.layers.back().out})) {
        const auto keep = [&](const floats& values) {
            return parameters.emplace_back(ts::cast<T>(s, ts::upload(s, values))).view();
        };
        for (const auto& layer : p.layers) {
            const auto weights = ts::reshape(keep(layer.weight), {layer.out, layer.in});
            layers.emplace_back(ts::transpose(weights), keep(layer.bias));
        }
    }

    std::vector<float> results() const { return end_of(s, y); }
};

inline void add_case(const group<network_problem>& to, std::int64_t rows,
                     const std::vector<std::int64_t>& widths, int passes = 1) {
    if (small_sizes()) rows = rows / 8192 + 8;
    std::string name = std::to_string(rows) + 'x' + std::to_string(widths[0]);
    double weights = 0;
    for (std::size_t i = 1; i < widths.size(); ++i) {
        name += '-' + std::to_string(widths[i]);
        weights += static_cast<double>(widths[i - 1] * widths[i]);
    }
    to.add_case(name, flops(2 * passes * weights * static_cast<double>(rows)), rows, widths);
}

inline constexpr std::int64_t many = 1 << 20;

} // namespace bench
