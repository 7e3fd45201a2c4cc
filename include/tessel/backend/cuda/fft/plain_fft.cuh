// Transforms along one axis without cuFFT, so that ONNX models need no further library. These are
// the passes of Stockham's FFT, one kernel for each prime factor of the length, in which a thread
// sums one result. A factor p costs p operations for each point, so a large prime is slow.
// The passes compute in double, and only the last one rounds to the array's type.
#pragma once

#include <tessel/backend/cuda/fft/fft_library.hpp>
#include <tessel/backend/cuda/launch/for_each.cuh>
#include <tessel/core/complex.hpp>
#include <tessel/core/trigonometry.hpp>

#include <numbers>

namespace tessel::detail::gpu::inline TESSEL_BUILD::fft {

struct make_roots {
    complex128* roots;
    double step;

    TESSEL_INLINE void operator()(index_t k) const {
        const double angle = step * static_cast<double>(k);
        roots[k] = {tessel::cos(angle), tessel::sin(angle)};
    }
};

/// Lines in one of the three forms that a transform reads or writes.
struct line_access {
    enum form { complex, real, half_spectrum };

    void* data;
    bool is_double;
    form kind;
    index_t length;
    index_t batch; ///< 0 unless it is innermost

    /// The index of a number's real part.
    TESSEL_INLINE index_t at(index_t line, index_t k) const {
        if (kind == real) return line * length + k;
        if (kind == half_spectrum) return 2 * (line * (length / 2 + 1) + k);
        return 2 * (batch > 0 ? k * batch + line : line * length + k);
    }

    TESSEL_INLINE double part(index_t i) const {
        return is_double ? static_cast<const double*>(data)[i] : static_cast<const float*>(data)[i];
    }

    TESSEL_INLINE void set_part(index_t i, double value) const {
        if (is_double) {
            static_cast<double*>(data)[i] = value;
        } else {
            static_cast<float*>(data)[i] = static_cast<float>(value);
        }
    }

    TESSEL_INLINE bool is_real_at(index_t k) const {
        return kind == real || (kind == half_spectrum && (k == 0 || 2 * k == length));
    }

    TESSEL_INLINE complex128 get(index_t line, index_t k) const {
        const bool is_mirrored = kind == half_spectrum && 2 * k > length;
        const index_t i = at(line, is_mirrored ? length - k : k);
        return {part(i), is_real_at(k) ? 0 : is_mirrored ? -part(i + 1) : part(i + 1)};
    }

    TESSEL_INLINE void set(index_t line, index_t k, complex128 z) const {
        if (kind == half_spectrum && 2 * k > length) return;
        set_part(at(line, k), z.real());
        if (kind != real) set_part(at(line, k) + 1, is_real_at(k) ? 0 : z.imag());
    }
};

/// backend/cpu/fft/passes.hpp explains the order of the points.
struct plain_pass {
    line_access to;
    line_access from;
    const complex128* roots;
    index_t radix;
    index_t groups;
    index_t repeats;
    double scale;

    TESSEL_INLINE void operator()(index_t line, index_t group, index_t result,
                                  index_t repeat) const {
        const index_t apart = repeats * groups;
        index_t root = repeats * result * group;
        complex128 sum = 0;
        for (index_t r = 0; r < radix; ++r) {
            sum += from.get(line, repeat + repeats * group + r * apart) * roots[root];
            root += apart * result;
            if (root >= to.length) root -= to.length;
        }
        to.set(line, repeat + repeats * (radix * group + result),
               {sum.real() * scale, sum.imag() * scale});
    }
};

/// 4 if that divides `length`, or else its least prime factor.
inline index_t next_radix(index_t length) {
    if (length % 4 == 0) return 4;
    for (index_t factor = 2; factor * factor <= length; ++factor) {
        if (length % factor == 0) return factor;
    }
    return length;
}

/// `y` may be `x`, if both are complex.
template <class T>
void transform_plainly(queue& q, const fft_shape& shape, T* y, T* x, bool inverse, double scale) {
    using access = line_access;
    const index_t length = shape.lengths[0], points = shape.batch * length;
    const auto table = q.allocate(length * sizeof(complex128));
    auto* const roots = static_cast<complex128*>(table->data);
    const double step = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
    for_each_index(q, dims<1>{length}, 1, make_roots{roots, step});

    const auto side = [&](T* data, fft_kind real_in) {
        const auto form = shape.kind == fft_kind::complex ? access::complex
                          : shape.kind == real_in         ? access::real
                                                          : access::half_spectrum;
        return access{data, shape.is_double, form, length,
                      shape.batch_is_innermost ? shape.batch : 0};
    };
    const auto buffers = q.allocate(2 * points * sizeof(complex128));
    access from = side(x, fft_kind::from_real);
    // A first pass never writes `y`, as that may be `x`. A pass of radix 1 is a copy.
    for (index_t rest = length, pass = 0; rest > 1 || pass < 2; ++pass) {
        const index_t radix = next_radix(rest), repeats = length / rest;
        rest /= radix;
        const bool is_last = rest == 1 && pass > 0;
        complex128* const buffer = static_cast<complex128*>(buffers->data) + pass % 2 * points;
        const access to =
            is_last ? side(y, fft_kind::to_real) : access{buffer, true, access::complex, length, 0};
        for_each_index(q, dims<4>{shape.batch, rest, radix, repeats}, radix,
                       plain_pass{to, from, roots, radix, rest, repeats, is_last ? scale : 1});
        from = to;
    }
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD::fft
