// Softmax and its logarithm.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/runtime/rows.hpp>

namespace tessel::op {

/// Use the aliases below.
template <bool Logarithm>
struct basic_softmax {
    static constexpr const char* name = Logarithm ? "log_softmax" : "softmax";
    static constexpr std::array outputs{operand("y").in_place()};
    static constexpr std::array inputs{operand("x").in_place()};
    using types = real_types;
    template <class T>
    using signatures = type_list<signature<T, T>, signature<compute_t<T>, T>>;

    int axis = -1;

    static spec infer(const spec& x) { return x.with_shape(x.shape()); }

    void validate(const spec& y, const spec& x) const {
        if (y.shape() != x.shape()) fail(name, "y is ", y.shape(), " but x is ", x.shape());
        detail::checked_axis(name, axis, x.rank);
    }

    bool operator==(const basic_softmax&) const = default;
};

using softmax = basic_softmax<false>;
using log_softmax = basic_softmax<true>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// The log-sum-exp of a row, as row_max + log(row_sum). Subtracting the maximum first keeps `exp`
/// from overflowing, and a probability is then exp(x - row_max) / row_sum.
template <class T>
struct log_sum_exp {
    T row_max;
    T row_sum;

    template <class Team, class In>
    TESSEL_INLINE log_sum_exp(const Team& team, const In* x) {
        const T top = team.reduce(lowest<T>, larger{}, [=](index_t j) { return T(x[j]); });
        row_max = top;
        row_sum = team.reduce(T(0), plus{}, [=](index_t j) { return exp(T(x[j]) - top); });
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
        const log_sum_exp<T> n(team, from);
        const T row_max = n.row_max;
        if constexpr (Logarithm) {
            const T offset = log(n.row_sum);
            team.each([=](index_t j) { put(to[j], T(from[j]) - row_max - offset); });
        } else {
            const T scale = 1 / n.row_sum;
            team.each([=](index_t j) { put(to[j], exp(T(from[j]) - row_max) * scale); });
        }
    }
};

template <bool Logarithm, class Backend, real Y, real X>
void run(const op::basic_softmax<Logarithm>& op, const basic_stream<Backend>& s,
         const typed_view<Y>& y, const typed_view<const X>& x) {
    const auto from = as_rows(s, with_axis_last(x, op.axis));
    const auto to = as_rows(s, with_axis_last(y, op.axis));
    for_each_row(queue_of(s), to.extent(0), to.extent(1),
                 softmax_row<Logarithm, Y, X>{to.rows(), from.rows()});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(SOFTMAX, softmax);
TESSEL_COMPILED_OP(SOFTMAX, log_softmax);

namespace tessel::inline TESSEL_BUILD {

/// y = exp(x) / sum(exp(x)) along `axis`, without overflow. y may be x. An entry of -inf gives 0;
/// a row with NaN, +inf or only -inf gives NaN throughout, as in PyTorch.
template <class Backend, writable Y, viewable X>
void softmax(const basic_stream<Backend>& s, Y&& y, const X& x, int axis = -1) {
    detail::call(op::softmax{axis}, s, y, x);
}

/// The logarithm of `softmax`, accurate where that would round to 0.
template <class Backend, writable Y, viewable X>
void log_softmax(const basic_stream<Backend>& s, Y&& y, const X& x, int axis = -1) {
    detail::call(op::log_softmax{axis}, s, y, x);
}

TESSEL_EXPLAIN_MISUSE(softmax, 1, 2);
TESSEL_EXPLAIN_MISUSE(log_softmax, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
