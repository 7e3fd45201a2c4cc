// Reductions. With no axis they take the whole tensor, and `out` has rank 0. With one, `out` has
// the input's shape without that axis.
#pragma once

#include <tessel/core/operators.hpp>
#include <tessel/ops/argmax.hpp>
#include <tessel/ops/reduce_over.hpp>
#include <tessel/runtime/reduction.hpp>

#include <concepts>
#include <type_traits>

namespace tessel::detail {

template <class Axis>
inline constexpr Axis default_axis{};

template <>
inline constexpr int default_axis<int> = -1;

// The kinds of reduction. What each computes is its overload of `plan_reduction` below.

struct summation {
    static constexpr const char* name = "sum";
    using types = type_list<float, half, bfloat16, double, std::int64_t, std::int32_t>;
    bool operator==(const summation&) const = default;
};

struct average {
    static constexpr const char* name = "mean";
    using types = op::real_types;
    bool operator==(const average&) const = default;
};

struct euclidean_norm {
    static constexpr const char* name = "norm";
    using types = op::real_types;
    bool operator==(const euclidean_norm&) const = default;
};

template <class Best>
struct extreme {
    static constexpr const char* name = std::same_as<Best, larger> ? "max" : "min";
    static constexpr bool needs_terms = true;
    using types = summation::types;
    bool operator==(const extreme&) const = default;
};

/// The user's own functors.
template <class Reduction>
struct custom_reduction {
    static constexpr const char* name = "reduce";
    using types = type_list<>;
    Reduction how;
};

} // namespace tessel::detail

namespace tessel::op {

/// Use the aliases below. `Axis` is `int` or `all_axes`. The inputs broadcast to the first one.
template <class Kind, class Axis, std::size_t Inputs = 1>
struct basic_reduction {
    static constexpr std::array outputs{operand("the output")};
    static constexpr auto inputs = several<Inputs>(operand("an input"));
    using types = typename Kind::types;
    template <class T>
    using signatures = signature<compute_t<T>, T>;

    Axis axis = detail::default_axis<Axis>;
    Kind kind = {};
    const char* name = Kind::name;

    spec infer(const spec& x) const {
        return {detail::compute_type(x.type), detail::reduced_shape(name, x, optional_axis())};
    }

    template <class... Rest>
    void validate(const spec& out, const spec& first, const Rest&... rest) const {
        const index_t terms = detail::check_reduced(name, out, first, optional_axis());
        if (requires { Kind::needs_terms; } && terms == 0 && out.count > 0)
            fail(name, "there is nothing to choose from, as ", first.shape(), " is empty");
        (detail::check_broadcast(name, rest, first.shape()), ...);
    }

    std::optional<int> optional_axis() const {
        if constexpr (std::same_as<Axis, all_axes>) {
            return std::nullopt;
        } else {
            return axis;
        }
    }

    bool operator==(const basic_reduction&) const = default;
};

template <class Axis = int>
using sum = basic_reduction<detail::summation, Axis>;
template <class Axis = int>
using mean = basic_reduction<detail::average, Axis>;
template <class Axis = int>
using norm = basic_reduction<detail::euclidean_norm, Axis>;
template <class Axis = int>
using min = basic_reduction<detail::extreme<smaller>, Axis>;
template <class Axis = int>
using max = basic_reduction<detail::extreme<larger>, Axis>;

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// What sums are kept in: the output's type, or the input's if that is a wider float.
template <class Out, class In>
using sum_t = typename std::conditional_t<real<In>, std::common_type<compute_t<Out>, compute_t<In>>,
                                          std::type_identity<compute_t<Out>>>::type;

struct square_root {
    TESSEL_INLINE double operator()(double x) const { return ::sqrt(x); }
};

struct squared_magnitude {
    TESSEL_INLINE double operator()(complex128 z) const {
        return z.real() * z.real() + z.imag() * z.imag();
    }
};

struct divided_by {
    double count;

