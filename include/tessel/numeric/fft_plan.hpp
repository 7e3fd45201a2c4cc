// A Fourier transform that is prepared once, and then writes into memory that the caller owns.
#pragma once

#include <tessel/numeric/fft.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {
class planned_fft;
}

namespace tessel::fft::inline TESSEL_ARRAYS {

enum class direction { forward, inverse };

struct plan_options {
    axis_list axes = -1; ///< `{}` for all; a real transform halves the last of them
    tessel::fft::norm norm = tessel::fft::norm::backward;
};

/// The transforms of one shape, type and direction. Copies of a plan share its tables, and any
/// number of threads may execute it at once.
class plan {
public:
    /// No plan. `execute` refuses it.
    plan() = default;

    /// `shape` and `type` are those of the signal, which is the forward transform's input and the
    /// inverse's output. With f32 or f64 this plans `rfft` or `irfft`, and with c64 or c128
    /// `fft` or `ifft`. For several axes, name them in `options`.
    plan(const array_shape& shape, dtype type, direction way = direction::forward,
         const plan_options& options = {});

    /// Writes the transform of `x` into `y`. They must have the plan's shapes and types, and may be
    /// the same if they are complex. On the CPU, a call on contiguous elements allocates nothing
    /// and looks nothing up. Under `grad` and `compile`, it is recorded as an assignment to `y`.
    void execute(const ndarray& y, const ndarray& x) const;

    /// The same for tensors and views, which may be of your own memory.
    void execute(const stream& s, const any_view& y, const any_view& x) const;

private:
    const detail::planned_fft& planned() const;

    std::shared_ptr<const detail::planned_fft> planned_;
};

} // namespace tessel::fft::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_FFT
#include <tessel/numeric/impl/fft_plan.hpp>
#endif
