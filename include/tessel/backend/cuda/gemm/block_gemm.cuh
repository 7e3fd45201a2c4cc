// GEMM with weights in a block format on the integer Tensor Cores, in two launches.
//
// The first kernel quantises x into tiles of 8 rows by 32 inputs, laid out as the right operand of
// an mma. In the second, a warp multiplies a few such tiles by a slice of the depth of one panel,
// and the warps of a panel add their sums in shared memory. The weights are the left operand, and
// go straight from global memory to registers: quad q takes columns 4 q to 4 q + 3, whose words in
// a plane are one 16-byte load. quantized_mma.cuh explains the quads and the integer sums.
//
// The tiles come from counting registers, and have not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/gemm/quantized_panels.cuh>
#include <tessel/backend/shared/block_layout.hpp>
#include <tessel/core/any_activation.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD::low_bit {

inline constexpr int product_warps = 8;
inline constexpr int product_threads = product_warps * warp_size;

/// One block of 8 rows of x, quantised. Quad q holds row q.
struct rounded_tile {
    uint2 steps[warp_size];
    float2 factors[quads]; // each row's scale, and the sum of its rounded values
};

/// A warp takes one block of 8 rows at a time. `to` is [tiles, blocks], padded with rows of zeros.
template <class In>
__global__ void __launch_bounds__(product_threads)
    round_rows_kernel(rounded_tile* to, index_t count, index_t blocks, const In* x, index_t stride,
                      index_t rows) {
    const unsigned lane = threadIdx.x % warp_size;
    for (index_t i = global_thread() / warp_size; i < count; i += grid_threads() / warp_size) {
        const index_t row = i / blocks * quads + lane / 4;
        const int8_block block =
            quantize_block(x + row * stride, i % blocks, row < rows ? blocks * block_depth : 0);
        int sum = 0;
        for (int shift = 0; shift < 32; shift += 8) {
            sum += static_cast<std::int8_t>(block.steps.x >> shift) +
                   static_cast<std::int8_t>(block.steps.y >> shift);
        }
        sum += __shfl_xor_sync(whole_warp, sum, 1);
        sum += __shfl_xor_sync(whole_warp, sum, 2);
        to[i].steps[lane] = block.steps;
        if (lane % 4 == 0)
            to[i].factors[lane / 4] = {block.scale, block.scale * static_cast<float>(sum)};
    }
}

/// A lane's part of a block of weights, as it lies in memory.
template <int Bits>
struct stored_block {
    uint4 planes[Bits == 4 ? 1 : (Bits == 6 ? 3 : 2)];
    uint2 scales;
    uint2 offsets;
    uint4 multipliers;

    __device__ void load(const std::byte* panel, const block_layout& layout, index_t block) {
        const unsigned quad = threadIdx.x % warp_size / 4;
        const unsigned step = threadIdx.x % 4;
        const auto* const words =
            reinterpret_cast<const uint4*>(panel + layout.planes_offset(block));
        planes[0] = __ldg(words + step * quads + quad);
        if constexpr (Bits > 4)
            planes[1] = __ldg(words + (Bits == 8 ? step + 4 : 4) * quads + quad);
        if constexpr (Bits == 6) planes[2] = __ldg(words + 5 * quads + quad);
        const auto* const header =
            reinterpret_cast<const uint2*>(panel + layout.header_offset(block));
        scales = __ldg(header + quad);
        if (layout.scheme.has_offset) offsets = __ldg(header + quads + quad);
        if (layout.scheme.has_superblocks) multipliers = __ldg(words - 4 + quad % 4);
    }
};

/// The same as signed bytes and floats, for each of the quad's four columns.
template <int Bits>
struct decoded_block {
    uint2 steps[4];
    float scales[4];
    float others[4]; // the offsets or, for 6 bits, the scales of the block's second half

