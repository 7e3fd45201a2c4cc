// The interface to cuFFT. It is virtual, so the kernels and the compiled library neither include
// nor link cuFFT, and a program that does can still install it.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>

#include <array>
#include <atomic>

namespace tessel::detail::gpu {

enum class fft_kind { complex, from_real, to_real };

/// A batch of transforms of dense arrays, which follow each other in memory.
struct fft_shape {
    static constexpr int most_axes = 3;

    fft_kind kind;
    bool is_double;
    int rank;
    std::array<index_t, most_axes> lengths; ///< on the real side, if there is one
    index_t batch;
    bool batch_is_innermost; ///< the arrays are interleaved instead; only for complex ones

    bool operator==(const fft_shape&) const = default;
};

class fft_library {
public:
    /// Both pointers are aligned to a complex number. The result is not scaled. A transform to real
    /// numbers needs an exactly Hermitian `x`, and overwrites it.
    virtual void run(queue& q, const fft_shape& shape, void* y, void* x, bool inverse) const = 0;

protected:
    ~fft_library() = default;
};

inline std::atomic<const fft_library*> installed_fft_library{nullptr};

} // namespace tessel::detail::gpu
