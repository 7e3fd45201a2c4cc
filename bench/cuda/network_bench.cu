// Fused networks beside the same layers through cuBLASLt.

#include "cuda/resident_network.hpp"

#include <tessel/nn/sequential.hpp>

namespace bench {
namespace {

struct resident_model : resident<ts::half> {
    ts::nn::sequential<ts::half> model{s};

    explicit resident_model(const network_problem& p) : resident(p) {
        for (const auto& layer : p.layers) {
            if (&layer != &p.layers.front()) model.activation(ts::relu{});
            model.linear(layer.in, layer.out);
        }
        auto values = parameters.begin();
        for (const auto& parameter : model.parameters())
            ts::copy(s, parameter.compute_copy(), *values++);
    }
};

template <class T>
void add_inference(const group<network_problem>& to) {
    for (const std::int64_t rows : {std::int64_t{256}, many / 64, many})
        add_case(to, rows, {32, 64, 64, 64, 4});
    add_case(to, many, {64, 64, 64, 64, 64});
    add_case(to, many, {32, 128, 128, 128, 4});
    for (const auto when : {ts::fusion::when_faster, ts::fusion::never}) {
        add_replay<resident<T>>(
            to, when == ts::fusion::never ? "layers" : "tessel", [=](resident<T>& r) {
                ts::network(r.s, r.y, r.x, r.layers, ts::relu{}, ts::identity{}, {when});
            });
    }
}

/// A forward and a backward pass, with the output as its own gradient.
void add_training(const group<network_problem>& to) {
    for (const std::int64_t rows : {many / 256, many / 4}) {
        add_case(to, rows, {32, 64, 64, 64, 4}, 3);
        add_case(to, rows, {32, 128, 128, 128, 4}, 3);
    }
    for (const auto when : {ts::fusion::when_faster, ts::fusion::never}) {
        add_replay<resident_model>(
            to, when == ts::fusion::never ? "layers" : "tessel", [=](auto& r) {
                const auto pass = r.model.set_fusion(when).forward({r.s, /*training=*/true}, r.x);
                pass.backward(pass.output);
                ts::copy(r.s, r.y, pass.output);
            });
    }
}

const registration added([] {
    add_inference<ts::half>({"network-f16", 4e-3});
    add_inference<ts::bfloat16>({"network-bf16", 3e-2});
    add_training({"network-training", 4e-3});
});

} // namespace
} // namespace bench
