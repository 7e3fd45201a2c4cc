// The description of a stack of dense layers (a multilayer perceptron) that both back ends receive.
#pragma once

#include <tessel/backend/shared/gemm.hpp>

namespace tessel {

/// When to run a whole network as one fused kernel.
enum class fusion { when_faster, whenever_possible, never };

enum class network_path : bool { layer_by_layer, fused };

inline const char* to_string(network_path path) {
    return path == network_path::fused ? "fused" : "layer by layer";
}

namespace detail {

inline constexpr int max_fused_layers = 16;

/// The widest hidden layer that a back end's fused kernels take, or 0 where it has none.
struct fused_widths {
    index_t inference = 0;
    index_t training = 0;
};

/// Each back end specialises this.
template <class Backend, class T>
inline constexpr fused_widths widest_fused{};

/// A GPU keeps a layer's values in a warp's registers, which hold 128 columns of 16-bit numbers.
/// This is here, and not beside the kernel, because files that nvcc does not compile need it too.
template <narrow_float T>
inline constexpr fused_widths widest_fused<cuda, T>{.inference = 128, .training = 128};

template <class T>
struct layer_weights {
    index_t inputs = 0;
    index_t outputs = 0;
    matrix<const T> weights; // [inputs, outputs]
    const T* bias = nullptr; // null if there is none
    index_t bias_stride = 0;
};

/// y = output(... hidden(x w0 + b0) w1 + b1 ...). No extent is 0. Hidden results are rounded to T.
template <class T, class Out>
struct network_pass {
    index_t rows = 0;
    matrix<const T> x;
    matrix<Out> y;
    fusion when = fusion::when_faster;
    int depth = 0;
    layer_weights<T> layers[max_fused_layers];
};

/// Rows of the activations that are saved for the backward pass are padded and aligned to this many
/// elements, which is 16 bytes of a 16-bit type.
inline constexpr index_t kept_row_multiple = 8;

/// A layer's saved values before (`argument`) and after (`result`) its activation. Either may be
/// null. The backward pass reads `argument`, and writes the gradient with respect to it to
/// `result`.
template <class T>
struct layer_values {
    matrix<T> argument;
    matrix<T> result;
};

/// Describes weights += transpose(x) dz, and bias += the sum of dz's rows. Either output may be
/// null. Every x but the first layer's, and every dz but the last's, is padded to
/// `kept_row_multiple`.
template <class T>
struct layer_gradients {
    index_t inputs = 0;
    index_t outputs = 0;
    matrix<const T> x;
    matrix<const T> dz;
    matrix<float> weights;
    matrix<float> bias; // one row
};

} // namespace detail
} // namespace tessel
