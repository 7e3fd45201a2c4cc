// The dense layer.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/ops/pack.hpp>

#include <tuple>

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
concept single_or_narrow = narrow_float<T> || std::same_as<T, float>;

template <class T, class Backend>
auto memory_of(const packed<T, Backend>& w) {
    return w.storage();
}
template <viewable W>
auto memory_of(const W& w) {
    return read_only(w);
}

/// `weights` is the memory of a matrix of `w_shape`. `bias` is one view, or none.
template <class Y, class X, class... BiasView>
void check_dense(const Y& y, const X& x, const dims<2>& w_shape, const region& weights,
                 const BiasView&... bias) {
    static_assert(X::rank >= 1 && X::rank == Y::rank && ((BiasView::rank == 1) && ...),
                  "x and y have one rank, and the bias is a vector");
    const index_t inputs = w_shape[0];
    const index_t outputs = w_shape[1];
    if (x.extent(-1) != inputs) {
        fail("dense", "x's last extent must equal the rows of w, which is [in, out], but x is ",
             x.shape(), " and w is ", w_shape);
    }
    auto expected = x.shape();
    expected[X::rank - 1] = outputs;
    if (y.shape() != expected) {
        fail("dense", "x ", x.shape(), " and w ", w_shape, " give ", expected, ", but y is ",
             y.shape());
    }
    if (((bias.extent(0) != outputs) || ...)) {
        fail("dense", "w ", w_shape, " needs a bias of [", outputs, "], not ", bias.shape()...);
    }
    check_output("dense", y, {x, weights, bias...}, in_place::refused);
}

template <class Backend, class Y, class X, class W, class Activation, class... BiasView>
void checked_dense(const basic_stream<Backend>& s, const Y& y, const X& x, const W& w,
                   const Activation& activation, const product_options& options,
                   const BiasView&... bias) {
    using In = typename X::value_type;
    using Bias = std::tuple_element_t<0, std::tuple<typename BiasView::value_type..., void>>;
    require_kernels<Backend, Activation>();
    check_product_types<typename Y::value_type, In, typename W::value_type>();
    static_assert(std::is_void_v<Bias> || std::same_as<Bias, In> ||
                      std::same_as<Bias, compute_t<In>>,
                  "the bias has the weights' type, or is float for 16-bit weights");

    const auto weights = memory_of(w);
    check_dense(y, x, w.shape(), weights, bias...);
    if (y.empty()) return;

    const op_scope scope(s, "dense", y, x, weights, bias...);
    const auto input = as_matrix(s, x);
    const auto output = as_matrix(s, y);
    gemm_problem<In, typename Y::value_type, Bias> p;
    p.m = output.view().extent(0);
    p.n = y.extent(-1);
    p.k = x.extent(-1);
    p.a = matrix_of(input.view());
    if constexpr (viewable<W>) {
        p.b = matrix_of(weights);
    } else {
        p.b.data = weights.data();
        p.b_is_packed = true;
    }
    p.c = matrix_of(output.view());
    ((p.bias = {bias.data(), 0, bias.stride(0), 0}), ...);
    p.options = options;
    gemm(scope.queue(), p, activation);
    output.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = activation(x w + bias), for x [..., in], w [in, out] or `packed`, and bias [out].
///
/// 16-bit x and w are summed in float and rounded once; y and the bias are each of their type or
/// float. `activation` is any functor from and to that sum's type. y must not overlap an input.
template <class Backend, writable Y, viewable X, class W, viewable Bias,
          class Activation = identity>
void dense(const basic_stream<Backend>& s, Y&& y, const X& x, const W& w, const Bias& bias,
           const Activation& activation = {}, const product_options& options = {}) {
    detail::checked_dense(s, y.view(), detail::read_only(x), w, activation, options,
                          detail::read_only(bias));
}

/// y = activation(x w)
template <class Backend, writable Y, viewable X, class W, class Activation = identity>
    requires(!viewable<Activation>)
void dense(const basic_stream<Backend>& s, Y&& y, const X& x, const W& w,
           const Activation& activation = {}, const product_options& options = {}) {
    detail::checked_dense(s, y.view(), detail::read_only(x), w, activation, options);
}

} // namespace tessel::inline TESSEL_BUILD
