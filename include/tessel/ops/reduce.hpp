// Reductions. With no axis they take the whole tensor, and `out` has rank 0. With one, `out` has
// the input's shape without that axis.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/ops/argmax.hpp>
#include <tessel/runtime/reduction.hpp>

#include <concepts>
#include <type_traits>

namespace tessel::detail::inline TESSEL_BUILD {

template <class Axis>
concept axis_or_all = std::integral<Axis> || std::same_as<Axis, all_axes>;

/// What sums are kept in: the output's type, or the input's if that is a wider float.
template <class Out, class In>
using sum_t = typename std::conditional_t<real<In>, std::common_type<compute_t<Out>, compute_t<In>>,
                                          std::type_identity<compute_t<Out>>>::type;

template <class T>
struct squared {
    template <class In>
    TESSEL_INLINE T operator()(In x) const {
        return T(x) * T(x);
    }
};

struct square_root {
    TESSEL_INLINE double operator()(double x) const { return ::sqrt(x); }
};

struct divided_by {
    double count;

    TESSEL_INLINE double operator()(double x) const { return x / count; }
};

template <class X>
index_t count_terms(const char*, const X& x, all_axes) {
    return x.size();
}

template <class X>
index_t count_terms(const char* op, const X& x, int axis) {
    return x.extent(checked_axis(op, axis, X::rank));
}

template <class Out, class X>
all_axes checked_reduced_axis(const char*, const Out&, const X&, all_axes) {
    static_assert(Out::rank == 0, "the output of a whole reduction has rank 0; or name an axis");
    return {};
}

template <class Out, class X>
int checked_reduced_axis(const char* op, const Out& out, const X& x, int axis) {
    static_assert(Out::rank + 1 == X::rank, "the output has one axis fewer than the input");
    axis = checked_axis(op, axis, X::rank);
    if (out.shape() != without_axis(x.shape(), axis)) {
        fail(op, "axis ", axis, " of ", x.shape(), " leaves ", without_axis(x.shape(), axis),
             ", but the output is ", out.shape());
    }
    return axis;
}

template <class Backend, class Out, class Axis, class T, class Op, class F, class Finish,
          class First, class... Rest>
void checked_reduce(const basic_stream<Backend>& s, const char* op, const Out& out, Axis axis,
                    const reduction<T, Op, F, Finish>& how, const First& first,
                    const Rest&... rest) {
    require_kernels<Backend, Op, F>();
    const auto reduced = checked_reduced_axis(op, out, first, axis);
    check_output(op, out, {first, broadcast_for(op, rest, first.shape())...}, in_place::refused);
    if (has_nothing_to_write(op, out)) return;
    const op_scope scope(s, op, out, first, rest...);
    run_reduction(s, out, reduced, how, first, broadcast_for(op, rest, first.shape())...);
}

template <class Best, class Backend, class Out, class X, class Axis>
void checked_extreme(const basic_stream<Backend>& s, const char* op, const Out& out, const X& x,
                     Axis axis) {
    using T = compute_t<value_t<X>>;
    if (count_terms(op, x, axis) == 0 && !out.empty()) {
        fail(op, "there is nothing to choose from, as ", x.shape(), " is empty");
    }
    checked_reduce(s, op, out, axis, reduction<T, Best>{Best::template neutral<T>}, x);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Integers are added in the output's type, and floats in the wider of the two types, at least
/// float. The rounding error grows only with the logarithm of the length.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void sum(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    using T = detail::sum_t<value_t<Out>, value_t<const X>>;
    detail::checked_reduce(s, "sum", out.view(), axis, detail::reduction<T, plus>{0},
                           detail::read_only(x));
}

/// The mean of nothing is NaN.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void mean(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    static_assert(real<value_t<Out>>, "mean writes a floating-point type");
    using T = detail::sum_t<value_t<Out>, value_t<const X>>;
    const auto count = static_cast<double>(detail::count_terms("mean", x.view(), axis));
    const detail::reduction<T, plus, identity, detail::divided_by> how{.neutral = 0,
                                                                       .finish = {count}};
    detail::checked_reduce(s, "mean", out.view(), axis, how, detail::read_only(x));
}

/// The square root of the sum of squares, which is kept in the type that `sum` would use.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void norm(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    static_assert(real<value_t<Out>>, "norm writes a floating-point type");
    using T = detail::sum_t<value_t<Out>, value_t<const X>>;
    const detail::reduction<T, plus, detail::squared<T>, detail::square_root> how{0};
    detail::checked_reduce(s, "norm", out.view(), axis, how, detail::read_only(x));
}

// The parentheses keep the macros of <windows.h> away; beside those, call `(ts::min)(...)`.
// clang-format off

/// NaN if any element is. The smallest of nothing is refused.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void (min)(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    detail::checked_extreme<smaller>(s, "min", out.view(), detail::read_only(x), axis);
}

/// As `min`, for the largest.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void (max)(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    detail::checked_extreme<larger>(s, "max", out.view(), detail::read_only(x), axis);
}

// clang-format on

/// Combines the elements, converted to the type of `neutral`, by `op`. That must be associative and
/// commutative, and `neutral` must change nothing under it, as it is used many times.
template <class Backend, writable Out, viewable X, class Op,
          detail::axis_or_all Axis = detail::all_axes>
void reduce(const basic_stream<Backend>& s, Out&& out, const X& x,
            const compute_t<value_t<Out>>& neutral, const Op& op, Axis axis = {}) {
    const detail::reduction<compute_t<value_t<Out>>, Op> how{neutral, op};
    detail::checked_reduce(s, "reduce", out.view(), axis, how, detail::read_only(x));
}

/// `reduce` over `f(in...)`, which is never stored. The inputs broadcast to the first one's shape.
template <class Backend, writable Out, class Op, class F, viewable... In>
void transform_reduce(const basic_stream<Backend>& s, Out&& out,
                      const compute_t<value_t<Out>>& neutral, const Op& op, const F& f,
                      const In&... in) {
    const detail::reduction<compute_t<value_t<Out>>, Op, F> how{neutral, op, f};
    detail::checked_reduce(s, "transform_reduce", out.view(), detail::all_axes{}, how,
                           detail::read_only(in)...);
}

/// `transform_reduce` along an axis of the first input.
template <class Backend, writable Out, class Op, class F, viewable... In>
void transform_reduce_along(const basic_stream<Backend>& s, Out&& out, int axis,
                            const compute_t<value_t<Out>>& neutral, const Op& op, const F& f,
                            const In&... in) {
    const detail::reduction<compute_t<value_t<Out>>, Op, F> how{neutral, op, f};
    detail::checked_reduce(s, "transform_reduce_along", out.view(), axis, how,
                           detail::read_only(in)...);
}

} // namespace tessel::inline TESSEL_BUILD
