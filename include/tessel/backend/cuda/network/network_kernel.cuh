// The kernel of the fully fused multilayer perceptron, used for the forward pass and for carrying
// gradients backward.
//
// It is a persistent kernel: one block stays on each multiprocessor, and loads the weights into
// shared memory once. After that the warps work independently. Each carries a tile of rows through
// all the layers in registers, while its next tile is copied to shared memory. Block-wide barriers
// are needed only if some weights do not fit, and must be streamed.
#pragma once

#include <tessel/backend/cuda/network/network_layer.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T>
struct planned_layer : placed_layer<T> {
    global_matrix<T> argument; // as in `layer_values`
    global_matrix<T> result;
    /// Whether `apply_simple` can run it: it is neither first nor last, has the full width on both
    /// sides, has its weights in shared memory, and saves nothing.
    bool is_simple = false;
};

/// The kernel's arguments. Fields that end in `_at` are byte offsets into shared memory.
template <class T, class Out>
struct network_plan {
    index_t rows;
    global_matrix<const T> x;
    global_matrix<Out> y;
    int depth;
    bool streams_weights; // whether some layer's weights do not stay in shared memory
    int streamed_at;      // the buffer for one panel of such weights
    int warps_at;         // each warp's input tile, then its tile for all other transfers
    int input_bytes;
    int warp_bytes;
    planned_layer<T> layers[max_fused_layers];
};

/// The activations of the forward pass.
template <class Hidden, class Output>
struct forward_steps {
    static constexpr bool is_backward = false;
    /// Whether the activations need no registers of their own.
    static constexpr bool is_light = std::same_as<Hidden, relu> && std::same_as<Output, identity>;
    Hidden hidden;
    Output output;
};

/// In the backward pass the layers are transposed and run from last to first. In place of the
/// activation, `gate(sum, argument)` multiplies by its derivative at the saved argument.
template <class Gate>
struct backward_steps {
    static constexpr bool is_backward = true;
    static constexpr bool is_light = false;
    Gate gate;
    identity hidden = {};
    identity output = {};
};

template <class Shape, class T, class Out, class Steps>
class network_warp {
public:
    __device__ network_warp(const network_plan<T, Out>& plan, const Steps& steps)
        : plan_(plan), steps_(steps), lane_(threadIdx.x % warp_size),
          // The shuffle shows the compiler that this value is the same for the whole warp.
          warp_(__shfl_sync(~0U, threadIdx.x / warp_size, 0)) {}

    __device__ __forceinline__ void run() {
        // Consecutive tiles go to different blocks, which spreads a small batch over the device.
        const index_t own_offset = index_t{warp_} * gridDim.x * Shape::rows;
        index_t first_row = index_t{blockIdx.x} * Shape::rows + own_offset;
        fetch_input(first_row, 0);
        load_layers(block(), plan_.layers, plan_.depth, dynamic_shared());
        // Streaming weights takes block-wide barriers, so every warp must then loop as often as the
        // block's first warp does, even if it has no rows left.
        const index_t end = plan_.rows + (plan_.streams_weights ? own_offset : 0);
#pragma unroll 1
        for (; first_row < end; first_row += row_step()) run_layers(first_row);
        cp_async_wait();
    }

private:
    using values = warp_values<T, Shape>;
    using sums = warp_sums<T, Shape>;
    static constexpr int width = Shape::width;

    /// Takes one tile of rows through all the layers. Only the first layer may have more than
    /// `width` inputs, and only the last more than `width` outputs. Those are processed in parts.
    __device__ __forceinline__ void run_layers(index_t first_row) {
        values x;
#pragma unroll 1
        for (int l = 0; l < plan_.depth; ++l) {
            const planned_layer<T>& layer = plan_.layers[l];
            if (!Steps::is_backward && layer.is_simple) {
                apply_simple(x, layer);
                continue;
            }
            int first = 0;
#pragma unroll 1
            do {
                const window part = window_at(first_row, first, layer.outputs);
                const bool has_argument = layer.argument.data != nullptr;
                if (Steps::is_backward && has_argument)
                    staging_tile().fetch(warp(), layer.argument, part);
                sums z;
                multiply(z, x, l, part);
                if constexpr (!Steps::is_backward)
                    z.add_bias(lane_, dynamic_shared() + layer.bias_at + first * sizeof(float),
                               part.columns);
                if (has_argument) use_argument(z, layer.argument, part);
                if (l + 1 == plan_.depth) {
                    write_output(z, part);
                } else {
                    z.activate(lane_, x, part.columns, steps_.hidden);
                    if (layer.result.data != nullptr)
                        write(layer.result, part, [&](int i, int j) { return x.tiles[i][j]; });
                }
            } while ((first += width) < layer.outputs);
        }
    }

    /// The fast path for a full-width hidden layer. Every extent is a constant, so it compiles to
    /// straight-line code with about half as many instructions.
    __device__ __forceinline__ void apply_simple(values& x, const planned_layer<T>& layer) const {
        sums z;
        z.add(lane_, x, width, {dynamic_shared() + layer.weights_at, width});
        z.add_bias(lane_, dynamic_shared() + layer.bias_at, width);
        z.activate(lane_, x, width, steps_.hidden);
    }

