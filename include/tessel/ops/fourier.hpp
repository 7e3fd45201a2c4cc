// The discrete Fourier transform along some axes. <tessel/fft.hpp> has the functions on arrays.
#pragma once

#include <tessel/backend/cpu/fft/fft.hpp>
#include <tessel/core/complex.hpp>
#include <tessel/runtime/dispatch.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/ops/detail/dense_fourier.cuh>
#endif

namespace tessel::op {

/// One of `y` and `x` may be real. If it has n points along the last of `axes`, the other has the
/// first n / 2 + 1 bins there. A real `x` needs the forward direction, and a real `y` the inverse.
struct fourier {
    static constexpr const char* name = "fft";
    static constexpr std::array outputs{operand("y").of_ranks(1).in_place()};
    static constexpr std::array inputs{operand("x").of_ranks(1).in_place()};
    using types = type_list<float, double>;
    template <class T>
    using signatures = type_list<signature<basic_complex<T>, basic_complex<T>>,
                                 signature<basic_complex<T>, T>, signature<T, basic_complex<T>>>;

    any_dims axes{-1};
    bool inverse = false; ///< whether the exponent is positive
    double scale = 1;     ///< what the sums are multiplied by

    void validate(const spec& y, const spec& x) const {
        const bool is_real = y.type != x.type;
        const bool gives_real = !detail::is_complex(y.type);
        if (is_real && inverse != gives_real)
            fail(name, "the forward transform takes real numbers, and the inverse gives them");
        if (axes.rank == 0) fail(name, "it needs at least one axis");
        const spec &whole = gives_real ? y : x, &other = gives_real ? x : y;
        unsigned seen = 0;
        int axis = 0;
        for (int i = 0; i < axes.rank; ++i) {
            axis = detail::checked_axis(name, static_cast<int>(axes[i]), whole.rank);
            if (seen >> axis & 1) fail(name, "the axes ", axes, " name one axis twice");
            if (whole.extent(axis) == 0)
                fail(name, "axis ", axis, " of ", whole.shape(), " is empty");
            seen |= 1U << axis;
        }
        bool fits = other.rank == whole.rank;
        for (int i = 0; i < whole.rank && fits; ++i)
            fits = other.extent(i) ==
                   (is_real && i == axis ? whole.extent(i) / 2 + 1 : whole.extent(i));
        if (fits) return;
        fail(name, "y is ", y.shape(), " but x is ", x.shape(),
             is_real ? "; n real points have n / 2 + 1 bins" : "");
    }

    bool operator==(const fourier&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, class Y, class X>
void run(const op::fourier& op, const basic_stream<Backend>& s, const typed_view<Y>& y,
         const typed_view<const X>& x) {
    using part = typename std::conditional_t<complex_number<Y>, Y, X>::part_type;
    any_dims axes = op.axes;
    for (int i = 0; i < axes.rank; ++i) axes[i] += axes[i] < 0 ? x.rank : 0;
    const fft_problem problem{y, x, axes, op.inverse, op.scale};
    if constexpr (std::same_as<Backend, cpu>) {
        fourier_transform(queue_of(s), problem, std::type_identity<part>{});
    } else {
#ifdef TESSEL_CUDA_KERNELS
        dense_fourier<part>(s, problem).run();
#endif
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(FFT, fourier);
