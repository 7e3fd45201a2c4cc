// The gradients of all of a fused network's weights and biases, on Tensor Cores, in one pass over
// the saved activations.
//
// Each weight gradient is the GEMM transpose(x) dz, whose result is small but whose inner dimension
// is the whole batch. It therefore uses split-K: a block sums one 64 x 64 patch of a gradient over
// a range of rows, and a second kernel adds the partial sums in a fixed order, so that results are
// reproducible. The bias gradient is one more mma, with a matrix of ones in place of x.
//
// The sizes here have not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/mma/shared_tile.cuh>
#include <tessel/backend/shared/network.hpp>

#include <span>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// One block's part of a layer's gradients: 64 outputs (16 for each warp) by 64 inputs, and the
/// bias.
struct gradient_patch {
    static constexpr int side = 64;
    static constexpr int size = side * (side + 1);
    static constexpr int threads = side / 16 * warp_size;
    static constexpr int step_rows = 64;
    static constexpr int tile_bytes = shared_tile::bytes(step_rows, side);

    int layer;
    int first_output;
    int first_input;
};

template <class T>
struct gradient_plan {
    struct layer {
        global_matrix<const T> x, dz;
        global_matrix<float> weights, bias; // [inputs, outputs] and one row; either may be null
        int inputs, outputs;                // inputs is 0 if only the bias is wanted
        int patches_across;
        int patches_end;
    };

    index_t rows;
    index_t rows_per_block;
    float* partial; // [row blocks, patches, patch size], or null for one block of rows
    layer layers[max_fused_layers];

    __device__ gradient_patch patch(int index) const {
        int l = 0;
        while (index >= layers[l].patches_end) ++l;
        if (l > 0) index -= layers[l - 1].patches_end;
        return {l, index / layers[l].patches_across * gradient_patch::side,
                index % layers[l].patches_across * gradient_patch::side};
    }

    /// The address to which an element of a patch is added, or null if it is padding. A patch holds
    /// its weights first and then its biases.
    __device__ float* target(const gradient_patch& p, int element) const {
        const layer& l = layers[p.layer];
        const bool is_bias = element >= p.side * p.side;
        const int output = p.first_output + (is_bias ? element % p.side : element / p.side);
        const int input = p.first_input + element % p.side;
        if (output >= l.outputs) return nullptr;
        if (!is_bias) return input < l.inputs ? l.weights.at(input, output) : nullptr;
        return p.first_input == 0 && l.bias.data != nullptr ? l.bias.at(0, output) : nullptr;
    }
};

template <class T>
__device__ __forceinline__ void sum_patch(const gradient_plan<T>& plan) {
    using patch = gradient_patch;
    const patch p = plan.patch(blockIdx.x);
    const auto& layer = plan.layers[p.layer];
    const unsigned lane = threadIdx.x % warp_size;
    const int warp = __shfl_sync(~0U, threadIdx.x / warp_size, 0);
    const int inputs = ::min(patch::side, layer.inputs - p.first_input);
    const int outputs = ::min(patch::side, layer.outputs - p.first_output);
    const index_t begin = blockIdx.y * plan.rows_per_block;
    const index_t end = ::min(plan.rows, begin + plan.rows_per_block);
    const auto tile = [](int stage, int which) {
        return shared_tile{dynamic_shared() + (2 * stage + which) * patch::tile_bytes,
                           patch::step_rows};
    };

    accumulator sums[patch::side / 16] = {};
    float2 bias_top = {};
    float2 bias_bottom = {};
    const std::uint32_t ones = pack_pair<T>({1, 1}, identity{});
    // Double buffering: each iteration starts loading the rows that the next one multiplies.
    int stage = 0;
#pragma unroll 1
    for (index_t row = begin; row < end + patch::step_rows; row += patch::step_rows, stage ^= 1) {
        cp_async_wait();
        __syncthreads();
        if (row < end) {
            const copy_team team{threadIdx.x, patch::threads};
            const int rows = static_cast<int>(::min(index_t{patch::step_rows}, end - row));
            tile(stage, 0).fetch(team, layer.dz, {row, rows, p.first_output, outputs});
            tile(stage, 1).fetch(team, layer.x, {row, rows, p.first_input, inputs});
        }
        if (row == begin || 16 * warp >= outputs) continue;
#pragma unroll
        for (int i = 0; i < patch::step_rows / 16; ++i) {
            const fragment dz = ldmatrix_transposed(tile(stage ^ 1, 0).across(lane, i, warp));
            multiply_add<T>(bias_top, bias_bottom, dz, ones, ones);
#pragma unroll
            for (int j = 0; j < patch::side / 16; ++j) {
                if (16 * j >= inputs) break;
                multiply_add<T>(sums[j], dz,
                                ldmatrix_transposed(tile(stage ^ 1, 1).down(lane, i, j)));
            }
        }
    }

    // Rearrange the sums through shared memory, so that the writes to global memory are coalesced.
    constexpr int pitch = patch::side + 8;
    const auto staged = [](int output, int input) {
        return dynamic_shared() + (output * pitch + input) * sizeof(float);
    };
    const int own = 16 * warp + lane / 4;
    __syncthreads();
#pragma unroll
    for (int q = 0; q < patch::side / 4; ++q) {
        shared_at<float2>(staged(own + q % 2 * 8, q / 2 * 8 + lane % 4 * 2)) =
            sums[q / 4].pairs[q % 4];
    }
    if (lane % 4 == 0) {
        shared_at<float>(staged(patch::side, own)) = bias_top.x;
        shared_at<float>(staged(patch::side, own + 8)) = bias_bottom.x;
    }
    __syncthreads();
    const index_t block = index_t{blockIdx.y} * gridDim.x + blockIdx.x;
#pragma unroll 4
    for (int element = threadIdx.x; element < patch::size; element += patch::threads) {
        const float sum = shared_at<float>(staged(element / patch::side, element % patch::side));
        if (plan.partial != nullptr) {
            plan.partial[block * patch::size + element] = sum;
        } else if (float* const to = plan.target(p, element)) {
            *to += sum;
        }
    }
}

