// Bands and warp splits of the kernel for several rows of quantised weights. A column named 64r2b4s
// has bands of 64 rows, 2 blocks in a warp's stage, and 4 slices of the depth.

#include "cuda/replay.hpp"

#include <tessel/ops/quantize.hpp>

namespace bench::quantized_tiles {
namespace {

namespace gpu = ts::detail::gpu;
using bf16 = ts::bfloat16;
using ts::index_t;

struct sizes {
    index_t m, k, n;
};

template <int Bits>
struct layer {
    ts::stream s;
    ts::tensor<bf16, 2> x, y;
    ts::quantized<> w;

    explicit layer(const sizes& e)
        : x(random_tensor<bf16>(s, 1, ts::dims{e.m, e.k})), y(s, {e.m, e.n}),
          w(ts::quantize(s, random_tensor<bf16>(s, 2, ts::dims{e.k, e.n}), {.bits = Bits})) {}

    std::vector<float> results() const { return end_of(s, y); }

    ts::detail::quantized_gemm_problem<bf16, bf16, bf16> problem() {
        return {reinterpret_cast<const std::byte*>(w.storage().data()),
                w.format().layout(),
                x.extent(0),
                x.data(),
                x.extent(1),
                y.data(),
                y.extent(1),
                nullptr};
    }
};

template <int Bits, class Shape>
void add_band(const group<sizes>& to) {
    for (gpu::warp_split<gpu::band_warps> split; split.slices() > 0; ++split.shift) {
        if (split.slices() > Shape::most_slices) continue;
        const auto name = std::to_string(Shape::rows) + 'r' + std::to_string(Shape::depth) + 'b' +
                          std::to_string(split.slices()) + 's';
        add_replay<layer<Bits>>(to, name, [=](layer<Bits>& l) {
            const auto p = l.problem();
            gpu::multiply_bands<Bits, Shape>(queue_of(l.s), p,
                                             gpu::quantized_output(p, ts::identity{}), split);
        });
    }
}

template <int Bits, class... Shapes>
void add_sweep(const char* name, std::vector<sizes> cases) {
    const group<sizes> to{name, 1e-2};
    if (small_sizes()) cases = {{20, 96, 48}};
    for (const sizes& e : cases) {
        to.add_case(std::to_string(e.m) + 'x' + std::to_string(e.k) + 'x' + std::to_string(e.n),
                    flops(2 * static_cast<double>(e.m * e.k * e.n)), e);
    }
    add_replay<layer<Bits>>(to, "tessel", [](layer<Bits>& l) { ts::dense(l.s, l.y, l.x, l.w); });
    (add_band<Bits, Shapes>(to), ...);
}

template <int Bits>
void add_sweeps(const char* batches, const char* prompts) {
    using gpu::band_shape;
    add_sweep<Bits, gpu::short_band, band_shape<16, 2, 3>, band_shape<32, 2, 2>>(
        batches, {{16, 8192, 28672}, {32, 4096, 4096}});
    add_sweep<Bits, gpu::medium_band, band_shape<64, 1, 2>, gpu::tall_band, band_shape<128, 1, 1>>(
        prompts, {{64, 4096, 4096}, {512, 4096, 4096}, {2048, 4096, 14336}});
}

const registration added([] {
    add_sweeps<4>("int4-batch-tiles", "int4-prompt-tiles");
    add_sweeps<8>("int8-batch-tiles", "int8-prompt-tiles");
});

} // namespace
} // namespace bench::quantized_tiles
