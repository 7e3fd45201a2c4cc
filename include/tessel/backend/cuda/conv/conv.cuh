// Convolution on the GPU: chooses a method. The first of these that applies is taken.
//
//   small groups, as in depthwise      direct.cuh
//   1x1, if cuBLASLt can do it all     im2col.cuh, as one GEMM with no copy
//   cuDNN, if it is installed          with_library.cuh
//   16 bits, with Tensor Cores         implicit_gemm.cuh
//   all others                         im2col.cuh
//
// None of them adds atomically, so results repeat bit for bit.
#pragma once

#include <tessel/backend/cuda/conv/direct.cuh>
#include <tessel/backend/cuda/conv/im2col.cuh>
#include <tessel/backend/cuda/conv/implicit_gemm.cuh>
#include <tessel/backend/cuda/conv/with_library.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T>
grouped_pixels<T> x_pixels(T* data, const conv_shape& s) {
    return {data, static_cast<unsigned>(s.groups), static_cast<unsigned>(s.in_channels)};
}

template <class T>
grouped_pixels<T> y_pixels(T* data, const conv_shape& s) {
    return {data, static_cast<unsigned>(s.groups), static_cast<unsigned>(s.out_channels)};
}

/// Whether the convolution is a GEMM of x as it lies. In 16 bits, cuBLASLt's fast kernels also need
/// whole chunks.
template <class T>
bool is_plain_gemm(const conv_shape& s) {
    return patch_map(s).is_source &&
           (!narrow_float<T> || (s.in_channels % 8 == 0 && s.out_channels % 8 == 0));
}

template <class T>
void convolve_pass(queue& q, const conv_problem<T>& p, conv_pass pass, const conv_operands<T>& o) {
    const bool forward = pass == conv_pass::forward;
    const auto for_each_map = [&](const auto& method) {
        const auto run = [&](const patch_map& map) {
            if (map.taps > 0) return method(map);
            finish_rows(q, o.epilogue, map, 0, map.rows, partial_results<compute_t<T>>{{}, 0});
        };
        forward ? run(patch_map(p)) : for_each_phase(p, run);
    };
    if (has_small_groups(p))
        return for_each_map([&](const patch_map& map) { convolve_directly(q, o, map); });
    if constexpr (!std::same_as<T, double>) {
        const bool one_gemm = is_plain_gemm<T>(p) && blas_epilogue(o.epilogue);
        if (!one_gemm && convolve_with_library(q, p, pass, o.epilogue)) return;
        if constexpr (narrow_float<T>) {
            if (!one_gemm && has_implicit_gemm<T>(q)) {
                const chunked_pixels<T> source(
                    q, o.source, p.batch * (forward ? p.in_pixels() : p.out_pixels()));
                return for_each_map(
                    [&](const patch_map& map) { convolve_with_mma(q, o, source, map); });
            }
        }
    }
    for_each_map([&](const patch_map& map) { convolve_by_gemm(q, o, map); });
}

template <class T>
void convolve(queue& q, const conv_problem<T>& p) {
    check_conv_limits(p);
    convolve_pass<T>(q, p, conv_pass::forward,
                     {x_pixels(p.source, p),
                      {p.w, p},
                      {y_pixels(p.result, p), p.bias, p.addend, p.activation},
                      p.options});
}

template <class T>
void convolve_transposed(queue& q, const conv_problem<T>& p) {
    check_conv_limits(p);
    convolve_pass<T>(q, p, conv_pass::data_gradient,
                     {y_pixels(p.source, p),
                      strided_filter<const T>(p.w, p).transposed(),
                      {x_pixels(p.result, p), p.bias, p.addend, p.activation},
                      p.options});
}

template <class T>
void correlate(queue& q, const filter_gradient_problem<T>& p) {
    check_conv_limits(p);
    const patch_map map(p);
    const grouped_pixels<const T> x = x_pixels(p.x, p);
    const grouped_pixels<const T> dy = y_pixels(p.dy, p);
    const strided_filter<compute_t<T>> dw(p.dw, p);
    if (has_small_groups(p)) return correlate_directly(q, x, dy, map, dw, p.accumulates);
    if constexpr (!std::same_as<T, double>) {
        const bool one_gemm = is_plain_gemm<T>(p);
        if (!one_gemm && correlate_with_library(q, p)) return;
        if constexpr (narrow_float<T>) {
            if (!one_gemm && has_implicit_gemm<T>(q)) {
                return correlate_with_mma<T>(q, {q, x, p.batch * p.in_pixels()}, {q, dy, map.rows},
                                             map, dw, p.accumulates);
            }
        }
    }
    correlate_by_gemm(q, x, dy, map, dw, p.accumulates, p.options.tf32);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
