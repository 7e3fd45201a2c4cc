// Convolution through an installed `conv_library`. Each function gives false if the library does
// not take the problem, and the result is then untouched.
//
// The library has one type for all operands. In 16 bits it therefore rounds the bias and the
// filter's gradient. It would also round the sums before an epilogue that it cannot fuse, so such
// a problem is left to the implicit GEMM, which fuses every epilogue.
#pragma once

#include <tessel/backend/cuda/conv/conv_library.hpp>
#include <tessel/backend/cuda/conv/epilogue.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T>
struct round_bias {
    T* to;
    const float* from;

    __device__ void operator()(index_t i) const { to[i] = T(from[i]); }
};

/// Runs the forward pass with the bias, the addend and ReLU fused.
template <class T>
bool run_with_relu(queue& q, const conv_library& library, library_conv call,
                   const conv_epilogue<T>& e) {
    call.bias = e.bias;
    call.addend = e.addend;
    scratch_array<T> rounded;
    if constexpr (narrow_float<T>) {
        const dims<1> channels{e.result.groups * e.result.channels};
        rounded = scratch_array<T>(q, channels.count());
        for_each_index(q, channels, 1, round_bias<T>{rounded.data(), e.bias});
        call.bias = rounded.data();
    }
    return library.run(q, call);
}

template <class T>
bool convolve_with_library(queue& q, const conv_problem<T>& p, conv_pass pass,
                           const conv_epilogue<T>& e) {
    const conv_library* const library = installed_conv_library.load();
    const bool forward = pass == conv_pass::forward;
    library_conv call{pass, p, dtype_of<T>, p.options.tf32, p.source, nullptr, p.source};
    const bool is_bare =
        p.bias == nullptr && p.addend == nullptr && p.activation.template holds<identity>();
    const bool fuses = forward && p.options.fuse && p.activation.template holds<relu>() &&
                       p.bias != nullptr && is_aligned_to_16(p.bias) && is_aligned_to_16(p.addend);
    if (narrow_float<T> && !is_bare && !fuses) return false;
    if (library == nullptr || !is_aligned_to_16(p.source) || !is_aligned_to_16(p.result) ||
        !library->offers(q, call))
        return false;
    const patch_map whole(p);
    const dense_filter<T> w(q, {p.w, p}, whole, p.in_channels, filter_order::inputs_last);
    call.w = w.data();
    const void*& written = forward ? call.y : call.x;
    written = p.result;

    if (is_bare) return library->run(q, call);
    if (fuses && run_with_relu(q, *library, call, e)) return true;
    if constexpr (narrow_float<T>) {
        return false;
    } else {
        const index_t rows = p.batch * (forward ? p.out_pixels() : p.in_pixels());
        grouped_pixels<T> sums = e.result;
        scratch_array<T> scratch;
        if (p.addend == p.result) {
            scratch = scratch_array<T>(q, rows * sums.groups * sums.channels);
            written = sums.data = scratch.data();
        }
        if (!library->run(q, call)) return false;
        // This map serves a transposed convolution too, as all it says is that rows are pixels.
        finish_rows(q, e, whole, 0, rows, partial_results<T>{sums.from(0)});
        return true;
    }
}

template <class T>
bool correlate_with_library(queue& q, const filter_gradient_problem<T>& p) {
    const conv_library* const library = installed_conv_library.load();
    library_conv call{
        conv_pass::filter_gradient, p, dtype_of<T>, p.options.tf32, p.x, nullptr, p.dy};
    if (library == nullptr || !is_aligned_to_16(p.x) || !is_aligned_to_16(p.dy) ||
        !library->offers(q, call))
        return false;
    const strided_filter<compute_t<T>> dw(p.dw, p);
    const scratch_array<T> sums(q, dw.extents.count());
    call.w = sums.data();
    if (!library->run(q, call)) return false;
    sum_filters(q, dw, p.accumulates,
                partial_filters<T>{sums.data(), dw.extents.inputs_last(), 1, 0});
    return true;
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
