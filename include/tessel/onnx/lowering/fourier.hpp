// DFT and STFT. ONNX keeps the parts of a complex number along a last axis of two, and gives real
// numbers a last axis of one.
#pragma once

#include <tessel/numeric/signal.hpp>
#include <tessel/onnx/lowering/common.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// The first input without its last axis, as real or complex numbers.
inline ndarray from_parts(const call& n, int least_rank, int most_rank) {
    const ndarray x = widened(n.of_rank(0, least_rank, most_rank));
    const int last = x.ndim() - 1;
    n.expect(x.extent(last) == 1 || x.extent(last) == 2,
             "the last axis must hold one or two parts of each number, but the shape is ",
             x.shape());
    return x.extent(last) == 1 ? at(x, last, 0) : make_complex(at(x, last, 0), at(x, last, 1));
}

inline ndarray to_parts(const call& n, const ndarray& y) {
    return as_type(detail::is_complex(y.type()) ? stack({y.real(), y.imag()}, -1)
                                                : expand_dims(y, -1),
                   n.type(0));
}

inline results lower_dft(const call& n) {
    const ndarray x = from_parts(n, 2, max_rank);
    const index_t named =
        n.has(2) ? n.item<index_t>(2) : n.integer("axis", n.opset() < 20 ? 1 : -2);
    const int axis = n.axis_among(named, x.ndim() + 1);
    n.expect(axis < x.ndim(), "the last axis holds the parts, and cannot be transformed");
    const auto length = n.has(1) ? std::optional(n.item<index_t>(1)) : std::nullopt;
    const auto transform = n.flag("onesided") ? (n.flag("inverse") ? fft::irfft : fft::rfft)
                                              : (n.flag("inverse") ? fft::ifft : fft::fft);
    return to_parts(n, transform(x, length, axis, {}));
}

inline results lower_stft(const call& n) {
    const ndarray x = from_parts(n, 3, 3);
    const index_t length = n.has(3)   ? n.item<index_t>(3)
                           : n.has(2) ? n.shape(2).count()
                                      : x.extent(1);
    n.expect(length > 0 && length <= x.extent(1), "a frame of ", length,
             " does not fit the signal ", n.shape(0));
    n.expect(!n.has(2) || n.shape(2) == any_dims{length}, "the window must be a vector of ",
             length);
    const fft::stft_options options{
        .hop = n.item<index_t>(1),
        .window = n.has(2) ? n[2] : ones(n.queue(), length, detail::part_type(x.type())),
        .center = false,
        .onesided = n.flag("onesided", true)};
    return to_parts(n, matrix_transpose(fft::stft(x, length, options)));
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