    __device__ decoded_block(const stored_block<Bits>& stored, const block_scheme& scheme) {
        const int step = threadIdx.x % 4;
        const int side = threadIdx.x % warp_size / 16;
#pragma unroll
        for (int c = 0; c < 4; ++c) {
            steps[c] = {codes(stored, c, step, 0, scheme), codes(stored, c, step, 1, scheme)};
            scales[c] = half_of(stored.scales, c);
            others[c] = Bits == 6 ? scales[c] : half_of(stored.offsets, c);
            if (!scheme.has_superblocks) continue;
            const std::uint32_t pair = word_of(stored.multipliers, c) >> 16 * side;
            scales[c] *= static_cast<std::int8_t>(pair);
            others[c] *= static_cast<std::int8_t>(pair >> 8);
        }
    }

private:
    __device__ static std::uint32_t word_of(const uint4& four, int c) {
        return c == 0 ? four.x : c == 1 ? four.y : c == 2 ? four.z : four.w;
    }

    __device__ static float half_of(const uint2& four, int c) {
        return half::from_bits(static_cast<std::uint16_t>((c < 2 ? four.x : four.y) >> c % 2 * 16));
    }

    /// Step `step + 4 * side` of a column.
    __device__ static std::uint32_t codes(const stored_block<Bits>& stored, int c, int step,
                                          int side, const block_scheme& scheme) {
        constexpr std::uint32_t signs = 0x80808080U;
        if constexpr (Bits == 8) {
            return word_of(stored.planes[side], c) ^ signs;
        } else {
            std::uint32_t four = word_of(stored.planes[0], c) >> 4 * side & low_nibble_mask;
            if constexpr (Bits > 4) {
                const std::uint32_t high = word_of(stored.planes[Bits == 6 ? 1 + side : 1], c);
                four |= high >> high_shift(Bits, step + 4 * side) << 4 & high_mask(Bits);
            }
            // Adding 128 first keeps a byte from borrowing from the next.
            return (four + (signs - scheme.zero_code() * 0x01010101U)) ^ signs;
        }
    }
};

/// Adds one block to a lane's sums, which are for rows 2 m and 2 m + 1 of the tile.
template <int Bits>
__device__ void add_block(float (&sums)[2][4], const decoded_block<Bits>& w, const rounded_tile& x,
                          bool has_offset) {
    const uint2 steps = x.steps[threadIdx.x % warp_size];
    const float4 both = reinterpret_cast<const float4*>(x.factors)[threadIdx.x % 4];
    const block_scale x_scales[2] = {integer_sums::scale_of(both.x),
                                     integer_sums::scale_of(both.z)};
    const auto add = [&](uint2 inputs, const float (&scales)[4]) {
#pragma unroll
        for (int c = 0; c < 4; c += 2) {
            integer_sums exact;
            exact.add(w.steps[c], w.steps[c + 1], inputs);
#pragma unroll
            for (int i = 0; i < 4; ++i)
                sums[i / 2][c + i % 2] +=
                    exact.scaled(i % 2, i / 2, x_scales[i / 2]) * scales[c + i % 2];
        }
    };
    if constexpr (Bits == 6) {
        add({steps.x, 0}, w.scales);
        add({0, steps.y}, w.others);
    } else {
        add(steps, w.scales);
        if (!has_offset) return;
#pragma unroll
        for (int i = 0; i < 8; ++i)
            sums[i / 4][i % 4] += (i < 4 ? both.y : both.w) * w.others[i % 4];
    }
}