template <class T>
__global__ void __launch_bounds__(gradient_patch::threads)
    network_gradients_kernel(TESSEL_GRID_CONSTANT gradient_plan<T> plan) {
    if constexpr (compiled_with_mma<T>) sum_patch(plan);
}

/// The second step of split-K: adds the row blocks' partial sums to the gradients.
template <class T>
__global__ void add_patches_kernel(TESSEL_GRID_CONSTANT gradient_plan<T> plan, int row_blocks) {
    const int element = blockIdx.y * blockDim.x + threadIdx.x;
    float* const to = plan.target(plan.patch(blockIdx.x), element);
    if (to == nullptr) return;
    float sum = 0;
#pragma unroll 8
    for (index_t i = 0; i < row_blocks; ++i)
        sum += plan.partial[(i * gridDim.x + blockIdx.x) * gradient_patch::size + element];
    *to += sum;
}

/// Adds to the gradients of layers whose forward pass was fused.
template <class T>
void add_network_gradients(queue& q, index_t rows, std::span<const layer_gradients<T>> layers) {
    using patch = gradient_patch;
    constexpr auto kernel = network_gradients_kernel<T>;
    if (!admit_mma_kernel<kernel, T>(q))
        fail<device_error>("backward", "the program's files were compiled for different GPUs");

    gradient_plan<T> plan{rows, 0, nullptr, {}};
    int patches = 0;
    for (std::size_t i = 0; i < layers.size(); ++i) {
        const layer_gradients<T>& l = layers[i];
        const int inputs = l.weights.data != nullptr ? static_cast<int>(l.inputs) : 0;
        const int outputs = static_cast<int>(l.outputs);
        const int across = std::max(1, static_cast<int>(ceil_div(inputs, patch::side)));
        if (inputs > 0 || l.bias.data != nullptr)
            patches += across * static_cast<int>(ceil_div(outputs, patch::side));
        plan.layers[i] = {{l.x, round_up(inputs, i > 0 ? kept_row_multiple : 1)},
                          {l.dz, round_up(outputs, i + 1 < layers.size() ? kept_row_multiple : 1)},
                          {l.weights, outputs},
                          {l.bias, outputs},
                          inputs,
                          outputs,
                          across,
                          patches};
    }
    if (patches == 0) return;
    // Aim at four blocks for each multiprocessor, to keep enough loads in flight. Each block needs
    // a minimum of rows, or writing its partial sums would move more bytes than reading its input.
    constexpr index_t fewest_rows = 4 * patch::step_rows;
    const index_t wanted = std::max(1, 4 * q.context().info.processors / patches);
    plan.rows_per_block = std::max(fewest_rows, round_up(ceil_div(rows, wanted), patch::step_rows));
    const auto row_blocks = static_cast<int>(ceil_div(rows, plan.rows_per_block));
    std::shared_ptr<allocation> partial;
    if (row_blocks > 1) {
        partial = q.allocate(sizeof(float) * row_blocks * patches * patch::size);
        plan.partial = static_cast<float*>(partial->data);
    }
    launch_kernel(q, kernel, dim3(patches, row_blocks), patch::threads, 4 * patch::tile_bytes,
                  plan);
    if (row_blocks > 1) {
        launch_kernel(q, add_patches_kernel<T>, dim3(patches, patch::size / patch::side),
                      patch::side, 0, plan, row_blocks);
    }
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
