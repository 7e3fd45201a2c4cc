// Windows, short-time transforms and mel filters. All are written in array functions, so they have
// gradients, and can be traced and captured.
#pragma once

#include <tessel/numeric/impl/frames.hpp>
#include <tessel/numeric/signal.hpp>

#include <numbers>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Each sample's place in a window, from -1 at the start to 0 in the middle and 1 at the end.
TESSEL_OUTLINE inline ndarray window_positions(const char* function, const stream& s,
                                               index_t length, const fft::window_options& options) {
    if (length < 0) fail(function, "the length must not be negative, but is ", length);
    ndarray k = sample_positions(function, s, length, options.type);
    const auto middle = static_cast<double>(options.periodic ? length : length - 1) / 2;
    return length > 1 ? (std::move(k) - middle) / middle : k;
}

/// a + b cos(t) + c cos(2 t), written as a polynomial in cos(t).
TESSEL_OUTLINE inline ndarray cosine_window(const char* function, const stream& s, index_t length,
                                            const fft::window_options& options, double a, double b,
                                            double c) {
    const ndarray wave =
        tessel::cos(window_positions(function, s, length, options) * std::numbers::pi);
    return as_type((wave * (2 * c) + b) * wave + (a - c), options.type);
}

/// The options of `stft` and `istft`, checked and with their defaults.
struct framing {
    index_t hop;
    ndarray window; ///< of n_fft samples

    TESSEL_OUTLINE framing(const char* function, const ndarray& x, index_t n_fft,
                           const fft::stft_options& options)
        : hop(options.hop.value_or(std::max<index_t>(n_fft / 4, 1))), window(options.window) {
        if (n_fft < 1) fail(function, "n_fft must be positive, but is ", n_fft);
        if (hop < 1) fail(function, "the hop must be positive, but is ", hop);
        check_size(function, {n_fft}, dtype::c128);
        if (!window.has_value()) window = fft::hann_window(x.stream(), n_fft);
        if (window.ndim() != 1 || window.size() > n_fft || is_complex(window.type())) {
            fail(function, "the window must be a real vector of at most n_fft = ", n_fft,
                 " samples, but is ", window.shape(), " of ", window.type());
        }
        window = zero_extended(as_type(window, part_type(signal_type(x.type()))), 0,
                               -((n_fft - window.size()) / 2), n_fft);
    }
};

/// Pads both ends of the last axis. `pad` would look up every sample by its index, which takes
/// longer than the transforms do, so it gets only the ends of a long signal.
TESSEL_OUTLINE inline ndarray with_margins(const ndarray& x, index_t margin, pad_mode mode) {
    const int axis = x.ndim() - 1;
    const index_t length = x.extent(axis), end = margin + 1;
    std::vector<pad_width> widths(static_cast<std::size_t>(x.ndim()));
    widths.back() = {margin, margin};
    if (length < 4 * end) return pad(x, widths, {mode});
    const ndarray ends = tessel::concat(
        {slice_along(x, axis, 0, end), slice_along(x, axis, length - end, end)}, axis);
    const ndarray padded = pad(ends, widths, {mode});
    return tessel::concat({slice_along(padded, axis, 0, margin), x,
                           slice_along(padded, axis, margin + 2 * end, margin)},
                          axis);
}

/// Slaney's scale has 15 mels up to 1 kHz, and 27 more for each factor of 6.4.
struct mel_converter {
    static constexpr double knee_hertz = 1000, knee_mels = 15;

    bool is_htk;
    double log_step = std::log(6.4) / 27;

    double to_mels(double hertz) const {
        if (is_htk) return 2595 * std::log10(1 + hertz / 700);
        return hertz < knee_hertz ? hertz * knee_mels / knee_hertz
                                  : knee_mels + std::log(hertz / knee_hertz) / log_step;
    }

