// GEMM with 8-bit or 4-bit weights on the integer Tensor Cores.
//
// x is quantised to int8 in blocks of 32, as on the CPU. A single row (a GEMV, as in decoding)
// takes one launch, in which each thread block quantises x into its own shared memory. More rows
// take two: one to quantise x, and one to multiply. In both, a warp works on one panel of 32
// columns. If there are too few panels to fill the device, several warps of a block divide a
// panel's depth and add their sums in shared memory (split-K within a block).
//
// The constants here come from reasoning about occupancy, and have not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/gemm/quantized_mma.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Assigns a thread block's warps: the block takes 2^shift panels, and the warps of each panel
/// divide its depth into slices.
template <int Warps>
struct warp_split {
    int shift = 0;

    /// Takes as many panels for each block as possible, since they share the loads of x, while
    /// still making at least `wanted` blocks.
    warp_split(index_t panels, index_t wanted) {
        while (2 << shift <= Warps && ceil_div(panels, 2 << shift) >= wanted) ++shift;
    }

    TESSEL_INLINE int panels() const { return 1 << shift; }
    __device__ int slices() const { return Warps >> shift; }
    __device__ int panel_of(unsigned warp) const { return warp & (panels() - 1); }
    __device__ int slice_of(unsigned warp) const { return warp >> shift; }
};

/// The epilogue: adds the bias, applies the activation, and drops results outside y.
template <class Out, class Bias, class Activation>
struct quantized_output {
    Out* y;
    index_t stride;
    index_t rows;
    index_t columns;
    const Bias* bias;
    Activation activation;

    __device__ void write(index_t row, index_t column, float sum) const {
        if (row >= rows || column >= columns) return;
        put(y[row * stride + column], activation(bias != nullptr ? sum + bias[column] : sum));
    }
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
    __device__ void multiply(float (&sums)[4], const int8_tile& x) const {
        const unsigned lane = threadIdx.x % warp_size;
        const uint2 steps = x.steps[lane];
        integer_sums exact;
#pragma unroll
        for (int i = 0; i < quads; ++i)
            exact.add(unpacked_block<Bits>(codes[i]), lane / 4 == i ? steps : uint2{});
        for (int i = 0; i < 2; ++i) {
            const float x_scale = x.scales[lane % 4 * 2 + i];
            for (int c = 0; c < 4; ++c) sums[c] += exact.scaled(c, i, x_scale) * scales[i][c];
        }
    }
};

inline constexpr int row_warps = 16;
/// The longest row that this kernel takes. Quantised, it fills 36 KiB of shared memory, which is
/// within the 48 KiB that a kernel gets without opting in.
inline constexpr index_t longest_shared_row = 32768;

/// The kernel for a single row.
template <int Bits, class In, class Output>
__global__ void __launch_bounds__(row_warps* warp_size)
    quantized_row_kernel(const std::byte* weights, quantized_layout layout, const In* x,
                         warp_split<row_warps> split, Output output) {
    extern __shared__ int8_tile rounded_row[];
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
    for (int i = warp; i < runs; i += row_warps)
        quantize_tile(rounded_row[i], x, i * quads + lane / 4, layout.inputs);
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
    if (split.slice_of(warp) != 0) return;
    float sum = 0;
    for (int i = warp; i < row_warps; i += split.panels()) sum += partial[i][lane];
    output.write(0, panel * panel_columns + lane, sum * unpacked_block<Bits>::code_unit);
}

/// Quantises x into tiles, ordered [bands, blocks, band_tiles]. Rows after the last are zeros.
template <class In>
__global__ void quantize_rows_kernel(int8_tile* to, index_t count, int band_tiles, const In* x,
                                     index_t stride, index_t rows, index_t inputs) {
    const index_t blocks = ceil_div(inputs, block_depth);
    for (index_t i = global_thread() / warp_size; i < count; i += grid_threads() / warp_size) {
        const index_t band = i / band_tiles / blocks;
        const index_t row =
            (band * band_tiles + i % band_tiles) * quads + threadIdx.x % warp_size / 4;
        quantize_tile(to[i], x + row * stride, i / band_tiles % blocks, row < rows ? inputs : 0);
    }
}

inline constexpr int band_warps = 8;

