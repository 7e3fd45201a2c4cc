// Tile shapes of the Tensor Core attention kernel. A case is named QUERIESxKEYS. A column named
// 32r64k4w has 32 rows for each warp, 64 keys in a tile, and 4 warps in a block.

#include "cuda/replay.hpp"

#include <tessel/ops/attention.hpp>

namespace bench::attention_tiles {
namespace {

namespace internal = ts::detail;
namespace gpu = internal::gpu;
using ts::index_t;

constexpr index_t query_heads = 32, key_heads = 8;
constexpr float scale = 0.125F;

struct sizes {
    index_t queries, keys, head_size;
};

template <class T>
struct heads {
    ts::stream s;
    sizes n;
    ts::tensor<T, 4> q = random_tensor<T>(s, 1, ts::dims{1, query_heads, n.queries, n.head_size});
    ts::tensor<T, 4> k = random_tensor<T>(s, 2, ts::dims{1, key_heads, n.keys, n.head_size});
    ts::tensor<T, 4> v = random_tensor<T>(s, 3, k.shape()), y{s, q.shape()};

    explicit heads(const sizes& extents) : n(extents) {}

    std::vector<float> results() const { return end_of(s, y); }

    internal::attention_problem<T, T> problem() {
        const auto input = [](const auto& x) {
            return internal::heads_of(internal::typed(internal::read_only(x)));
        };
        const internal::index_guard positions(queue_of(s).fault(), "the position", n.keys);
        return {{1, key_heads, query_heads / key_heads, n.queries, n.head_size, n.keys, nullptr,
                 positions, scale, /*tf32=*/true},
                internal::heads_of(internal::typed(y.view())),
                input(q),
                input(k),
                input(v)};
    }
};

/// A tile that this device cannot run gets no column.
template <class T, class Tile>
void add_tile(const group<sizes>& to) {
    if (!gpu::admit_attention_tile<T, Tile>(queue_of(ts::stream()), Tile::rows)) return;
    const auto name = std::to_string(Tile::warp_rows) + 'r' + std::to_string(Tile::keys) + 'k' +
                      std::to_string(Tile::threads / gpu::warp_size) + 'w';
    add_replay<heads<T>>(
        to, name, [](heads<T>& h) { gpu::attend_with_mma<Tile>(queue_of(h.s), h.problem()); });
}

template <class T, int Width, class... Tiles>
void add_sweep(const char* name) {
    const group<sizes> to{name, 2e-2};
    std::vector<sizes> cases{{1, 32768, Width}, {512, 512, Width}, {4096, 4096, Width}};
    if (small_sizes()) cases = {{5, 40, Width}};
    for (const sizes& n : cases) {
        const index_t scores = n.queries * (2 * n.keys - n.queries + 1) / 2;
        to.add_case(std::to_string(n.queries) + 'x' + std::to_string(n.keys),
                    flops(4 * static_cast<double>(query_heads * Width * scores)), n);
    }
    add_replay<heads<T>>(to, "tessel", [](heads<T>& h) {
        ts::causal_attention(h.s, h.y, h.q, h.k, h.v, {.scale = scale, .tf32 = true});
    });
    (add_tile<T, Tiles>(to), ...);
}

template <int Width, int WarpRows, int Keys, int Warps = 4>
using tile = gpu::attention_tile<Width, WarpRows, Keys, Warps>;

const registration added([] {
    using ts::half;
    add_sweep<half, 64, tile<64, 16, 64>, tile<64, 32, 64>, tile<64, 32, 64, 8>>(
        "attention-tiles-f16-64");
    add_sweep<half, 128, tile<128, 16, 64>, tile<128, 16, 64, 8>, tile<128, 32, 32>,
              tile<128, 32, 64>>("attention-tiles-f16-128");
    add_sweep<half, 256, tile<256, 16, 32>, tile<256, 16, 64>, tile<256, 16, 32, 8>>(
        "attention-tiles-f16-256");
    add_sweep<float, 128, tile<128, 16, 32>, tile<128, 16, 32, 8>, tile<128, 32, 16>,
              tile<128, 32, 32>>("attention-tiles-tf32-128");
});

} // namespace
} // namespace bench::attention_tiles
