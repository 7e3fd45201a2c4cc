// The host side of the fully fused multilayer perceptron: lays out shared memory, decides whether
// the network fits, and launches the kernel of network_kernel.cuh.
//
// The tile shapes follow from register counts, and have not been timed on a GPU. The tables
// `network-tiles-64` and `network-tiles-128` of `./dev gpu` compare them with the alternatives.
#pragma once

#include <tessel/backend/cuda/network/network_kernel.cuh>

#include <span>
#include <utility>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// For hidden widths up to 64. With 32 rows for each warp, each `ldmatrix` of weights feeds four
/// mma instructions.
using narrow_shape = warp_shape<64, 2>;

/// For hidden widths up to 128. With 32 rows, any activation but ReLU would spill registers, so
/// those networks get 16 rows.
template <class Steps>
using wide_shape = warp_shape<128, Steps::is_light ? 2 : 1>;

/// Where to save each layer's values for the backward pass. It is empty for inference.
template <class T>
using kept_values = std::span<const layer_values<std::type_identity_t<T>>>;

/// Lays out a block's shared memory, and finds how many warps fit. The biases come first, then a
/// buffer for streamed weights if one is needed, the warps' tiles, and all the weights that fit.
template <class T, class Out>
class network_layout {
public:
    network_plan<T, Out> plan{};
    int warps = 0; // 0 if it does not fit
    index_t shared_bytes = 0;

    network_layout(const network_pass<T, Out>& pass, kept_values<T> kept, int width, int warp_rows,
                   int most_warps, index_t capacity) {
        constexpr index_t widest = 1 << 20; // so that offsets fit in an int
        if (pass.layers[0].inputs > widest || pass.layers[pass.depth - 1].outputs > widest) return;
        describe(pass, kept, width, warp_rows);
        index_t weight_bytes = 0;
        for (auto& layer : layers()) {
            layer.bias_at = take(layer.bias_bytes());
            weight_bytes += layer.weight_bytes();
        }
        const auto warps_beside = [&](index_t bytes) {
            const index_t room = (capacity - shared_bytes - bytes) / plan.warp_bytes;
            return static_cast<int>(std::clamp<index_t>(room, 0, most_warps));
        };
        // A multiprocessor has four warp schedulers. With fewer warps, some Tensor Cores sit idle.
        constexpr int schedulers = 4;
        warps = warps_beside(weight_bytes);
        if (warps < std::min(schedulers, most_warps)) {
            // The weights do not all fit, so some must be streamed again for each tile of rows.
            // That saves no memory traffic over separate GEMMs, so it is done only on request.
            const int panel_bytes = shared_tile::bytes(width, width);
            warps = pass.when == fusion::whenever_possible ? warps_beside(panel_bytes) : 0;
            plan.streams_weights = true;
            plan.streamed_at = take(panel_bytes);
        }
        plan.warps_at = take(warps * plan.warp_bytes);
        for (auto& layer : layers()) {
            if (shared_bytes + layer.weight_bytes() <= capacity)
                layer.weights_at = take(layer.weight_bytes());
        }
        for (int l = 1; l + 1 < plan.depth && kept.empty(); ++l) {
            auto& layer = plan.layers[l];
            layer.is_simple = round_up_to_16(layer.inputs) == width && layer.outputs == width &&
                              layer.weights_at != layer.not_resident;
        }
    }

private:
    std::span<planned_layer<T>> layers() { return std::span(plan.layers).first(plan.depth); }

    /// Reserves `bytes` of shared memory, and returns their offset.
    int take(index_t bytes) {
        return static_cast<int>(std::exchange(shared_bytes, shared_bytes + bytes));
    }

    void describe(const network_pass<T, Out>& pass, kept_values<T> kept, int width, int warp_rows) {
        plan.rows = pass.rows;
        plan.depth = pass.depth;
        int widest_staged = 0;
        for (int l = 0; l < pass.depth; ++l) {
            const placed_layer<T> layer(pass.layers[l], width);
            const auto [argument, result] = kept.empty() ? layer_values<T>{} : kept[l];
            const index_t padded = round_up(layer.outputs, kept_row_multiple);
            plan.layers[l] = {layer, {argument, padded}, {result, padded}};
            if (!kept.empty() || l + 1 == pass.depth)
                widest_staged = std::max(widest_staged, layer.outputs);
        }
        plan.x = {pass.x, layers().front().inputs};
        const bool y_is_kept = layers().back().result.data != nullptr;
        plan.y = {pass.y, round_up(layers().back().outputs, y_is_kept ? kept_row_multiple : 1)};
        plan.input_bytes = shared_tile::bytes(warp_rows, std::min(width, layers().front().inputs));
        plan.warp_bytes =
            plan.input_bytes + shared_tile::bytes(warp_rows, std::min(width, widest_staged));
    }
};

/// Launches the kernel for one tile shape. Returns false if the network does not fit.
template <class Shape, class T, class Out, class Steps>
bool launch_network(queue& q, const network_pass<T, Out>& pass, kept_values<T> kept,
                    const Steps& steps, int most_warps = most_network_warps<Shape, Steps>) {
    constexpr auto kernel = network_kernel<Shape, T, Out, Steps>;
    const device_info& device = q.context().info;
    const network_layout<T, Out> layout(pass, kept, Shape::width, Shape::rows, most_warps,
                                        static_cast<index_t>(device.max_shared_bytes));
    if (layout.warps == 0 || !admit_mma_kernel<kernel, T>(q)) return false;

    const int threads = layout.warps * warp_size;
    const index_t tiles = ceil_div(pass.rows, Shape::rows);
    // Every block loads all the weights, so a small batch uses only as many blocks as it can give a
    // tile for each of their four schedulers.
    const index_t blocks =
        std::min<index_t>(ceil_div(tiles, std::min(4, layout.warps)), device.processors);
    launch_kernel(q, kernel, static_cast<unsigned>(blocks), threads, layout.shared_bytes,
                  layout.plan, steps);
    return true;
}

template <class T, class Out, class Steps>
bool launch_network(queue& q, const network_pass<T, Out>& pass, kept_values<T> kept,
                    const Steps& steps) {
    const bool narrow = std::all_of(pass.layers + 1, pass.layers + pass.depth,
                                    [](const auto& l) { return l.inputs <= narrow_shape::width; });
    return narrow ? launch_network<narrow_shape>(q, pass, kept, steps)
                  : launch_network<wide_shape<Steps>>(q, pass, kept, steps);
}

/// Queues the fused network. Returns false, and does nothing, if separate layers should be used.
/// For training, `kept` says where to save each layer's values.
template <class T, class Out, class Hidden, class Output>
bool try_network(queue& q, const network_pass<T, Out>& pass, const Hidden& hidden,
                 const Output& output, kept_values<T> kept = {}) {
    return launch_network(q, pass, kept, forward_steps<Hidden, Output>{hidden, output});
}

/// The same for the backward pass. `pass` holds the layers transposed, and from last to first.
template <class T, class Gate>
bool try_network_chain(queue& q, const network_pass<T, T>& pass, const Gate& gate,
                       kept_values<T> kept) {
    return launch_network(q, pass, kept, backward_steps<Gate>{gate});
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