/// The kernel for several rows. A warp multiplies a band of `Tiles` x 8 rows by its slice of a
/// panel.
template <int Bits, int Tiles, class Output>
__global__ void __launch_bounds__(band_warps* warp_size, 2)
    quantized_band_kernel(const std::byte* weights, quantized_layout layout,
                          const int8_tile* __restrict__ x, unsigned bands,
                          warp_split<band_warps> split, Output output) {
    const unsigned warp = threadIdx.x / warp_size;
    const unsigned lane = threadIdx.x % warp_size;
    const int blocks = static_cast<int>(layout.blocks());
    // Consecutive thread blocks take the same panels, so that they find the weights in L2.
    const index_t band = blockIdx.x % bands;
    const index_t panel = index_t{blockIdx.x / bands} * split.panels() + split.panel_of(warp);
    const panel_reader<Bits> reader(weights, layout, panel);
    const int length = (blocks + split.slices() - 1) / split.slices();
    const int begin = split.slice_of(warp) * length;
    const int end = panel < layout.panels() ? ::min(begin + length, blocks) : 0;

    float sums[Tiles][4][2] = {};
    x += (band * blocks + begin) * Tiles;
#pragma unroll(Tiles == 2 ? 4 : 1)
    for (int block = begin; block < end; ++block, x += Tiles) {
        const unpacked_block<Bits> w(reader.codes(block));
        const column_scales scales = reader.scales(block);
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
            const float2 x_scales =
                __ldg(reinterpret_cast<const float2*>(x[tile].scales) + lane % 4);
            integer_sums exact;
            exact.add(w, __ldg(x[tile].steps + lane));
            for (int c = 0; c < 4; ++c) {
                sums[tile][c][0] += exact.scaled(c, 0, x_scales.x) * scales[c];
                sums[tile][c][1] += exact.scaled(c, 1, x_scales.y) * scales[c];
            }
        }
    }

    // Two tiles at a time go through shared memory, where the slices are added up and the results
    // are rearranged for coalesced stores. The padding avoids bank conflicts.
    __shared__ float partial[band_warps][2 * quads][panel_columns + 4];
#pragma unroll
    for (int tile = 0; tile < Tiles; tile += 2) {
        if (tile > 0) __syncthreads();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            float* const row = partial[warp][i / 2 * quads + lane % 4 * 2 + i % 2];
            for (int c = 0; c < 4; ++c) row[c * quads + lane / 4] = sums[tile + i / 2][c][i % 2];
        }
        __syncthreads();
#pragma unroll 1
        for (int row = split.slice_of(warp); row < 2 * quads; row += split.slices()) {
            float sum = 0;
#pragma unroll 1
            for (int i = split.panel_of(warp); i < band_warps; i += split.panels())
                sum += partial[i][row][lane];
            output.write((band * Tiles + tile) * quads + row, panel * panel_columns + lane,
                         sum * unpacked_block<Bits>::code_unit);
        }
    }
}

template <int Bits, int Tiles, class In, class Out, class Bias, class Output>
void multiply_bands(queue& q, const quantized_gemm_problem<In, Out, Bias>& p,
                    const Output& output) {
    const index_t bands = ceil_div(p.rows, Tiles * quads);
    const index_t tiles = bands * p.layout.blocks() * Tiles;
    const auto scratch = q.allocate((tiles + 1) * sizeof(int8_tile));
    auto* const rounded = static_cast<int8_tile*>(scratch->data);
    constexpr int threads = band_warps * warp_size;
    if (tiles > 0) {
        launch_kernel(q, quantize_rows_kernel<In>, grid_size(q, ceil_div(tiles, band_warps)),
                      threads, 0, rounded, tiles, Tiles, p.x, p.x_stride, p.rows, p.layout.inputs);
    }
    const index_t panels = p.layout.panels();
    const warp_split<band_warps> split(panels, ceil_div(2 * q.context().info.processors, bands));
    launch_kernel(q, quantized_band_kernel<Bits, Tiles, Output>,
                  static_cast<unsigned>(bands * ceil_div(panels, split.panels())), threads, 0,
                  p.weights, p.layout, rounded, static_cast<unsigned>(bands), split, output);
}

template <int Bits, class In, class Out, class Bias, class Output>
void multiply_codes(queue& q, const quantized_gemm_problem<In, Out, Bias>& p,
                    const Output& output) {
    if (p.rows > 32) return multiply_bands<Bits, 8>(q, p, output);
    if (p.rows > 1 || p.layout.inputs > longest_shared_row)
        return multiply_bands<Bits, 2>(q, p, output);
    // This kernel is limited by memory, and three quarters of the multiprocessors are assumed to be
    // enough to saturate it. Fewer blocks also mean fewer copies of x to load and quantise.
    const warp_split<row_warps> split(p.layout.panels(), q.context().info.processors * 3 / 4);
    launch_kernel(q, quantized_row_kernel<Bits, In, Output>,
                  static_cast<unsigned>(ceil_div(p.layout.panels(), split.panels())),
                  row_warps * warp_size, ceil_div(p.layout.blocks(), quads) * sizeof(int8_tile),
                  p.weights, p.layout, p.x, split, output);
}

/// Queues the GEMM. The result must not be empty.
template <class In, class Out, class Bias, class Activation>
void gemm(queue& q, const quantized_gemm_problem<In, Out, Bias>& p, const Activation& activation) {
    if (p.layout.inputs > INT_MAX)
        fail("dense", "a GPU takes fewer than 2^31 inputs, not ", p.layout.inputs);
    const quantized_output<Out, Bias, Activation> output{
        p.y, p.y_stride, p.rows, p.layout.outputs, p.bias, activation};
    if (p.layout.bits == 4) return multiply_codes<4>(q, p, output);
    multiply_codes<8>(q, p, output);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