    /// Adds x times the weights to `z`. The first layer also loads x from the input tile, and then
    /// starts the copy of the next input.
    __device__ __forceinline__ void multiply(sums& z, values& x, int l, const window& part) {
        const planned_layer<T>& layer = plan_.layers[l];
        int first = 0;
#pragma unroll 1
        do {
            const int columns = ::min(width, layer.inputs - first);
            if (l == 0) {
                await_warp();
                x.read(lane_, input_tile(), columns);
                __syncwarp();
                const bool more_inputs = first + width < layer.inputs;
                const bool same_rows = more_inputs || part.first_column + width < layer.outputs;
                fetch_input(part.first_row + (same_rows ? 0 : row_step()),
                            more_inputs ? first + width : 0);
            }
            const shared_tile weights{panel(layer, part.first_column, first, columns),
                                      layer.panel_rows};
            z.add(lane_, x, columns, weights);
        } while ((first += width) < layer.inputs);
    }

    /// The address of a panel of weights, which is first streamed in if it is not resident.
    __device__ __forceinline__ shared_address panel(const planned_layer<T>& layer, int first_output,
                                                    int first_input, int columns) const {
        if (layer.weights_at != layer.not_resident)
            return layer.panel(dynamic_shared(), first_output / width, first_input);
        const shared_address streamed = dynamic_shared() + plan_.streamed_at;
        __syncthreads();
        layer.fetch_panel(block(), streamed, first_output, first_input, columns);
        cp_async_wait();
        __syncthreads();
        return streamed;
    }

    /// The forward pass saves the activation's argument, and the backward pass applies the gate to
    /// it.
    __device__ __forceinline__ void use_argument(sums& z, const global_matrix<T>& argument,
                                                 const window& part) const {
        if constexpr (Steps::is_backward) {
            await_warp();
            Shape::each_tile(part.columns, [&](int i, int j) {
                const fragment kept = ldmatrix(staging_tile().down(lane_, i, j));
#pragma unroll
                for (int p = 0; p < 4; ++p) {
                    const float2 at = unpack_pair<T>(kept.pairs[p]);
                    float2& sum = z.tiles[i][j].pairs[p];
                    sum = {steps_.gate(sum.x, at.x), steps_.gate(sum.y, at.y)};
                }
            });
            __syncwarp();
        } else {
            write(argument, part,
                  [&](int i, int j) { return pack_fragment<T>(z.tiles[i][j], identity{}); });
        }
    }

    __device__ __forceinline__ void write_output(const sums& z, const window& part) const {
        if constexpr (std::same_as<Out, T>) {
            write(plan_.y, part,
                  [&](int i, int j) { return pack_fragment<T>(z.tiles[i][j], steps_.output); });
            // Four lanes' pairs of floats fill a 32-byte sector, so these stores need no staging.
        } else {
            z.each(lane_, part.columns, [&](int row, int column, float sum) {
                if (row < part.rows && column < part.columns)
                    *plan_.y.at(part.first_row + row, part.first_column + column) =
                        steps_.output(sum);
            });
        }
    }

    /// Writes tiles to global memory. They go through shared memory, so that each lane stores 16
    /// bytes.
    template <class Tiles>
    __device__ __forceinline__ void write(const global_matrix<T>& to, const window& part,
                                          const Tiles& tile_at) const {
        Shape::each_tile(part.columns,
                         [&](int i, int j) { staging_tile().put(lane_, i, j, tile_at(i, j)); });
        __syncwarp();
        staging_tile().write_out(lane_, to, part);
        __syncwarp();
    }

    __device__ __forceinline__ void fetch_input(index_t first_row, int first_column) const {
        input_tile().fetch(warp(), plan_.x,
                           window_at(first_row, first_column, plan_.layers[0].inputs));
    }

    __device__ window window_at(index_t first_row, int first_column, int all_columns) const {
        const index_t left = plan_.rows - first_row;
        return {first_row, left < Shape::rows ? static_cast<int>(left) : Shape::rows, first_column,
                ::min(width, all_columns - first_column)};
    }

    __device__ static void await_warp() {
        cp_async_wait();
        __syncwarp();
    }

    __device__ static unsigned row_step() {
        return gridDim.x * (blockDim.x / warp_size) * Shape::rows;
    }
    __device__ static copy_team block() { return {threadIdx.x, blockDim.x}; }
    __device__ copy_team warp() const { return {lane_, warp_size}; }

    __device__ shared_tile input_tile() const {
        return {dynamic_shared() + plan_.warps_at + warp_ * plan_.warp_bytes, Shape::rows};
    }
    __device__ shared_tile staging_tile() const {
        return {input_tile().start + plan_.input_bytes, Shape::rows};
    }

    const network_plan<T, Out>& plan_;
    const Steps& steps_;
    unsigned lane_;
    unsigned warp_;
};

/// Kernels that need more registers run eight warps, which lets each thread have the maximum of
/// 255. With more warps they spilled on sm_75 and sm_80.
template <class Shape, class Steps>
inline constexpr int most_network_warps = Steps::is_light ? Shape::most_warps : 8;

template <class Shape, class T, class Out, class Steps>
__global__ void __launch_bounds__((most_network_warps<Shape, Steps> * warp_size), 1)
    network_kernel(TESSEL_GRID_CONSTANT network_plan<T, Out> plan, const Steps steps) {
    if constexpr (compiled_with_mma<T>) network_warp<Shape, T, Out, Steps>(plan, steps).run();
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
