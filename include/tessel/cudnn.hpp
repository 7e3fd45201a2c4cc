// Lets convolutions on a GPU use cuDNN. Include this header in any one file of a program, and link
// cuDNN. CMake's tessel::cudnn does both.
#pragma once

#include <tessel/backend/cuda/conv/cudnn_library.hpp>

namespace tessel {

/// Switches cuDNN on or off for all later convolutions of the process, and gives the previous
/// setting. It is on from the start. A captured graph keeps the kernels that it was captured with.
inline bool use_cudnn(bool wanted) {
    static constexpr detail::gpu::cudnn_library library;
    return detail::gpu::installed_conv_library.exchange(wanted ? &library : nullptr) != nullptr;
}

namespace detail {

inline const bool cudnn_is_installed = [] {
    gpu::prepare_cudnn_for_capture = gpu::cudnn_library::make_handle;
    use_cudnn(true);
    return true;
}();

} // namespace detail
} // namespace tessel