    TESSEL_INLINE double operator()(double x) const { return x / count; }
    TESSEL_INLINE complex128 operator()(complex128 z) const {
        return {z.real() / count, z.imag() / count};
    }
};

/// Integers and halves are far from the limits of the floats that they are added in, as floats are
/// from those of doubles.
template <class Out, class In, class F, class Finish>
auto plan_sum(Finish finish) {
    using T = sum_t<Out, In>;
    const reduction<T, plus, F, Finish> sum{.neutral = 0, .finish = finish};
    if constexpr (real<In> && !std::same_as<In, half> && std::same_as<compute_t<In>, T>) {
        return full_range_sum<T, F, Finish>{sum};
    } else {
        return sum;
    }
}

template <class Out, class In>
auto plan_reduction(summation, index_t /*terms*/) {
    return plan_sum<Out, In, identity>(identity{});
}

template <class Out, class In>
auto plan_reduction(average, index_t terms) {
    return plan_sum<Out, In, identity>(divided_by{static_cast<double>(terms)});
}

template <class Out, class In>
auto plan_reduction(euclidean_norm, index_t /*terms*/) {
    if constexpr (complex_number<In>) {
        return reduction<double, plus, squared_magnitude, square_root>{.neutral = 0};
    } else {
        return plan_sum<Out, In, squared<sum_t<Out, In>>>(square_root{});
    }
}

template <class Out, class In, class Best>
auto plan_reduction(extreme<Best>, index_t /*terms*/) {
    static_assert(!complex_number<In>, "complex numbers have no order; reduce their abs");
    return reduction<compute_t<In>, Best>{Best::template neutral<compute_t<In>>};
}

template <class Out, class In, class Reduction>
Reduction plan_reduction(const custom_reduction<Reduction>& custom, index_t /*terms*/) {
    return custom.how;
}

template <class Kind, class Axis, std::size_t Inputs, class Backend, class Out, class First,
          class... Rest>
void run(const op::basic_reduction<Kind, Axis, Inputs>& op, const basic_stream<Backend>& s,
         const typed_view<Out>& out, const typed_view<const First>& first,
         const typed_view<const Rest>&... rest) {
    const auto how = plan_reduction<Out, First>(op.kind, first.count / out.count);
    run_reduction(s, out, op.axis, how, first, broadcast_to(rest, first.shape())...);
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ALGORITHMS, sum<>);
TESSEL_COMPILED_OP(ALGORITHMS, sum<tessel::op::all_axes>);
TESSEL_COMPILED_OP(ALGORITHMS, mean<>);
TESSEL_COMPILED_OP(ALGORITHMS, mean<tessel::op::all_axes>);
TESSEL_COMPILED_OP(ALGORITHMS, norm<>);
TESSEL_COMPILED_OP(ALGORITHMS, norm<tessel::op::all_axes>);
TESSEL_COMPILED_OP(ALGORITHMS, min<>);
TESSEL_COMPILED_OP(ALGORITHMS, min<tessel::op::all_axes>);
TESSEL_COMPILED_OP(ALGORITHMS, max<>);
TESSEL_COMPILED_OP(ALGORITHMS, max<tessel::op::all_axes>);

namespace tessel::detail::inline TESSEL_BUILD {

template <class Axis>
concept axis_or_all = std::integral<Axis> || std::same_as<Axis, all_axes>;

template <class Kind, class Backend, class Out, class Axis, class First, class... Rest>
void call_named_reduction(const char* name, const Kind& kind, const basic_stream<Backend>& s,
                          Out& out, Axis axis, const First& first, const Rest&... rest) {
    constexpr bool is_whole = std::same_as<Axis, all_axes>;
    static_assert(!is_whole || rank_v<Out> == 0,
                  "the output of a whole reduction has rank 0; or name an axis");
    static_assert(is_whole || rank_v<Out> + 1 == rank_v<const First>,
                  "the output has one axis fewer than the input");
    using along = std::conditional_t<is_whole, all_axes, int>;
    call(
        op::basic_reduction<Kind, along, 1 + sizeof...(Rest)>{static_cast<along>(axis), kind, name},
        s, out, first, rest...);
}

template <class Kind, class Backend, class Out, class Axis, class X>
void call_reduction(const Kind& kind, const basic_stream<Backend>& s, Out& out, Axis axis,
                    const X& x) {
    call_named_reduction(Kind::name, kind, s, out, axis, x);
}

template <class Backend, class Out, class Axis, class T, class Op, class F, class... In>
void call_custom_reduction(const basic_stream<Backend>& s, const char* name, Out& out, Axis axis,
                           const reduction<T, Op, F>& how, const In&... in) {
    constexpr bool is_valid = callable_in_kernel<F, compute_t<value_t<const In>>...> &&
                              !returns_nothing<F, compute_t<value_t<const In>>...>;
    static_assert(is_valid, "a reduction's functor must take one element of each input, and return "
                            "the term to combine");
    if constexpr (compiles_kernels<Backend>) require_kernels<Backend, Op, F>();
    if constexpr (is_valid)
        call_named_reduction(name, custom_reduction<reduction<T, Op, F>>{how}, s, out, axis, in...);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Integers are added in the output's type, and floats in the wider of the two types, at least
/// float. The rounding error grows only with the logarithm of the length.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void sum(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    detail::call_reduction(detail::summation{}, s, out, axis, x);
}

/// The mean of nothing is NaN.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void mean(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    static_assert(real<value_t<Out>> || complex_number<value_t<Out>>,
                  "mean writes a floating-point type");
    detail::call_reduction(detail::average{}, s, out, axis, x);
}