/// A thread block takes `Tiles` tiles of rows and a few panels. Consecutive ones take the same
/// panels, so that they find the weights in L2. A warp loads `Ahead` blocks before it uses any.
template <int Bits, int Tiles, int Ahead, class Activation>
__global__ void __launch_bounds__(product_threads)
    product_kernel(block_gemm_problem p, const rounded_tile* x, unsigned bands,
                   warp_split<product_warps> split, Activation activation) {
    __shared__ float4 partial[product_warps][quads][panel_columns / 4];
    const unsigned warp = threadIdx.x / warp_size;
    const unsigned lane = threadIdx.x % warp_size;
    const index_t first_tile = index_t{blockIdx.x % bands} * Tiles;
    const index_t panel = index_t{blockIdx.x / bands} * split.panels() + split.panel_of(warp);
    block_layout layout = p.layout;
    layout.scheme.bits = Bits;
    const int blocks = panel < layout.panels() ? static_cast<int>(layout.blocks()) : 0;
    const std::byte* const weights = p.weights + panel * layout.panel_bytes();
    x += first_tile * blocks;

    float sums[Tiles][2][4] = {};
    for (int first = split.slice_of(warp) * Ahead; first < blocks;
         first += split.slices() * Ahead) {
        stored_block<Bits> stored[Ahead] = {};
#pragma unroll
        for (int i = 0; i < Ahead; ++i) {
            if (first + i < blocks) stored[i].load(weights, layout, first + i);
        }
#pragma unroll
        for (int i = 0; i < Ahead; ++i) {
            if (first + i >= blocks) break;
            const decoded_block<Bits> w(stored[i], layout.scheme);
#pragma unroll
            for (int tile = 0; tile < Tiles; ++tile)
                add_block(sums[tile], w, x[index_t{tile} * blocks + first + i],
                          layout.scheme.has_offset);
        }
    }

    // One tile at a time goes through shared memory, where the slices are added up and each lane
    // gets a column. The loop is rolled, to compile the activation only once.
    const index_t column = panel * panel_columns + lane;
#pragma unroll 1
    for (int top = 0; top < Tiles && (first_tile + top) * quads < p.rows; ++top) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 2 * Tiles; ++i) {
            const float (&four)[4] = sums[i / 2][i % 2];
            if (i / 2 == top)
                partial[warp][lane % 4 * 2 + i % 2][lane / 4] = {four[0], four[1], four[2],
                                                                 four[3]};
        }
        __syncthreads();
#pragma unroll 1
        for (int r = split.slice_of(warp); r < quads; r += split.slices()) {
            const index_t row = (first_tile + top) * quads + r;
            if (row >= p.rows || column >= layout.outputs) break;
            float sum = p.addend != nullptr ? p.addend[row * p.addend_stride + column] : 0;
            for (int from = split.panel_of(warp); from < product_warps; from += split.panels())
                sum += reinterpret_cast<const float*>(partial[from][r])[lane];
            p.y[row * p.y_stride + column] =
                activation(sum + (p.bias != nullptr ? p.bias[column] : 0));
        }
    }
}

template <int Bits, int Tiles, int Ahead, class Activation>
void multiply(queue& q, const block_gemm_problem& p, const Activation& activation) {
    const index_t bands = ceil_div(p.rows, Tiles * quads);
    const index_t count = bands * Tiles * p.layout.blocks();
    const auto scratch = q.allocate((count + 1) * sizeof(rounded_tile));
    auto* const x = static_cast<rounded_tile*>(scratch->data);
    if (count > 0) {
        launch_kernel(q, round_rows_kernel<float>, grid_size(q, ceil_div(count, product_warps)),
                      product_threads, 0, x, count, p.layout.blocks(), p.x, p.x_stride, p.rows);
    }
    const auto split = warp_split<product_warps>::filling(
        p.layout.panels(), ceil_div(2 * q.context().info.processors, bands));
    launch_kernel(q, product_kernel<Bits, Tiles, Ahead, Activation>,
                  static_cast<unsigned>(bands * ceil_div(p.layout.panels(), split.panels())),
                  product_threads, 0, p, x, static_cast<unsigned>(bands), split, activation);
}

/// Few rows are limited by memory, so they keep the most loads in flight. More rows spread the
/// decoding of the weights over many mma.
template <int Bits, class Activation>
void multiply(queue& q, const block_gemm_problem& p, const Activation& activation) {
    if (p.rows <= 3 * quads) return multiply<Bits, 1, 4>(q, p, activation);
    multiply<Bits, 8, 1>(q, p, activation);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD::low_bit

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Queues the GEMM. The result must not be empty.
template <class Activation>
void gemm(queue& q, const block_gemm_problem& p, const Activation& activation) {
    if (p.layout.inputs > INT_MAX)
        fail("dense", "a GPU takes fewer than 2^31 inputs, not ", p.layout.inputs);
    switch (p.layout.scheme.bits) {
    case 4: return low_bit::multiply<4>(q, p, activation);
    case 5: return low_bit::multiply<5>(q, p, activation);
    case 6: return low_bit::multiply<6>(q, p, activation);
    default: return low_bit::multiply<8>(q, p, activation);
    }
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
