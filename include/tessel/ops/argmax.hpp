// The position of the largest or smallest element, along an axis or in a whole tensor.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/core/operators.hpp>
#include <tessel/runtime/map_rows.hpp>

#include <optional>

namespace tessel::detail {

/// What is left of the shape of `x` once `axis` is reduced or, with none, all of its axes.
inline any_dims reduced_shape(const char* op, const spec& x, std::optional<int> axis) {
    return axis ? x.shape().without(checked_axis(op, *axis, x.rank)) : any_dims{};
}

/// Checks the output of a reduction, and gives how many terms each of its elements has.
inline index_t check_reduced(const char* op, const spec& out, const spec& x,
                             std::optional<int> axis) {
    const any_dims left = reduced_shape(op, x, axis);
    if (out.shape() == left) return axis ? x.extent(*axis) : x.count;
    if (!axis) fail(op, "the output of a whole reduction has rank 0, but is ", out.shape());
    fail(op, "axis ", checked_axis(op, *axis, x.rank), " of ", x.shape(), " leaves ", left,
         ", but the output is ", out.shape());
}

inline void check_arg_best(const char* op, const spec& out, const spec& x,
                           std::optional<int> axis) {
    const index_t length = check_reduced(op, out, x, axis);
    if (out.count == 0) return;
    if (length == 0 && axis)
        fail(op, "axis ", checked_axis(op, *axis, x.rank), " of ", x.shape(), " is empty");
    if (length == 0) fail(op, "there is nothing to choose from, as ", x.shape(), " is empty");
    check_holds_index(op, out, length - 1);
}

} // namespace tessel::detail

namespace tessel::op {

/// Use the aliases below.
template <class Best>
struct arg_best {
    static constexpr const char* name = std::same_as<Best, larger> ? "argmax" : "argmin";
    static constexpr std::array outputs{operand("the output")};
    static constexpr std::array inputs{operand("x")};
    using types = type_list<float, half, bfloat16, double, std::int64_t, std::int32_t>;
    template <class T>
    using signatures = signature<any_integer, T>;

    std::optional<int> axis = -1; ///< with none, all of x is searched in row-major order

    spec infer(const spec& x) const { return {dtype::i64, detail::reduced_shape(name, x, axis)}; }

    void validate(const spec& out, const spec& x) const {
        detail::check_arg_best(name, out, x, axis);
    }

    bool operator==(const arg_best&) const = default;
};

using argmax = arg_best<larger>;
using argmin = arg_best<smaller>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// The first column whose `value_at` is `best` or NaN.
template <class Team, class T, class ValueAt>
TESSEL_INLINE index_t first_equal(const Team& team, T best, const ValueAt& value_at) {
    return team.reduce(highest<index_t>, smaller{}, [&](index_t j) {
        const T value = value_at(j);
        return select(static_cast<bool>((value == best) | is_nan(value)), j, highest<index_t>);
    });
}

/// The first column whose `value_at` is the best or NaN.
// Two passes over plain numbers vectorise, where one over (value, index) pairs would not.
template <class Best, class Team, class ValueAt>
TESSEL_INLINE index_t first_best(const Team& team, const ValueAt& value_at) {
    using T = decltype(value_at(0));
    return first_equal(team, team.reduce(Best::template neutral<T>, Best{}, value_at), value_at);
}

/// Longer rows are searched in pieces, which stay in the cache and spread over the device.
inline constexpr index_t arg_piece_length = 8192;

/// Searches a row, or one of its pieces. The last piece overlaps its neighbour, to be full.
template <class Best, class In>
struct arg_best_piece {
    static constexpr row_tile tile{16, 256};

    integer_vector index;
    row_pointers<const In> x;
    index_t pieces;
    index_t last_start;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t piece) const {
        const index_t row = pieces == 1 ? piece : piece / pieces;
        const index_t start = minimum((piece - row * pieces) * arg_piece_length, last_start);
        const In* const from = x[row] + start;
        using T = compute_t<In>;
        const T best = team.reduce(Best::template neutral<T>, Best{}, identity{}, from);
        const index_t j = first_equal(team, best, [=](index_t i) { return T(from[i]); });
        team.once([&] { index.set(piece, start + j); });
    }
};

template <class Best, class In>
struct arg_best_of_pieces {
    integer_vector index;
    row_pointers<const In> x;
    row_pointers<const index_t> winners;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const In* const from = x[row];
        const index_t* const at = winners[row];
        const index_t j =
            first_best<Best>(team, [=](index_t i) { return compute_t<In>(from[at[i]]); });
        team.once([&] { index.set(row, at[j]); });
    }
};

template <class Best, class Backend, class In>
void run(const op::arg_best<Best>& op, const basic_stream<Backend>& s,
         const typed_view<any_integer>& out, const typed_view<const In>& x) {
    using search = arg_best_piece<Best, In>;
    const auto from = op.axis ? as_rows(s, with_axis_last(x, *op.axis)) : as_flat(s, x);
    const auto to = as_vector(s, out);
    const index_t rows = out.count;
    const index_t length = from.extent(-1);
    if (length <= 2 * arg_piece_length) {
        stream_rows(queue_of(s), rows, length, search{to, from.rows(), 1, 0});
    } else {
        const index_t pieces = ceil_div(length, arg_piece_length);
        buffer<index_t, Backend> winners(s, rows * pieces);
        stream_rows(queue_of(s), rows * pieces, arg_piece_length,
                    search{any_view(winners), from.rows(), pieces, length - arg_piece_length});
        for_each_row(queue_of(s), rows, pieces,
                     arg_best_of_pieces<Best, In>{to, from.rows(), {winners.data(), pieces}});
    }
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(SOFTMAX, argmax);
TESSEL_COMPILED_OP(SOFTMAX, argmin);

namespace tessel::detail::inline TESSEL_BUILD {

template <class Op, class Backend, class Out, class X>
void call_arg_best(const basic_stream<Backend>& s, Out& out, const X& x, int axis) {
    static_assert(rank_v<Out> + 1 == rank_v<const X>,
                  "the output has one axis fewer than the input");
    call(Op{axis}, s, integers(s, out), x);
}

template <class Op, class Backend, class Out, class X>
void call_arg_best(const basic_stream<Backend>& s, Out& out, const X& x) {
    if constexpr (rank_v<Out> > 0) {
        call_arg_best<Op>(s, out, x, -1);
    } else {
        call(Op{std::nullopt}, s, integers(s, out), x);
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// The index of the largest element along `axis`: the first of equals, or the first NaN. `out`
/// holds any integer type, and has the shape of x without that axis.
template <class Backend, writable Out, viewable X>
void argmax(const basic_stream<Backend>& s, Out&& out, const X& x, int axis) {
    detail::call_arg_best<op::argmax>(s, out, x, axis);
}

/// Along the last axis or, if `out` has rank 0, over all of x in row-major order.
template <class Backend, writable Out, viewable X>
void argmax(const basic_stream<Backend>& s, Out&& out, const X& x) {
    detail::call_arg_best<op::argmax>(s, out, x);
}

/// As `argmax`, for the smallest.
template <class Backend, writable Out, viewable X>
void argmin(const basic_stream<Backend>& s, Out&& out, const X& x, int axis) {
    detail::call_arg_best<op::argmin>(s, out, x, axis);
}

template <class Backend, writable Out, viewable X>
void argmin(const basic_stream<Backend>& s, Out&& out, const X& x) {
    detail::call_arg_best<op::argmin>(s, out, x);
}

TESSEL_EXPLAIN_MISUSE(argmax, 1, 2);
TESSEL_EXPLAIN_MISUSE(argmin, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
