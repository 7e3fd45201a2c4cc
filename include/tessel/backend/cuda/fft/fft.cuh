// Fourier transforms of dense arrays on a GPU: by cuFFT if it is installed, with the kernels that
// make it follow NumPy, and otherwise by plain_fft.cuh.
#pragma once

#include <tessel/backend/cuda/fft/plain_fft.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {
namespace fft {

template <class T>
struct scale_in_place {
    T* data;
    T factor;

    TESSEL_INLINE void operator()(index_t i) const { data[i] *= factor; }
};

/// Copies half spectra, as cuFFT overwrites them. The first and last bins of the halved axis hold
/// their own mirror images. NumPy ignores the part of them that is not Hermitian, and so must this.
template <class T>
struct hermitian_copy {
    basic_complex<T>* to;
    const basic_complex<T>* from;
    index_t planes; ///< the three lengths
    index_t rows;
    index_t length;
    T scale;

    TESSEL_INLINE void operator()(index_t array, index_t i, index_t j, index_t k) const {
        const index_t bins = length / 2 + 1, at = ((array * planes + i) * rows + j) * bins + k;
        T real_part = from[at].real(), imaginary_part = from[at].imag();
        if (k == 0 || 2 * k == length) {
            const index_t row = (array * planes + (i > 0 ? planes - i : 0)) * rows;
            const index_t mirror = (row + (j > 0 ? rows - j : 0)) * bins + k;
            real_part = real_part / 2 + from[mirror].real() / 2;
            imaginary_part = mirror == at ? 0 : imaginary_part / 2 - from[mirror].imag() / 2;
        }
        to[at] = {real_part * scale, imaginary_part * scale};
    }
};

} // namespace fft

/// How many axes `transform_dense` takes at once.
inline int fft_axes_at_once() {
    return installed_fft_library != nullptr ? fft_shape::most_axes : 1;
}

/// `x` is only read, and may be `y` if both are complex.
template <class T>
void transform_dense(queue& q, const fft_shape& shape, T* y, T* x, bool inverse, double scale) {
    const fft_library* const library = installed_fft_library;
    if (library == nullptr) return fft::transform_plainly(q, shape, y, x, inverse, scale);

    const auto from_back = [&](int i) {
        return i <= shape.rank ? shape.lengths[shape.rank - i] : 1;
    };
    const index_t bins = shape.kind == fft_kind::complex ? from_back(1) : from_back(1) / 2 + 1;
    const dims<4> spectra{shape.batch, from_back(3), from_back(2), bins};
    if (shape.kind == fft_kind::to_real) {
        using complex = basic_complex<T>;
        const auto copy = q.allocate(spectra.count() * sizeof(complex));
        for_each_index(q, spectra, 1,
                       fft::hermitian_copy<T>{static_cast<complex*>(copy->data),
                                              reinterpret_cast<const complex*>(x), from_back(3),
                                              from_back(2), from_back(1), static_cast<T>(scale)});
        return library->run(q, shape, y, copy->data, inverse);
    }
    library->run(q, shape, y, x, inverse);
    if (scale == 1) return;
    for_each_index(q, dims<1>{2 * spectra.count()}, 1,
                   fft::scale_in_place<T>{y, static_cast<T>(scale)});
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
