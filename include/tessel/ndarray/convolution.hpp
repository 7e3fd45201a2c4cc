// Convolutions in one, two and three dimensions.
#pragma once

#include <tessel/core/conv_options.hpp>
#include <tessel/ndarray/operations.hpp>

namespace tessel::inline TESSEL_ARRAYS {

using conv_epilogue = basic_conv_epilogue<ndarray>;

/// PyTorch's `conv1d`, `conv2d` and `conv3d`, for x of [batch, in, spatial...] and w of
/// [out, in / groups, kernel...]. The result has channels-last strides, and x's type, to which w is
/// converted.
ndarray conv(const ndarray& x, const ndarray& w, const conv_options& options = {},
             const conv_epilogue& epilogue = {});

/// PyTorch's `conv_transpose1d` and the others, for w of [in, out / groups, kernel...].
ndarray conv_transpose(const ndarray& x, const ndarray& w, const conv_options& options = {},
                       const conv_epilogue& epilogue = {});

/// A copy of a convolution's weights in the back end's own layout. It serves images of any size,
/// and gives no gradients.
struct packed_filter {
    ndarray storage; ///< the elements in their private order
    any_dims shape;
    index_t groups = 1;
};

/// Prepares weights for many calls of `conv`.
packed_filter pack_conv(const ndarray& w, index_t groups = 1);

ndarray conv(const ndarray& x, const packed_filter& w, const conv_options& options = {},
             const conv_epilogue& epilogue = {});

} // namespace tessel::inline TESSEL_ARRAYS

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Its inputs are x and w of one type, then the bias in the compute type and the addend in the
/// result's type, each if it has one. It has a gradient only if its activation is none or ReLU.
struct conv_op final : operation_of<conv_op> {
    conv_options options;
    bool is_transposed = false;
    bool has_bias = false;
    bool has_addend = false;
    any_activation activation;
    std::optional<any_dims> packed_shape; ///< if given, w is the storage of a `packed_filter`

    const char* name() const override { return is_transposed ? "conv_transpose" : "conv"; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// The gradient of the weights of `conv`, in the compute type. Its inputs are dy and x.
struct conv_weight_gradient_op final : operation_of<conv_weight_gradient_op> {
    conv_options options;
    any_dims shape; ///< of the weights

    const char* name() const override { return "conv_weight_gradient"; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

/// Gives the storage of a `packed_filter`.
struct pack_filter_op final : operation_of<pack_filter_op> {
    index_t groups = 1;

    const char* name() const override { return "pack_conv"; }
    std::string attributes() const override;
    void infer(any_views inputs, std::span<spec> outputs) const override;
    void run(const stream& s, any_views outputs, any_views inputs) const override;
    void backward(backward_pass& pass) const override;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/ndarray/impl/convolution.hpp>
#endif
