#pragma once

#include "network.hpp"

#include <tessel/ops/network.hpp>
#include <tessel/tessel.hpp>

namespace bench {

namespace ts = tessel;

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
};

/// Replays `calls(resident)` as a graph, as the PyTorch script does.
template <class Resident, class Calls>
void add_graph(const group<network_problem>& to, const std::string& name, Calls calls) {
    to.add(name, [=](const network_problem& p) {
        const auto r = std::make_shared<Resident>(p);
        calls(*r);
        const ts::graph graph = ts::capture(r->s, [&] { calls(*r); });
        return job{.run = [=] { graph.replay(); },
                   .wait = [=] { r->s.synchronize(); },
                   .result = [=]() -> std::vector<float> {
                       const auto last =
                           ts::slice(r->y, 0, p.rows - std::min<ts::index_t>(p.rows, 1000), p.rows);
                       return ts::download(r->s, ts::cast<float>(r->s, last));
                   }};
    });
}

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