/// The square root of the sum of squares, which is kept in the type that `sum` would use. Of
/// complex numbers it takes the magnitudes, and keeps their squares in double.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void norm(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    static_assert(real<value_t<Out>>, "norm writes a floating-point type");
    detail::call_reduction(detail::euclidean_norm{}, s, out, axis, x);
}

// The parentheses keep the macros of <windows.h> away; beside those, call `(ts::min)(...)`.
// clang-format off

/// NaN if any element is. The smallest of nothing is refused.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void (min)(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    detail::call_reduction(detail::extreme<smaller>{}, s, out, axis, x);
}

/// As `min`, for the largest.
template <class Backend, writable Out, viewable X, detail::axis_or_all Axis = detail::all_axes>
void (max)(const basic_stream<Backend>& s, Out&& out, const X& x, Axis axis = {}) {
    detail::call_reduction(detail::extreme<larger>{}, s, out, axis, x);
}

// clang-format on

/// Combines the elements, converted to the type of `neutral`, by `op`. That must be associative and
/// commutative, and `neutral` must change nothing under it, as it is used many times.
template <class Backend, writable Out, viewable X, class Op,
          detail::axis_or_all Axis = detail::all_axes>
void reduce(const basic_stream<Backend>& s, Out&& out, const X& x,
            const compute_t<value_t<Out>>& neutral, const Op& op, Axis axis = {}) {
    const detail::reduction<compute_t<value_t<Out>>, Op> how{neutral, op};
    detail::call_custom_reduction(s, "reduce", out, axis, how, x);
}

/// `reduce` over `f(in...)`, which is never stored. The inputs broadcast to the first one's shape.
template <class Backend, writable Out, class Op, class F, viewable... In>
void transform_reduce(const basic_stream<Backend>& s, Out&& out,
                      const compute_t<value_t<Out>>& neutral, const Op& op, const F& f,
                      const In&... in) {
    const detail::reduction<compute_t<value_t<Out>>, Op, F> how{neutral, op, f};
    detail::call_custom_reduction(s, "transform_reduce", out, detail::all_axes{}, how, in...);
}

/// `transform_reduce` along an axis of the first input.
template <class Backend, writable Out, class Op, class F, viewable... In>
void transform_reduce_along(const basic_stream<Backend>& s, Out&& out, int axis,
                            const compute_t<value_t<Out>>& neutral, const Op& op, const F& f,
                            const In&... in) {
    const detail::reduction<compute_t<value_t<Out>>, Op, F> how{neutral, op, f};
    detail::call_custom_reduction(s, "transform_reduce_along", out, axis, how, in...);
}

TESSEL_EXPLAIN_MISUSE(sum, 1, 2);
TESSEL_EXPLAIN_MISUSE(mean, 1, 2);
TESSEL_EXPLAIN_MISUSE(norm, 1, 2);
TESSEL_EXPLAIN_MISUSE(min, 1, 2);
TESSEL_EXPLAIN_MISUSE(max, 1, 2);
TESSEL_EXPLAIN_MISUSE(reduce, 1, 2);

} // namespace tessel::inline TESSEL_BUILD
