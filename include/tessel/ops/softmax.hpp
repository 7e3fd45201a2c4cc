// Softmax and its logarithm.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/runtime/rows.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// What turns a row of logits into probabilities: exp(x - peak) / total.
template <class T>
struct normaliser {
    T peak;
    T total;

    template <class Team, class In>
    TESSEL_INLINE normaliser(const Team& team, const In* x) {
        const T top = team.reduce(lowest<T>, larger{}, [=](index_t j) { return T(x[j]); });
        peak = top;
        total = team.reduce(T(0), plus{}, [=](index_t j) { return exp(T(x[j]) - top); });
    }
};

template <bool Logarithm, class Out, class In>
struct softmax_row {
    row_pointers<Out> y;
    row_pointers<const In> x;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        using T = compute_t<In>;
        const In* const from = x[row];
        Out* const to = y[row];
        const normaliser<T> n(team, from);
        const T peak = n.peak;
        if constexpr (Logarithm) {
            const T offset = log(n.total);
            team.each([=](index_t j) { put(to[j], T(from[j]) - peak - offset); });
        } else {
            const T scale = 1 / n.total;
            team.each([=](index_t j) { put(to[j], exp(T(from[j]) - peak) * scale); });
        }
    }
};

template <bool Logarithm, class Backend, class Y, class X>
void checked_softmax(const basic_stream<Backend>& s, const char* op, const Y& y, const X& x,
                     int axis) {
    require_kernels<Backend>();
    static_assert(real<value_t<Y>> && real<value_t<X>>, "softmax takes floating-point types");
    if (y.shape() != x.shape()) fail(op, "y is ", y.shape(), " but x is ", x.shape());
    axis = checked_axis(op, axis, X::rank);
    check_output(op, y, {x}, in_place::allowed);
    if (y.empty()) return;
    const op_scope scope(s, op, y, x);
    const auto from = as_rows(s, axis_last(op, x, axis));
    const auto to = as_rows(s, axis_last(op, y, axis));
    for_each_row(scope.queue(), to.view().extent(0), to.view().extent(1),
                 softmax_row<Logarithm, value_t<Y>, value_t<X>>{to.rows(), from.rows()});
    to.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = exp(x) / sum(exp(x)) along `axis`, without overflow. y may be x. An entry of -inf gives 0;
/// a row with NaN, +inf or only -inf gives NaN throughout, as in PyTorch.
template <class Backend, writable Y, viewable X>
void softmax(const basic_stream<Backend>& s, Y&& y, const X& x, int axis = -1) {
    detail::checked_softmax<false>(s, "softmax", y.view(), detail::read_only(x), axis);
}

/// The logarithm of `softmax`, accurate where that would round to 0.
template <class Backend, writable Y, viewable X>
void log_softmax(const basic_stream<Backend>& s, Y&& y, const X& x, int axis = -1) {
    detail::checked_softmax<true>(s, "log_softmax", y.view(), detail::read_only(x), axis);
}

} // namespace tessel::inline TESSEL_BUILD
