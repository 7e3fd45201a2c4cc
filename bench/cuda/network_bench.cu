// Fused networks beside the same layers through cuBLASLt, and every shape of tile beside the
// chosen.

#include "network.hpp"

#include <tessel/nn/sequential.hpp>
#include <tessel/runtime/graph.hpp>

namespace bench {
namespace {

namespace ts = tessel;
namespace gpu = ts::detail::gpu;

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

void add_case(const group<network_problem>& to, std::int64_t rows,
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

constexpr std::int64_t many = 1 << 20;

template <class T>
void add_inference(const group<network_problem>& to) {
    for (const std::int64_t rows : {std::int64_t{256}, many / 64, many})
        add_case(to, rows, {32, 64, 64, 64, 4});
    add_case(to, many, {64, 64, 64, 64, 64});
    add_case(to, many, {32, 128, 128, 128, 4});
    for (const auto when : {ts::fusion::when_faster, ts::fusion::never}) {
        add_graph<resident<T>>(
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
        add_graph<resident_model>(
            to, when == ts::fusion::never ? "layers" : "tessel", [=](auto& r) {
                const auto pass = r.model.set_fusion(when).forward({r.s, /*training=*/true}, r.x);
                pass.backward(pass.output);
                ts::copy(r.s, r.y, pass.output);
            });
    }
}

/// Columns named for a warp's rows and a block's warps.
template <int Width, int RowTiles>
void add_tiles(const group<network_problem>& to) {
    using shape = gpu::warp_shape<Width, RowTiles>;
    for (const int warps : {shape::most_warps, shape::most_warps - 4}) {
        const auto name = std::to_string(shape::rows) + "r" + std::to_string(warps) + "w";
        add_graph<resident<ts::half>>(to, name, [=](resident<ts::half>& r) {
            const auto pass = ts::detail::pass_of(r.y.view(), ts::detail::read_only(r.x), r.layers,
                                                  ts::fusion::whenever_possible);
            if (!gpu::launch_network<shape>(queue_of(r.s), pass, {},
                                            gpu::forward_steps<ts::relu, ts::identity>{}, warps))
                throw std::runtime_error("the network does not fit");
        });
    }
}

template <int Width, int... RowTiles>
void add_sweep(const group<network_problem>& to) {
    add_case(to, many, {32, Width, Width, Width, 4});
    add_case(to, many, {Width, Width, Width, Width});
    add_graph<resident<ts::half>>(
        to, "tessel", [](auto& r) { ts::network(r.s, r.y, r.x, r.layers, ts::relu{}); });
    (add_tiles<Width, RowTiles>(to), ...);
}

const registration added([] {
    add_inference<ts::half>({"network-f16", 4e-3});
    add_inference<ts::bfloat16>({"network-bf16", 3e-2});
    add_training({"network-training", 4e-3});
    add_sweep<64, 1, 2, 4>({"network-tiles-64", 4e-3});
    add_sweep<128, 1, 2>({"network-tiles-128", 4e-3});
});

} // namespace
} // namespace bench
