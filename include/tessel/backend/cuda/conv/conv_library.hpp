// The interface to cuDNN. It is virtual, so the kernels and the compiled library neither include
// nor link cuDNN, and a program that does can still install it.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>
#include <tessel/backend/shared/conv.hpp>
#include <tessel/core/dtype.hpp>

#include <atomic>

namespace tessel::detail::gpu {

enum class conv_pass { forward, data_gradient, filter_gradient };

/// One pass, on operands of one type that are aligned to 16 bytes. The filter is dense, with its
/// inputs last. The pass writes one of the three, and reads the others.
struct library_conv {
    conv_pass pass;
    conv_shape shape;
    dtype type;
    bool tf32;
    const void *x, *w, *y;
    /// With a bias, the forward pass gives relu(sums + bias + addend). The addend may be null.
    const void* bias = nullptr;
    const void* addend = nullptr;
};

class conv_library {
public:
    /// Whether it has an algorithm for the call. This does not look at the pointers.
    virtual bool offers(queue& q, const library_conv& call) const = 0;
    /// Gives false, with nothing queued, if the library refuses the call after all.
    virtual bool run(queue& q, const library_conv& call) const = 0;

protected:
    ~conv_library() = default;
};

inline std::atomic<const conv_library*> installed_conv_library{nullptr};

} // namespace tessel::detail::gpu
