// The fused network. One block stays on each multiprocessor and reads the weights once. From then
// on each warp is on its own, with no barrier: it carries a tile of rows through all layers in
// registers while the next tile is on its way to shared memory.
#pragma once

#include <tessel/backend/cuda/network/network_layer.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T>
struct planned_layer : placed_layer<T> {
    global_matrix<T> argument; // as in `layer_values`
    global_matrix<T> result;
    bool is_simple =
        false; // hidden on both sides, of the full width, resident, and nothing is kept
};

/// Places are in bytes from the start of shared memory.
template <class T, class Out>
struct network_plan {
    index_t rows;
    global_matrix<const T> x;
    global_matrix<Out> y;
    int depth;
    bool streams_weights; // whether some layer is not resident
    int streamed_at;      // one panel of such a layer at a time
    int warps_at;         // for each warp, a tile of input and then one for all other traffic
    int input_bytes;
    int warp_bytes;
    planned_layer<T> layers[max_fused_layers];
};

/// What a layer does with its sums, going forward.
template <class Hidden, class Output>
struct forward_steps {
    static constexpr bool is_backward = false;
    /// Whether the activations need no registers of their own.
    static constexpr bool is_light = std::same_as<Hidden, relu> && std::same_as<Output, identity>;
    Hidden hidden;
    Output output;
};

/// Going backward, the layers come last to first and transposed, and `gate(sum, argument)` takes
/// the activation's place.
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
          // The shuffle tells the compiler that the warp stays together.
          warp_(__shfl_sync(~0U, threadIdx.x / warp_size, 0)) {}

    __device__ __forceinline__ void run() {
        // Neighbouring tiles go to different blocks, which spreads a small batch over the device.
        const index_t own_offset = index_t{warp_} * gridDim.x * Shape::rows;
        index_t first_row = index_t{blockIdx.x} * Shape::rows + own_offset;
        fetch_input(first_row, 0);
        load_layers(block(), plan_.layers, plan_.depth, dynamic_shared());
        // To stream weights, the block goes on until its first warp is done.
        const index_t end = plan_.rows + (plan_.streams_weights ? own_offset : 0);
#pragma unroll 1
        for (; first_row < end; first_row += row_step()) carry(first_row);
        await_chunks();
    }

private:
    using values = warp_values<T, Shape>;
    using sums = warp_sums<T, Shape>;
    static constexpr int width = Shape::width;

    /// Only the first layer may take more than `width` values, and only the last give more.
    __device__ __forceinline__ void carry(index_t first_row) {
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
                    traffic_tile().fetch(warp(), layer.argument, part);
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

    /// With every extent a constant, this is straight code of about half the instructions.
    __device__ __forceinline__ void apply_simple(values& x, const planned_layer<T>& layer) const {
        sums z;
        z.add(lane_, x, width, {dynamic_shared() + layer.weights_at, width});
        z.add_bias(lane_, dynamic_shared() + layer.bias_at, width);
        z.activate(lane_, x, width, steps_.hidden);
    }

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

    __device__ __forceinline__ shared_address panel(const planned_layer<T>& layer, int first_output,
                                                    int first_input, int columns) const {
        if (layer.weights_at != layer.not_resident)
            return layer.panel(dynamic_shared(), first_output / width, first_input);
        const shared_address streamed = dynamic_shared() + plan_.streamed_at;
        __syncthreads();
        layer.fetch_panel(block(), streamed, first_output, first_input, columns);
        await_chunks();
        __syncthreads();
        return streamed;
    }

    __device__ __forceinline__ void use_argument(sums& z, const global_matrix<T>& argument,
                                                 const window& part) const {
        if constexpr (Steps::is_backward) {
            await_warp();
            Shape::each_tile(part.columns, [&](int i, int j) {
                const fragment kept = load_quarters(traffic_tile().down(lane_, i, j));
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
        } else { // as floats, four lanes' pairs fill a sector without any help
            z.each(lane_, part.columns, [&](int row, int column, float sum) {
                if (row < part.rows && column < part.columns)
                    *plan_.y.at(part.first_row + row, part.first_column + column) =
                        steps_.output(sum);
            });
        }
    }

    /// Through shared memory, so that lanes write 16 bytes each.
    template <class Tiles>
    __device__ __forceinline__ void write(const global_matrix<T>& to, const window& part,
                                          const Tiles& tile_at) const {
        Shape::each_tile(part.columns,
                         [&](int i, int j) { traffic_tile().put(lane_, i, j, tile_at(i, j)); });
        __syncwarp();
        traffic_tile().deliver(lane_, to, part);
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
        await_chunks();
        __syncwarp();
    }

    __device__ static unsigned row_step() {
        return gridDim.x * (blockDim.x / warp_size) * Shape::rows;
    }
    __device__ static copiers block() { return {threadIdx.x, blockDim.x}; }
    __device__ copiers warp() const { return {lane_, warp_size}; }

    __device__ shared_tile input_tile() const {
        return {dynamic_shared() + plan_.warps_at + warp_ * plan_.warp_bytes, Shape::rows};
    }
    __device__ shared_tile traffic_tile() const {
        return {input_tile().start + plan_.input_bytes, Shape::rows};
    }

    const network_plan<T, Out>& plan_;
    const Steps& steps_;
    unsigned lane_;
    unsigned warp_;
};

/// Eight warps have all the registers that a thread can address.
template <class Shape, class Steps>
inline constexpr int most_network_warps = Steps::is_light ? Shape::most_warps : 8;

template <class Shape, class T, class Out, class Steps>
__global__ void __launch_bounds__((most_network_warps<Shape, Steps> * warp_size), 1)
    network_kernel(TESSEL_GRID_CONSTANT network_plan<T, Out> plan, const Steps steps) {
    if constexpr (compiled_with_mma<T>) network_warp<Shape, T, Out, Steps>(plan, steps).run();
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
