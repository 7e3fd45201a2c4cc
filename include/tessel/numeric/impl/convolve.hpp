// Convolution of signals: by direct sums, by one pair of transforms, or, for a long signal and a
// short filter, by transforms of overlapping blocks (the overlap-save method).
#pragma once

#include <tessel/numeric/impl/frames.hpp>
#include <tessel/numeric/signal.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// `op::sliding_dot`, whose inputs have the same batch axes.
struct sliding_dot_op final : operation_of<sliding_dot_op> {
    const char* name() const override { return "sliding_dot"; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        const index_t results = inputs[0].extent(-1) - inputs[1].extent(-1) + 1;
        outputs[0] = inputs[0].with_shape(inputs[0].shape().with(-1, results));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::sliding_dot{}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        if (pass.needs(0)) pass.add(0, fft::convolve(pass.gradient(), pass.input(1)));
        if (pass.needs(1))
            pass.add(1,
                     fft::correlate(pass.input(0), pass.gradient(), {fft::convolve_mode::valid}));
    }
};

/// Positions `first` to `first + count` of the full convolution of a signal with a filter that is
/// no longer. The two have one type, and the batch axes that they broadcast to are `batch`.
struct convolution_part {
    const char* function;
    ndarray signal;
    ndarray filter;
    any_dims batch;
    index_t first;
    index_t count;

    /// Direct sums take a multiply-add for each tap. On a Sapphire Rapids Xeon, transforms cost as
    /// much as 128 taps, and some microseconds more for the calls. Complex sums take four passes.
    bool prefers_sums() const {
        const index_t taps = filter.extent(-1);
        const double terms = static_cast<double>(batch.count() * count) * static_cast<double>(taps);
        return (taps <= 128 && !is_complex(signal.type())) || terms <= 1 << 16;
    }

    ndarray by_sums() const {
        const ndarray x = reach_of(count), taps = flip(filter, -1);
        if (!is_complex(x.type())) return sliding_dot(x, taps);
        const ndarray a = x.real(), b = x.imag(), c = taps.real(), d = taps.imag();
        return make_complex(sliding_dot(a, c) - sliding_dot(b, d),
                            sliding_dot(a, d) + sliding_dot(b, c));
    }

    ndarray by_transforms() const {
        const index_t taps = filter.extent(-1);
        const int axis = batch.rank;
        // The ends of a circular convolution overlap, which does no harm outside the wanted part.
        const index_t whole = std::max(first + count, signal.extent(-1) + taps - 1 - first);
        const auto block = static_cast<index_t>(
            std::bit_ceil(static_cast<std::uint64_t>(std::max<index_t>(6 * taps, 1024))));
        if (2 * block > whole || axis + 1 == max_rank)
            return slice_along(circular(signal, filter, fft::next_fast_len(whole)), axis, first,
                               count);

        const index_t hop = block - taps + 1, results = round_up(count, hop);
        const ndarray blocks = circular(frames_of(function, reach_of(results), block, hop),
                                        expand_dims(filter, -2), block);
        const ndarray y =
            reshape(slice_along(blocks, axis + 1, taps - 1, hop), batch.followed_by(results));
        return slice_along(y, axis, 0, count);
    }

private:
    /// The samples that this many results depend on.
    ndarray reach_of(index_t results) const {
        const index_t before = filter.extent(-1) - 1;
        return zero_extended(signal, signal.ndim() - 1, first - before, before + results);
    }

    TESSEL_OUTLINE ndarray sliding_dot(const ndarray& x, const ndarray& taps) const {
        return call_on(sliding_dot_op(), tessel::broadcast_to(x, batch.followed_by(x.extent(-1))),
                       tessel::broadcast_to(taps, batch.followed_by(taps.extent(-1))));
    }

    TESSEL_OUTLINE static ndarray circular(const ndarray& a, const ndarray& b, index_t length) {
        const auto forward = is_complex(a.type()) ? fft::fft : fft::rfft;
        const auto inverse = is_complex(a.type()) ? fft::ifft : fft::irfft;
        return inverse(forward(a, length, -1, {}) * forward(b, length, -1, {}), length, -1, {});
    }
};

TESSEL_OUTLINE inline ndarray convolve_signals(const char* function, const ndarray& a,
                                               const ndarray& b, bool correlates,
                                               const fft::convolve_options& options) {
    if (a.ndim() == 0 || b.ndim() == 0 || a.extent(-1) == 0 || b.extent(-1) == 0) {
        fail(function, "both signals need at least one sample along their last axis, but are ",
             a.shape(), " and ", b.shape());
    }
    const dtype type = signal_type(result_type(a.type(), b.type()));
    convolution_part part{function,
                          as_type(a, type),
                          as_type(correlates ? conjugated(flip(b, -1)) : b, type),
                          common_shape(function, a.shape().without(-1), b.shape().without(-1)),
                          0,
                          a.extent(-1) + b.extent(-1) - 1};
    if (a.extent(-1) < b.extent(-1)) std::swap(part.signal, part.filter);
    if (options.mode != fft::convolve_mode::full) {
        const index_t count = options.mode == fft::convolve_mode::same
                                  ? a.extent(-1)
                                  : part.signal.extent(-1) - part.filter.extent(-1) + 1;
        part.first = (part.count - count) / 2;
        part.count = count;
    }
    const bool sums = options.method == fft::convolve_method::automatic
                          ? part.prefers_sums()
                          : options.method == fft::convolve_method::direct;
    return sums ? part.by_sums() : part.by_transforms();
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::fft::inline TESSEL_ARRAYS {

TESSEL_FFT_ONCE ndarray convolve(const ndarray& a, const ndarray& b,
                                 const convolve_options& options) {
    return detail::convolve_signals("convolve", a, b, /*correlates=*/false, options);
}

TESSEL_FFT_ONCE ndarray correlate(const ndarray& a, const ndarray& b,
                                  const convolve_options& options) {
    return detail::convolve_signals("correlate", a, b, /*correlates=*/true, options);
}

} // namespace tessel::fft::inline TESSEL_ARRAYS
