// Windows, short-time transforms, mel filters and convolution. A signal lies along the last axis,
// and the other axes are a batch.
#pragma once

#include <tessel/ndarray/manipulation.hpp>
#include <tessel/numeric/fft_plan.hpp>

namespace tessel::fft::inline TESSEL_ARRAYS {

struct window_options {
    bool periodic = true; ///< for spectra, as in PyTorch; NumPy's are symmetric, for filter design
    dtype type = dtype::f64;
};

ndarray hann_window(const stream& s, index_t length, const window_options& options = {});
ndarray hamming_window(const stream& s, index_t length, const window_options& options = {});
ndarray blackman_window(const stream& s, index_t length, const window_options& options = {});
ndarray bartlett_window(const stream& s, index_t length, const window_options& options = {});

struct stft_options {
    std::optional<index_t> hop = {}; ///< between frames; by default n_fft / 4
    ndarray window = {}; ///< by default Hann's. One shorter than n_fft is centred in the frame
    bool center = true;  ///< pads both ends by n_fft / 2, so that frame f is centred on f * hop
    pad_mode padding = pad_mode::reflect;
    bool onesided = true; ///< keeps n_fft / 2 + 1 bins, which needs a real signal
    tessel::fft::norm norm = tessel::fft::norm::backward;
};

/// The spectra of overlapping frames of `n_fft` samples, as [..., bins, frames].
ndarray stft(const ndarray& x, index_t n_fft, const stft_options& options = {});

/// The signal whose `stft`, with the same options, is nearest to `spectra`. It is cut or padded to
/// `length`, if that is given. A sample that no window reaches is 0.
ndarray istft(const ndarray& spectra, index_t n_fft, const stft_options& options = {},
              std::optional<index_t> length = {});

enum class mel_scale {
    slaney, ///< linear up to 1 kHz and logarithmic above, as in librosa and Whisper
    htk,    ///< 2595 log10(1 + f / 700)
};

struct mel_options {
    double low = 0;                  ///< in hertz
    std::optional<double> high = {}; ///< by default half the sample rate
    mel_scale scale = mel_scale::slaney;
    bool normalize = true; ///< gives each triangle an area of 1, and not a height of 1
    dtype type = dtype::f64;
};

/// Triangular filters, as [count, n_fft / 2 + 1]. Multiply a power spectrogram by them from the
/// left.
ndarray mel_filters(const stream& s, index_t count, index_t n_fft, double sample_rate,
                    const mel_options& options = {});

/// Which part of a convolution to give, as in SciPy.
enum class convolve_mode {
    full,  ///< wherever the two overlap
    same,  ///< the middle of that, as long as the first argument
    valid, ///< where the shorter lies wholly within the longer
};

enum class convolve_method { automatic, direct, fft };

struct convolve_options {
    convolve_mode mode = convolve_mode::full;
    convolve_method method = convolve_method::automatic;
};

/// The linear convolution of real or complex signals. The other axes broadcast.
ndarray convolve(const ndarray& a, const ndarray& b, const convolve_options& options = {});

/// The convolution of `a` with the reversed conjugate of `b`.
ndarray correlate(const ndarray& a, const ndarray& b, const convolve_options& options = {});

} // namespace tessel::fft::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_FFT
#include <tessel/numeric/impl/convolve.hpp>
#include <tessel/numeric/impl/spectrogram.hpp>
#endif
