// The dense layer over quantised weights.
#pragma once

#include <tessel/backend/cpu/gemm/quantized.hpp>
#include <tessel/ops/dense.hpp>
#include <tessel/ops/quantized.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/gemm/quantized.cuh>
#endif

namespace tessel::detail::inline TESSEL_BUILD {

/// `bias` is one view, or none.
template <class Backend, class Y, class X, class Activation, class... BiasView>
void quantized_dense(const basic_stream<Backend>& s, const Y& y, const X& x,
                     const quantized<Backend>& w, const Activation& activation,
                     const BiasView&... bias) {
    using In = typename X::value_type;
    using Out = typename Y::value_type;
    using Bias = std::tuple_element_t<0, std::tuple<typename BiasView::value_type..., float>>;
    require_kernels<Backend, Activation>();
    static_assert(single_or_narrow<In> && single_or_narrow<Out> && single_or_narrow<Bias>,
                  "with quantised weights, x, y and the bias are each float, half or bfloat16");
    check_dense(y, x, w.shape(), w.storage(), bias...);
    if (y.empty()) return;

    const op_scope scope(s, "dense", y, x, w.storage(), bias...);
    const auto input = as_rows(s, x);
    const auto output = as_rows(s, y);
    const auto with_bias = [&](const Bias* first = nullptr) {
        gemm(scope.queue(),
             quantized_gemm_problem<In, Out, Bias>{
                 reinterpret_cast<const std::byte*>(w.storage().data()), w.layout(),
                 output.view().extent(0), input.view().data(), input.view().stride(0),
                 output.view().data(), output.view().stride(0), first},
             activation);
    };
    with_bias(as_flat(s, bias).view().data()...);
    output.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = activation(x w + bias), for x [..., in] and bias [out]. Each of x, y and the bias is float,
/// half or bfloat16. y must not overlap an input.
///
/// The products are of integers: each 32 elements of a row of x are first rounded to 8 bits, which
/// moves one by at most 1/253 of their largest. A NaN in x, or a magnitude of 2^110 or more,
/// makes its row of y NaN.
template <class Backend, writable Y, viewable X, viewable Bias, class Activation = identity>
void dense(const basic_stream<Backend>& s, Y&& y, const X& x, const quantized<Backend>& w,
           const Bias& bias, const Activation& activation = {}) {
    detail::quantized_dense(s, y.view(), detail::read_only(x), w, activation,
                            detail::read_only(bias));
}

/// y = activation(x w)
template <class Backend, writable Y, viewable X, class Activation = identity>
    requires(!viewable<Activation>)
void dense(const basic_stream<Backend>& s, Y&& y, const X& x, const quantized<Backend>& w,
           const Activation& activation = {}) {
    detail::quantized_dense(s, y.view(), detail::read_only(x), w, activation);
}

} // namespace tessel::inline TESSEL_BUILD
