// Whole networks, through the model class that users call.

#include "network.hpp"

#include <tessel/nn.hpp>

namespace bench {
namespace {

namespace ts = tessel;

job tessel_network(const network_problem& p) {
    const ts::stream s;
    const auto model = std::make_shared<ts::nn::sequential<float>>(s);
    for (const auto& layer : p.layers) {
        model->linear(layer.in, layer.out);
        if (&layer != &p.layers.back()) model->activation(ts::relu{});
    }
    const auto parameters = model->parameters();
    for (std::size_t i = 0; i < p.layers.size(); ++i) {
        ts::copy(s, parameters[2 * i].master(), ts::upload(s, p.layers[i].weight));
        ts::copy(s, parameters[2 * i + 1].master(), ts::upload(s, p.layers[i].bias));
    }
    const auto x = share(ts::upload(s, p.x, {p.rows, p.layers[0].in}));
    return {.run = [=] { (*model)(*x); },
            .result = [=]() -> std::vector<float> { return ts::download(s, (*model)(*x)); }};
}

const registration added([] {
    for (const std::int64_t rows : {1, 64, small_sizes() ? 100 : 10'000}) {
        add_network_case(rows, {784, 256, 128, 10});
    }
    add_network_case(small_sizes() ? 100 : 1 << 18, {32, 64, 64, 64, 4});
    networks.add("tessel", tessel_network);
});

} // namespace
} // namespace bench
