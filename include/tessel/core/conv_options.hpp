// The options of a convolution, on tensors and on arrays.
#pragma once

#include <tessel/core/any_activation.hpp>
#include <tessel/core/window.hpp>

#include <optional>

namespace tessel {

struct conv_options {
    per_axis stride = 1;
    per_axis padding = 0; ///< zeros before each spatial axis
    /// Zeros after each axis, if that is not `padding`. A negative number leaves input out.
    std::optional<per_axis> padding_end = std::nullopt;
    per_axis output_padding = 0; ///< lengthens the result of a transposed convolution
    per_axis dilation = 1;
    index_t groups = 1;
    tessel::auto_pad auto_pad = tessel::auto_pad::none; ///< in place of the two paddings
    bool tf32 = false; ///< lets a GPU round float inputs to TF32, and use Tensor Cores
    /// Lets the CPU use Winograd's algorithm for 3x3 kernels in float, which rounds more.
    bool winograd = true;

    bool operator==(const conv_options&) const = default;
};

/// What a convolution does with its sums before it rounds them: activation(sums + bias + addend).
/// `Operand` is `ndarray`, or `any_view` for tensors.
template <class Operand>
struct basic_conv_epilogue {
    Operand bias = {};   ///< one element for each channel of the result
    Operand addend = {}; ///< broadcasts to the result
    any_activation activation = {};
};

} // namespace tessel
