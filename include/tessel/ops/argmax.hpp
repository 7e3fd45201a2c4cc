// The position of the largest or smallest element, along an axis or in a whole tensor.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/runtime/rows.hpp>

#include <utility>

namespace tessel::detail::inline TESSEL_BUILD {

/// The first column whose `value_at` is the best or NaN.
// Two passes over plain numbers vectorise, where one over (value, index) pairs would not.
template <class Best, class Team, class ValueAt>
TESSEL_INLINE index_t first_best(const Team& team, const ValueAt& value_at) {
    using T = decltype(value_at(0));
    const T best = team.reduce(Best::template neutral<T>, Best{}, value_at);
    return team.reduce(highest<index_t>, smaller{}, [&](index_t j) {
        const T value = value_at(j);
        return select(static_cast<bool>((value == best) | is_nan(value)), j, highest<index_t>);
    });
}

/// Longer rows are searched in pieces, which stay in the cache and spread over the device.
inline constexpr index_t arg_piece_length = 8192;

/// Searches a row, or one of its pieces. The last piece overlaps its neighbour, to be full.
template <class Best, class Index, class In>
struct arg_best_piece {
    Index* index;
    row_pointers<const In> x;
    index_t pieces;
    index_t last_start;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t piece) const {
        const index_t row = pieces == 1 ? piece : piece / pieces;
        const index_t start = minimum((piece - row * pieces) * arg_piece_length, last_start);
        const In* const from = x[row] + start;
        const index_t j = first_best<Best>(team, [=](index_t i) { return compute_t<In>(from[i]); });
        team.once([&] { index[piece] = static_cast<Index>(start + j); });
    }
};

template <class Best, class Index, class In>
struct arg_best_of_pieces {
    Index* index;
    row_pointers<const In> x;
    row_pointers<const Index> winners;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const In* const from = x[row];
        const Index* const at = winners[row];
        const index_t j =
            first_best<Best>(team, [=](index_t i) { return compute_t<In>(from[at[i]]); });
        team.once([&] { index[row] = at[j]; });
    }
};

template <class Best, class Backend, class Index, class In>
void arg_best_of_rows(const basic_stream<Backend>& s, Index* out, row_pointers<const In> x,
                      index_t rows, index_t length) {
    using search = arg_best_piece<Best, Index, In>;
    if (length <= 2 * arg_piece_length)
        return for_each_row(queue_of(s), rows, length, search{out, x, 1, 0});
    const index_t pieces = ceil_div(length, arg_piece_length);
    tensor<Index, 2, Backend> winners(s, {rows, pieces});
    for_each_row(queue_of(s), rows * pieces, arg_piece_length,
                 search{winners.data(), x, pieces, length - arg_piece_length});
    for_each_row(queue_of(s), rows, pieces,
                 arg_best_of_pieces<Best, Index, In>{out, x, {winners.data(), pieces}});
}

template <class Index>
void check_index_type(const char* op, index_t length) {
    static_assert(std::integral<Index>, "the output holds integers");
    if (std::cmp_greater(length - 1, +highest<Index>)) {
        fail(op, "the output's type cannot hold the index ", length - 1);
    }
}

template <class Best, class Backend, class Out, class X>
void checked_arg_best(const basic_stream<Backend>& s, const char* op, const Out& out, const X& x,
                      int axis) {
    require_kernels<Backend>();
    static_assert(Out::rank + 1 == X::rank, "the output has one axis fewer than the input");
    axis = checked_axis(op, axis, X::rank);
    if (out.shape() != without_axis(x.shape(), axis)) {
        fail(op, "axis ", axis, " of ", x.shape(), " leaves ", without_axis(x.shape(), axis),
             ", but the output is ", out.shape());
    }
    check_output(op, out, {x}, in_place::refused);
    if (has_nothing_to_write(op, out)) return;
    const index_t length = x.extent(axis);
    if (length == 0) fail(op, "axis ", axis, " of ", x.shape(), " is empty");
    check_index_type<value_t<Out>>(op, length);
    const op_scope scope(s, op, out, x);
    const auto from = as_rows(s, axis_last(op, x, axis));
    const auto to = as_flat(s, out);
    arg_best_of_rows<Best>(s, to.view().data(), from.rows(), out.size(), length);
    to.commit(s);
}

template <class Best, class Backend, class Out, class X>
void checked_arg_best(const basic_stream<Backend>& s, const char* op, const Out& out, const X& x) {
    if constexpr (Out::rank > 0) {
        checked_arg_best<Best>(s, op, out, x, -1);
    } else {
        require_kernels<Backend>();
        check_output(op, out, {x}, in_place::refused);
        if (has_nothing_to_write(op, out)) return;
        if (x.empty()) fail(op, "there is nothing to choose from, as ", x.shape(), " is empty");
        check_index_type<value_t<Out>>(op, x.size());
        const op_scope scope(s, op, out, x);
        arg_best_of_rows<Best>(s, out.data(), as_flat(s, x).rows(), 1, x.size());
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// The index of the largest element along `axis`: the first of equals, or the first NaN. `out`
/// holds any integer type, and has the shape of x without that axis.
template <class Backend, writable Out, viewable X>
void argmax(const basic_stream<Backend>& s, Out&& out, const X& x, int axis) {
    detail::checked_arg_best<larger>(s, "argmax", out.view(), detail::read_only(x), axis);
}

/// Along the last axis or, if `out` has rank 0, over all of x in row-major order.
template <class Backend, writable Out, viewable X>
void argmax(const basic_stream<Backend>& s, Out&& out, const X& x) {
    detail::checked_arg_best<larger>(s, "argmax", out.view(), detail::read_only(x));
}

/// As `argmax`, for the smallest.
template <class Backend, writable Out, viewable X>
void argmin(const basic_stream<Backend>& s, Out&& out, const X& x, int axis) {
    detail::checked_arg_best<smaller>(s, "argmin", out.view(), detail::read_only(x), axis);
}

template <class Backend, writable Out, viewable X>
void argmin(const basic_stream<Backend>& s, Out&& out, const X& x) {
    detail::checked_arg_best<smaller>(s, "argmin", out.view(), detail::read_only(x));
}

} // namespace tessel::inline TESSEL_BUILD
