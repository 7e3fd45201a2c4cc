// One row times quantised weights (a GEMV, as in decoding), in one launch.
//
// Each thread block quantises x into its own shared memory, and each warp then streams its slice of
// a panel from global memory straight into registers. The weights are the left operand of the mma.
// Lane m of quad q receives the sums of columns q, q + 8, q + 16 and q + 24.
//
// The constants here come from reasoning about occupancy, and have not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/gemm/quantized_panels.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Eight consecutive blocks of x, quantised, in the order in which lanes load them.
struct int8_run {
    uint2 steps[warp_size];
    float scales[quads];
};

/// Eight consecutive blocks of a panel. All are loaded before any is used, to keep loads in flight.
template <int Bits>
struct weight_run {
    packed_block<Bits> codes[quads];
    column_scales scales[2];

    __device__ void load(const panel_reader<Bits>& panel, int run, int blocks) {
#pragma unroll
        for (int i = 0; i < quads; ++i) {
            const int block = run * quads + i;
            codes[i] = block < blocks ? panel.codes(block) : packed_block<Bits>{};
        }
        for (int i = 0; i < 2; ++i) {
            const int block = run * quads + threadIdx.x % 4 * 2 + i;
            scales[i] = block < blocks ? panel.scales(block) : column_scales{};
        }
    }

    /// An mma multiplies eight rows, but there is only one. So x's eight blocks act as the eight
    /// rows, and row i is zero except against block i of the weights. Every lane then ends with a
    /// useful sum, and no byte is loaded twice.
    __device__ void multiply(float (&sums)[4], const int8_run& x) const {
        const unsigned lane = threadIdx.x % warp_size;
        const uint2 steps = x.steps[lane];
        integer_sums exact[2];
#pragma unroll
        for (int i = 0; i < quads; ++i) {
            const unpacked_block<Bits> w(codes[i]);
            for (int c = 0; c < 2; ++c)
                exact[c].add(w.steps[2 * c], w.steps[2 * c + 1], lane / 4 == i ? steps : uint2{});
        }
        for (int i = 0; i < 2; ++i) {
            const block_scale x_scale = integer_sums::scale_of(x.scales[lane % 4 * 2 + i]);
            for (int c = 0; c < 4; ++c)
                sums[c] += exact[c / 2].scaled(c % 2, i, x_scale) * scales[i][c];
        }
    }
};

inline constexpr int row_warps = 16;
/// The longest row that this kernel takes. Quantised, it fills 36 KiB of shared memory, which is
/// within the 48 KiB that a kernel gets without opting in.
inline constexpr index_t longest_shared_row = 32768;

/// The kernel for a single row.
template <int Bits, class In, class Output>
__global__ void __launch_bounds__(row_warps* warp_size, 1)
    quantized_row_kernel(const std::byte* weights, quantized_layout layout, const In* x,
                         warp_split<row_warps> split, Output output) {
    extern __shared__ int8_run rounded_row[];
    __shared__ float partial[row_warps][panel_columns];
    const unsigned warp = threadIdx.x / warp_size;
    const unsigned lane = threadIdx.x % warp_size;
    const int blocks = static_cast<int>(layout.blocks());
    const int runs = (blocks + quads - 1) / quads;
    const index_t panel = index_t{blockIdx.x} * split.panels() + split.panel_of(warp);
    const panel_reader<Bits> reader(weights, layout, panel);

    // Load the first weights now, so that their latency overlaps the quantisation of x.
    int run = panel < layout.panels() ? split.slice_of(warp) : runs;
    weight_run<Bits> w;
    w.load(reader, run, blocks);
    for (int i = warp; i < runs; i += row_warps) {
        const int8_block block = quantize_block(x, i * quads + lane / 4, layout.inputs);
        rounded_row[i].steps[lane] = block.steps;
        if (lane % 4 == 0) rounded_row[i].scales[lane / 4] = block.scale;
    }
    __syncthreads();

    float sums[4] = {};
    while (run < runs) {
        w.multiply(sums, rounded_row[run]);
        run += split.slices();
        if (run < runs) w.load(reader, run, blocks);
    }
    for (int c = 0; c < 4; ++c) {
        sums[c] += __shfl_xor_sync(whole_warp, sums[c], 1);
        sums[c] += __shfl_xor_sync(whole_warp, sums[c], 2);
        if (lane % 4 == 0) partial[warp][c * quads + lane / 4] = sums[c];
    }
    __syncthreads();
    const index_t column = panel * panel_columns + lane;
    if (split.slice_of(warp) != 0 || column >= layout.outputs) return;
    float sum = 0;
    for (int i = warp; i < row_warps; i += split.panels()) sum += partial[i][lane];
    output.write(0, column,
                 sum * unpacked_block<Bits>::code_unit + output.addend_of(0, column) +
                     output.bias_of(column));
}

template <int Bits, class In, class Out, class Bias, class Output>
void multiply_row(queue& q, const quantized_gemm_problem<In, Out, Bias>& p, const Output& output) {
    // This kernel is limited by memory, and three quarters of the multiprocessors are assumed to be
    // enough to saturate it. Fewer blocks also mean fewer copies of x to load and quantise.
    const auto split =
        warp_split<row_warps>::filling(p.layout.panels(), q.context().info.processors * 3 / 4);
    launch_kernel(q, quantized_row_kernel<Bits, In, Output>,
                  static_cast<unsigned>(ceil_div(p.layout.panels(), split.panels())),
                  row_warps * warp_size, ceil_div(p.layout.blocks(), quads) * sizeof(int8_run),
                  p.weights, p.layout, p.x, split, output);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
