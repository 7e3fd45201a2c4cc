// The position of the largest or smallest element along an axis.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/runtime/rows.hpp>

#include <utility>

namespace tessel::detail::inline TESSEL_BUILD {

template <class Best, class Index, class In>
struct arg_best_row {
    Index* index;
    row_pointers<const In> x;

    // Two passes over plain numbers vectorise, where one over (value, index) pairs would not.
    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        using T = compute_t<In>;
        const In* const from = x[row];
        const T best =
            team.reduce(Best::template neutral<T>, Best{}, [=](index_t j) { return T(from[j]); });
        const index_t first = team.reduce(highest<index_t>, smaller{}, [=](index_t j) {
            const T value = from[j];
            return select(static_cast<bool>((value == best) | is_nan(value)), j, highest<index_t>);
        });
        team.once([&] { index[row] = static_cast<Index>(first); });
    }
};

template <class Best, class Backend, class Out, class X>
void checked_arg_best(const basic_stream<Backend>& s, const char* op, const Out& out, const X& x,
                      int axis) {
    using Index = value_t<Out>;
    require_kernels<Backend>();
    static_assert(std::integral<Index> && Out::rank + 1 == X::rank,
                  "the output holds integers, and has one axis fewer than the input");
    axis = checked_axis(op, axis, X::rank);
    if (out.shape() != without_axis(x.shape(), axis)) {
        fail(op, "axis ", axis, " of ", x.shape(), " leaves ", without_axis(x.shape(), axis),
             ", but the output is ", out.shape());
    }
    check_output(op, out, {x}, in_place::refused);
    if (out.empty()) return;
    const index_t length = x.extent(axis);
    if (length == 0) fail(op, "axis ", axis, " of ", x.shape(), " is empty");
    if (std::cmp_greater(length - 1, +highest<Index>)) {
        fail(op, "the output's type cannot hold the index ", length - 1);
    }
    const op_scope scope(s, op, out, x);
    const auto from = as_rows(s, axis_last(op, x, axis));
    const auto to = as_flat(s, out);
    for_each_row(scope.queue(), out.size(), length,
                 arg_best_row<Best, Index, value_t<X>>{to.view().data(), from.rows()});
    to.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// The index of the largest element along `axis`: the first of equals, or the first NaN. `out`
/// holds any integer type, and has the shape of x without that axis.
template <class Backend, writable Out, viewable X>
void argmax(const basic_stream<Backend>& s, Out&& out, const X& x, int axis = -1) {
    detail::checked_arg_best<larger>(s, "argmax", out.view(), detail::read_only(x), axis);
}

/// As `argmax`, for the smallest.
template <class Backend, writable Out, viewable X>
void argmin(const basic_stream<Backend>& s, Out&& out, const X& x, int axis = -1) {
    detail::checked_arg_best<smaller>(s, "argmin", out.view(), detail::read_only(x), axis);
}

} // namespace tessel::inline TESSEL_BUILD
