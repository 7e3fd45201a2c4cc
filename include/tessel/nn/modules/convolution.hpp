// The convolution modules.
#pragma once

#include <tessel/ndarray/convolution.hpp>
#include <tessel/nn/modules/linear.hpp>

namespace tessel::modules::inline TESSEL_ARRAYS {

/// Those of `ts::conv_options`, and whether there is a bias.
struct conv_options {
    per_axis stride = 1;
    per_axis padding = 0;
    std::optional<per_axis> padding_end = std::nullopt;
    per_axis output_padding = 0;
    per_axis dilation = 1;
    index_t groups = 1;
    bool bias = true;
    tessel::auto_pad auto_pad = tessel::auto_pad::none;
    bool tf32 = false;
    bool winograd = true;
};

/// Takes x [batch, in, spatial...] to [batch, out, spatial...]. Use the aliases below.
class convolution : public nn::module {
public:
    ndarray operator()(const ndarray& x, const epilogue& then = {}) const;

    /// [out, in / groups, kernel...] or, if transposed, [in, out / groups, kernel...].
    const nn::any_parameter& weight() const { return weight_; }
    const std::optional<nn::any_parameter>& bias() const { return bias_; }

protected:
    convolution(const nn::scope& where, int axes, bool is_transposed, index_t in_channels,
                index_t out_channels, const per_axis& kernel_size, const conv_options& options);

private:
    bool is_transposed_;
    tessel::conv_options options_;
    nn::any_parameter weight_;
    std::optional<nn::any_parameter> bias_;
};

template <int Axes, bool IsTransposed>
class basic_convolution : public convolution {
public:
    basic_convolution(const nn::scope& where, index_t in_channels, index_t out_channels,
                      const per_axis& kernel_size, const conv_options& options = {})
        : convolution(where, Axes, IsTransposed, in_channels, out_channels, kernel_size, options) {}
};

using conv1d = basic_convolution<1, false>;
using conv2d = basic_convolution<2, false>;
using conv3d = basic_convolution<3, false>;
using conv_transpose1d = basic_convolution<1, true>;
using conv_transpose2d = basic_convolution<2, true>;
using conv_transpose3d = basic_convolution<3, true>;

} // namespace tessel::modules::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/convolution.hpp>
#endif
