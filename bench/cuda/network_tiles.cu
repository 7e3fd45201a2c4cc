// Every tile shape of the fused network kernel, beside the one that the library chooses. No public
// call picks a tile, so this tuning tool uses the back end's internals and is a program of its own.

#include "cuda/resident_network.hpp"

namespace bench {
namespace {

namespace gpu = ts::detail::gpu;

/// Columns named for a warp's rows and a block's warps.
template <int Width, int RowTiles>
void add_tiles(const group<network_problem>& to) {
    using shape = gpu::warp_shape<Width, RowTiles>;
    for (const int warps : {shape::most_warps, shape::most_warps - 4}) {
        const auto name = std::to_string(shape::rows) + "r" + std::to_string(warps) + "w";
        add_replay<resident<ts::half>>(to, name, [=](resident<ts::half>& r) {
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
    add_replay<resident<ts::half>>(
        to, "tessel", [](auto& r) { ts::network(r.s, r.y, r.x, r.layers, ts::relu{}); });
    (add_tiles<Width, RowTiles>(to), ...);
}

const registration added([] {
    add_sweep<64, 1, 2, 4>({"network-tiles-64", 4e-3});
    add_sweep<128, 1, 2>({"network-tiles-128", 4e-3});
});

} // namespace
} // namespace bench
