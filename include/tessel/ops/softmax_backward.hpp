// The gradients of softmax and its logarithm, from their results.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/ops/detail/parameter_gradient.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

template <bool Logarithm, class E>
struct softmax_backward_row {
    row_pointers<E> dx;
    row_pointers<const E> dy, y;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        using T = compute_t<E>;
        E* const to = dx[row];
        const E* const upstream = dy[row];
        const E* const result = y[row];
        if constexpr (Logarithm) {
            const T total = team.reduce(T(0), plus{}, [=](index_t j) { return T(upstream[j]); });
            team.each([=](index_t j) { put(to[j], upstream[j] - exp(T(result[j])) * total); });
        } else {
            const T mean =
                team.reduce(T(0), plus{}, [=](index_t j) { return T(upstream[j]) * result[j]; });
            team.each([=](index_t j) { put(to[j], result[j] * (upstream[j] - mean)); });
        }
    }
};

template <bool Logarithm, class Backend, class Out, class In>
void checked_softmax_backward(const basic_stream<Backend>& s, const char* op, const Out& dx,
                              const In& dy, const In& y, int axis) {
    require_kernels<Backend>();
    check_same_shape(op, "dx, dy and y", dx, dy, y);
    axis = checked_axis(op, axis, In::rank);
    check_output(op, dx, {dy, y}, in_place::allowed);
    if (dx.empty()) return;
    const op_scope scope(s, op, dx, dy, y);
    const auto out = as_rows(s, axis_last(op, dx, axis));
    const auto upstream = as_rows(s, axis_last(op, dy, axis));
    const auto result = as_rows(s, axis_last(op, y, axis));
    for_each_row(
        scope.queue(), out.view().extent(0), out.view().extent(1),
        softmax_backward_row<Logarithm, value_t<Out>>{out.rows(), upstream.rows(), result.rows()});
    out.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// `y` is the result of `softmax`. dx may be dy or y.
template <class Backend, writable Dx, viewable Dy, viewable Y>
void softmax_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy, const Y& y,
                      int axis = -1) {
    detail::checked_softmax_backward<false>(s, "softmax_backward", dx.view(), detail::read_only(dy),
                                            detail::read_only(y), axis);
}

/// `y` is the result of `log_softmax`. dx may be dy or y.
template <class Backend, writable Dx, viewable Dy, viewable Y>
void log_softmax_backward(const basic_stream<Backend>& s, Dx&& dx, const Dy& dy, const Y& y,
                          int axis = -1) {
    detail::checked_softmax_backward<true>(s, "log_softmax_backward", dx.view(),
                                           detail::read_only(dy), detail::read_only(y), axis);
}

} // namespace tessel::inline TESSEL_BUILD
