// A whole stack of dense layers in one call and, where it fits, in one kernel.
#pragma once

#include <tessel/backend/cpu/network/network.hpp>
#include <tessel/ops/dense.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/network/network.cuh>
#include <tessel/backend/cuda/network/network_gradients.cuh>
#endif

#include <vector>

namespace tessel {

/// Views of one layer's parameters. For PyTorch's [out, in], pass `transpose(w)`.
template <class T, class Backend = default_backend>
struct dense_layer {
    tensor_view<const T, 2, Backend> weights; ///< [in, out]
    tensor_view<const T, 1, Backend> bias;    ///< [out], or none

    template <viewable W>
    dense_layer(const W& w) : weights(w.view()) {}

    template <viewable W, viewable Bias>
    dense_layer(const W& w, const Bias& b) : weights(w.view()), bias(b.view()) {}
};

template <class T, class Backend = default_backend>
using dense_layers = std::vector<dense_layer<T, Backend>>;

struct network_options {
    fusion fuse = fusion::when_faster;
    product_options product = {}; ///< for layers that run one by one
};

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

/// Checks that each layer takes what the one before gives, and gives the last one's width.
template <class T, class Backend>
index_t checked_output_width(const char* op, const dense_layers<T, Backend>& layers,
                             index_t width) {
    static_assert(std::same_as<compute_t<T>, float>, "networks are of float, half or bfloat16");
    if (layers.empty()) fail(op, "there are no layers");
    for (std::size_t i = 0; i < layers.size(); ++i) {
        const auto& [w, bias] = layers[i];
        if (w.extent(0) != width) {
            fail(op, "layer ", i, " is given ", width,
                 " values, but its weights, which are [in, out], are ", w.shape());
        }
        if (w.empty()) fail(op, "layer ", i, " has no weights: they are ", w.shape());
        width = w.extent(1);
        if (bias.extent(0) != 0 && bias.extent(0) != width)
            fail(op, "layer ", i, " needs a bias of [", width, "], not ", bias.shape());
    }
    return width;
}

template <class T, class Backend>
void check_apart_from(const char* op, const region& output,
                      const dense_layers<T, Backend>& layers) {
    for (const auto& [w, bias] : layers) check_output(op, output, {w, bias}, in_place::refused);
}

template <class Y, class X, class T, class Backend>
void check_network(const char* op, const Y& y, const X& x, const dense_layers<T, Backend>& layers) {
    check_product_types<typename Y::value_type, T, T>();
    static_assert(X::rank >= 1 && X::rank == Y::rank, "x and y have one rank");
    auto expected = x.shape();
    expected[X::rank - 1] = checked_output_width(op, layers, x.extent(-1));
    if (y.shape() != expected)
        fail(op, "x ", x.shape(), " and the layers give ", expected, ", but y is ", y.shape());
    check_output(op, y, {x}, in_place::refused);
    check_apart_from(op, y, layers);
}

template <class T, class Backend>
void use_layers(const op_scope<Backend>& scope, const char* op,
                const dense_layers<T, Backend>& layers) {
    for (const auto& [w, bias] : layers) {
        scope.use_in_kernel(op, w.owner());
        scope.use_in_kernel(op, bias.owner());
    }
}

/// Whether the layers are within the limits of a fused kernel that takes hidden widths to `widest`.
template <class T, class Backend>
bool may_fuse(const dense_layers<T, Backend>& layers, index_t widest, fusion when) {
    if (when == fusion::never || layers.size() > max_fused_layers) return false;
    if (when == fusion::when_faster && layers.size() == 1) return false;
    for (std::size_t i = 1; i < layers.size(); ++i) {
        if (layers[i].weights.extent(0) > widest) return false;
    }
    return true;
}

template <class T, class Backend>
layer_weights<T> weights_of(const dense_layer<T, Backend>& layer) {
    const auto& [w, bias] = layer;
    return {w.extent(0), w.extent(1), matrix_of(w), bias.empty() ? nullptr : bias.data(),
            bias.stride(0)};
}

template <class T, class Out, class Backend>
network_pass<T, Out> pass_of(const tensor_view<Out, 2, Backend>& y,
                             const tensor_view<const T, 2, Backend>& x,
                             const dense_layers<T, Backend>& layers, fusion when) {
    network_pass<T, Out> pass{x.extent(0), matrix_of(x), matrix_of(y), when, 0, {}};
    for (const auto& layer : layers) pass.layers[pass.depth++] = weights_of(layer);
    return pass;
}

/// `dense` without its checks, which would be a good part of a small layer's time.
template <class Queue, class T, class Out, class Activation>
void apply_layer(Queue& q, index_t rows, const matrix<Out>& y, const matrix<const T>& x,
                 const layer_weights<T>& layer, const Activation& activation,
                 const product_options& options) {
    const gemm_operands<T> both{{1, rows, layer.outputs, layer.inputs}, x, layer.weights};
    if (layer.bias == nullptr)
        return gemm(q, gemm_problem<T, Out, void>{both, y, 0, {}, options}, activation);
    const matrix<const T> bias{layer.bias, 0, layer.bias_stride};
    gemm(q, gemm_problem<T, Out, T>{both, y, 0, bias, options}, activation);
}

/// For checked arguments, within an `op_scope`.
template <class T, class Out, class Backend, class Hidden, class Output>
network_path run_network(const basic_stream<Backend>& s, const tensor_view<Out, 2, Backend>& y,
                         tensor_view<const T, 2, Backend> x, const dense_layers<T, Backend>& layers,
                         const Hidden& hidden, const Output& output,
                         const network_options& options) {
    if constexpr (constexpr index_t widest = widest_fused<Backend, T>.inference; widest > 0) {
        if (may_fuse(layers, widest, options.fuse) &&
            try_network(queue_of(s), pass_of(y, x, layers, options.fuse), hidden, output)) {
            return network_path::fused;
        }
    }
    const index_t rows = x.extent(0);
    tensor<T, 2, Backend> between;
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
        tensor<T, 2, Backend> next(s, {rows, layers[i].weights.extent(1)});
        apply_layer(queue_of(s), rows, matrix_of(next.view()), matrix_of(x), weights_of(layers[i]),
                    hidden, options.product);
        between = std::move(next);
        x = between.view();
    }
    apply_layer(queue_of(s), rows, matrix_of(y), matrix_of(x), weights_of(layers.back()), output,
                options.product);
    return network_path::layer_by_layer;
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = output(... hidden(x w0 + b0) w1 + b1 ...), for x [..., in]: a `dense` for each layer, with
/// `hidden` after all but the last. Gives the path that it took.
///
/// Sums are float, and hidden results are rounded to x's type; y has that type or is float. The
/// activations are any functors from and to float. y must not overlap an input.
template <class Backend, writable Y, viewable X, class Hidden, class Output = identity>
network_path network(const basic_stream<Backend>& s, Y&& y, const X& x,
                     const dense_layers<value_t<const X>, Backend>& layers, const Hidden& hidden,
                     const Output& output = {}, const network_options& options = {}) {
    using namespace detail;
    require_kernels<Backend, Hidden, Output>();
    check_network("network", y.view(), x.view(), layers);
    if (y.empty()) return network_path::layer_by_layer;

    const op_scope scope(s, "network", y.view(), x.view());
    use_layers(scope, "network", layers);
    const folded<2, decltype(read_only(x))> rows(s, x.view(), last_axis::any_stride);
    const folded<2, view_t<Y>> result(s, y.view(), last_axis::any_stride);
    const network_path path =
        run_network(s, result.view(), rows.view(), layers, hidden, output, options);
    result.commit(s);
    return path;
}

} // namespace tessel::inline TESSEL_BUILD