    ndarray to_hertz(const ndarray& mels) const {
        if (is_htk) return 700 * tessel::expm1(mels * (std::numbers::ln10 / 2595));
        return where(mels < knee_mels, mels * (knee_hertz / knee_mels),
                     knee_hertz * tessel::exp((mels - knee_mels) * log_step));
    }
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::fft::inline TESSEL_ARRAYS {

TESSEL_FFT_ONCE ndarray hann_window(const stream& s, index_t length,
                                    const window_options& options) {
    return detail::cosine_window("hann_window", s, length, options, 0.5, 0.5, 0);
}

TESSEL_FFT_ONCE ndarray hamming_window(const stream& s, index_t length,
                                       const window_options& options) {
    return detail::cosine_window("hamming_window", s, length, options, 0.54, 0.46, 0);
}

TESSEL_FFT_ONCE ndarray blackman_window(const stream& s, index_t length,
                                        const window_options& options) {
    return detail::cosine_window("blackman_window", s, length, options, 0.42, 0.5, 0.08);
}

TESSEL_FFT_ONCE ndarray bartlett_window(const stream& s, index_t length,
                                        const window_options& options) {
    return detail::as_type(
        1 - tessel::abs(detail::window_positions("bartlett_window", s, length, options)),
        options.type);
}

TESSEL_FFT_ONCE ndarray stft(const ndarray& x, index_t n_fft, const stft_options& options) {
    using namespace detail;
    if (x.ndim() == 0) fail("stft", "the signal needs at least one axis, but is ", x.shape());
    if (options.onesided && is_complex(x.type()))
        fail("stft", "a complex signal needs {.onesided = false}");
    const framing f("stft", x, n_fft, options);
    const index_t margin = options.center ? n_fft / 2 : 0;
    if (x.extent(-1) == 0 || x.extent(-1) + 2 * margin < n_fft)
        fail("stft", "the signal ", x.shape(), " is shorter than a frame of n_fft = ", n_fft);

    ndarray padded = as_type(x, signal_type(x.type()));
    if (margin > 0) padded = with_margins(padded, margin, options.padding);
    const ndarray frames = frames_of("stft", padded, n_fft, f.hop) * f.window;
    return matrix_transpose((options.onesided ? rfft : fft)(frames, {}, -1, {options.norm}));
}

TESSEL_FFT_ONCE ndarray istft(const ndarray& spectra, index_t n_fft, const stft_options& options,
                              std::optional<index_t> length) {
    using namespace detail;
    const framing f("istft", spectra, n_fft, options);
    const index_t bins = options.onesided ? n_fft / 2 + 1 : n_fft;
    if (spectra.ndim() < 2 || spectra.extent(-2) != bins || spectra.extent(-1) == 0) {
        fail("istft", "for n_fft = ", n_fft, ", the spectra must be [..., ", bins,
             ", frames] with at least one frame, but are ", spectra.shape());
    }
    if (length && *length < 0) fail("istft", "the length must not be negative, but is ", *length);
    const index_t count = spectra.extent(-1), margin = options.center ? n_fft / 2 : 0;
    check_size("istft", {count, f.hop}, dtype::c128);
    const index_t samples = (count - 1) * f.hop + n_fft;

    const ndarray frames =
        (options.onesided ? irfft : ifft)(matrix_transpose(spectra), n_fft, -1, {options.norm});
    const ndarray weights =
        overlap_add(tessel::broadcast_to(square(f.window), {count, n_fft}), f.hop, samples);
    // A window that is 0 but for its rounding errors must not be divided by.
    const ndarray is_reached = weights > square(amax(abs(f.window)) * finfo(f.window).eps);
    const ndarray y =
        overlap_add(frames * f.window, f.hop, samples) * where(is_reached, 1 / weights, 0);
    return zero_extended(y, y.ndim() - 1, margin, length.value_or(samples - 2 * margin));
}

TESSEL_FFT_ONCE ndarray mel_filters(const stream& s, index_t count, index_t n_fft,
                                    double sample_rate, const mel_options& options) {
    using namespace detail;
    const double low = options.low, high = options.high.value_or(sample_rate / 2);
    if (count < 1 || n_fft < 1)
        fail("mel_filters", "the count and n_fft must be positive, but are ", count, " and ",
             n_fft);
    if (!(sample_rate > 0 && low >= 0 && low < high && std::isfinite(high + sample_rate))) {
        fail("mel_filters", "it needs a positive sample rate and 0 <= low < high, but has ",
             sample_rate, ", ", low, " and ", high);
    }
    check_size("mel_filters", {count, n_fft}, dtype::f64);
    const ndarray hertz = sample_positions("mel_filters", s, n_fft / 2 + 1, options.type) *
                          (sample_rate / static_cast<double>(n_fft));
    const mel_converter scale{options.scale == mel_scale::htk};
    const ndarray corners = expand_dims(
        scale.to_hertz(linspace(s, scale.to_mels(low), scale.to_mels(high), count + 2)), 1);
    const ndarray left = slice_along(corners, 0, 0, count), top = slice_along(corners, 0, 1, count),
                  right = slice_along(corners, 0, 2, count);
    ndarray filters =
        maximum(minimum((hertz - left) / (top - left), (right - hertz) / (right - top)), 0);
    if (options.normalize) filters = filters * (2 / (right - left));
    return as_type(filters, options.type);
}

} // namespace tessel::fft::inline TESSEL_ARRAYS
