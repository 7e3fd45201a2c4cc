// Reductions and running totals.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/evaluate.hpp>
#include <tessel/ops/running_product.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline any_dims axes_in(unsigned mask) {
    any_dims axes;
    for (int axis = 0; axis < max_rank; ++axis) {
        if (mask >> axis & 1) axes.values[axes.rank++] = axis;
    }
    return axes;
}

inline any_dims shape_after_reduction(const spec& x, unsigned axes, bool keepdims) {
    any_dims shape;
    for (int axis = 0; axis < x.rank; ++axis) {
        const bool is_reduced = (axes >> axis & 1) != 0;
        if (keepdims || !is_reduced) shape.values[shape.rank++] = is_reduced ? 1 : x.extent(axis);
    }
    return shape;
}

inline ndarray call_reduce(const ndarray& x, reduction_kind kind, dtype type, unsigned axes,
                           bool keepdims) {
    reduce_op op;
    op.kind = kind;
    op.type = type;
    op.axes = axes;
    op.keepdims = keepdims;
    return call_on(op, x);
}

/// For each element, the product of the others along `axes`. Unlike the whole product divided by
/// the element, it is right where elements are 0.
inline ndarray product_of_others(const ndarray& x, const any_dims& axes) {
    const any_dims kept = other_axes(axes, x.ndim());
    const any_dims order = joined("prod", {kept, axes});
    const index_t length = extents_along(x.shape(), axes).count();
    const ndarray rows =
        tessel::reshape(permuted(x, order), {extents_along(x.shape(), kept).count(), length});
    const auto before = [length](const ndarray& factors) {
        return slice_along(cumulative_prod(factors, 1, {.include_initial = true}), 1, 0, length);
    };
    const ndarray others = before(rows) * flip(before(flip(rows, 1)), 1);
    return permuted(tessel::reshape(others, extents_along(x.shape(), order)),
                    inverse_permutation(order));
}

TESSEL_ARRAYS_ONCE const char* reduce_op::name() const {
    constexpr const char* names[] = {"sum", "prod", "amin", "amax"};
    return names[static_cast<int>(kind)];
}

TESSEL_ARRAYS_ONCE std::string reduce_op::attributes() const {
    return concat(type, ", axes ", axes_in(axes), keepdims ? ", keepdims" : "");
}

TESSEL_ARRAYS_ONCE any_view reduce_op::with_reduced_axes(const any_view& output,
                                                         int input_rank) const {
    any_view kept = output;
    if (keepdims) return kept;
    kept.rank = input_rank;
    for (int axis = 0, next = 0; axis < input_rank; ++axis)
        kept.axes[axis] = axes >> axis & 1 ? axis_layout{1, 1} : output.axes[next++];
    return kept;
}

TESSEL_ARRAYS_ONCE void reduce_op::infer(any_views inputs, std::span<spec> outputs) const {
    outputs[0] = spec(type, shape_after_reduction(inputs[0], axes, keepdims));
}

TESSEL_ARRAYS_ONCE void reduce_op::run(const stream& s, any_views outputs, any_views inputs) const {
    program code;
    code.output(code.cast(code.input(inputs[0].type), type));
    evaluate_and_reduce(s, name(), code, kind, inputs[0].shape(),
                        with_reduced_axes(outputs[0], inputs[0].rank), inputs);
}

TESSEL_ARRAYS_ONCE void reduce_op::backward(backward_pass& pass) const {
    const any_dims kept = shape_after_reduction(pass.input_spec(0), axes, /*keepdims=*/true);
    const ndarray g = tessel::reshape(pass.gradient(), kept);
    if (kind == reduction_kind::sum) {
        pass.add(0, tessel::broadcast_to(g, pass.input_spec(0).shape()));
    } else if (kind == reduction_kind::product) {
        const ndarray others = product_of_others(as_type(pass.input(0), type), axes_in(axes));
        pass.add(0, chain(g, conjugated(others)));
    } else {
        const ndarray x = pass.input(0);
        const ndarray is_best = (x == tessel::reshape(pass.output(), kept)) | tessel::isnan(x);
        const ndarray ties =
            call_reduce(is_best, reduction_kind::sum, compute_type(type), axes, true);
        pass.add(0, where(is_best, g / ties, 0));
    }
}

TESSEL_ARRAYS_ONCE ndarray sum_to_shape(const ndarray& x, const any_dims& shape) {
    if (x.shape() == shape) return x;
    const int added = x.ndim() - shape.rank;
    unsigned axes = 0;
    for (int axis = 0; axis < x.ndim(); ++axis) {
        if (x.extent(axis) != (axis < added ? 1 : shape[axis - added])) axes |= 1U << axis;
    }
    return tessel::reshape(
        axes == 0 ? x : call_reduce(x, reduction_kind::sum, x.type(), axes, false), shape);
}

TESSEL_ARRAYS_ONCE ndarray sum_of_terms(const char* function, scalar_fn term, const ndarray& a,
                                        const ndarray& b, dtype type, unsigned axes,
                                        bool keepdims) {
    const reduction_kind kind = type == dtype::boolean ? reduction_kind::max : reduction_kind::sum;
    const bool squares = term == scalar_fn::subtract;
    if (!is_plain(a) || !is_plain(b)) { // gradients and the engine need the steps as nodes
        const ndarray x = as_type(a, type);
        return call_reduce(squares ? square(x - b) : x * b, kind, type, axes, keepdims);
    }
    const spec space(type, common_shape(function, a.shape(), b.shape()));
    const ndarray totals =
        new_array(function, a.stream(), shape_after_reduction(space, axes, true), type);
    program code;
    const auto value = code.apply(term, type, {code.input(a.type()), code.input(b.type())});
    code.output(squares ? code.apply(scalar_fn::square, type, {value}) : value);
    const any_view inputs[] = {a.elements(), b.elements()};
    order_after(a.stream(), value_of(b));
    evaluate_and_reduce(a.stream(), function, code, kind, space.shape(), totals.elements(), inputs);
    return tessel::reshape(totals, shape_after_reduction(space, axes, keepdims));
}

inline unsigned reduced_axes(const char* function, const ndarray& x, const axis_list& axes) {
    return mask_of(axes.resolve(function, x.shape()));
}

/// How many elements go into each result.
inline index_t reduced_count(const ndarray& x, unsigned axes) {
    return extents_along(x.shape(), axes_in(axes)).count();
}

/// The type of a sum or a product.
inline dtype total_type(const char* function, const ndarray& x, std::optional<dtype> asked) {
    if (!asked) return is_integer(x.type()) ? wide_type(x.type()) : x.type();
    check_array_type(function, *asked);
    if (*asked == dtype::boolean || (is_complex(x.type()) && !is_complex(*asked)))
        fail(function, "it cannot combine ", x.type(), " in ", *asked);
    return *asked;
}

inline ndarray call_extreme(const char* function, reduction_kind kind, const ndarray& x,
                            const axis_list& axes, bool keepdims) {
    check_ordered(function, x);
    const unsigned mask = reduced_axes(function, x, axes);
    if (reduced_count(x, mask) == 0)
        fail(function, "there is nothing to choose from along the axes ", axes_in(mask), " of ",
             x.shape());
    return call_reduce(x, kind, x.type(), mask, keepdims);
}

/// A mean in at least float, where the sum of 16-bit floats does not overflow.
inline ndarray wide_mean(const ndarray& x, unsigned axes, bool keepdims) {
    const dtype type = compute_type(inexact_type(x.type()));
    return call_reduce(x, reduction_kind::sum, type, axes, keepdims) / reduced_count(x, axes);
}

inline ndarray wide_variance(const char* function, const ndarray& x, const axis_list& axes,
                             const variance_options& options) {
    if (is_complex(x.type())) {
        return wide_variance(function, x.real(), axes, options) +
               wide_variance(function, x.imag(), axes, options);
    }
    const unsigned mask = reduced_axes(function, x, axes);
    const ndarray centre = wide_mean(x, mask, /*keepdims=*/true);
    const double count = static_cast<double>(reduced_count(x, mask)) - options.correction;
    return sum_of_terms(function, scalar_fn::subtract, x, centre, centre.type(), mask,
                        options.keepdims) /
           (std::max)(count, 0.0);
}

/// A scan whose kernel has only one 64-bit integer type, as wrapping makes the bits the same.
template <class Op>
ndarray call_scan(const char* function, const Op& op, dtype integers, const ndarray& x,
                  kernel_op::backward_fn rule) {
    const ndarray input = as_type(x, is_integer(x.type()) ? integers : compute_type(x.type()));
    return as_type(
        call_kernel(function, input.type(), x.shape(), dispatcher(op), std::move(rule), input),
        x.type());
}

inline ndarray running_sum(const ndarray& x, int axis) {
    if (is_complex(x.type()))
        return make_complex(running_sum(x.real(), axis), running_sum(x.imag(), axis));
    return call_scan("cumulative_sum", op::inclusive_scan_along{axis}, dtype::i64, x,
                     [axis](backward_pass& pass) {
                         pass.add(0, flip(running_sum(flip(pass.gradient(), axis), axis), axis));
                     });
}

/// Hillis and Steele's scan, in log n passes. It has no division, so zeros have a gradient too.
inline ndarray running_product_by_doubling(ndarray x, int axis) {
    const index_t length = x.extent(axis);
    if (length < 2) return tessel::clone(x);
    for (index_t reach = 1; reach < length; reach *= 2) {
        const index_t rest = length - reach;
        x = tessel::concat({slice_along(x, axis, 0, reach),
                            slice_along(x, axis, reach, rest) * slice_along(x, axis, 0, rest)},
                           axis);
    }
    return x;
}

inline ndarray running_product(const ndarray& x, int axis) {
    if (is_complex(x.type())) return running_product_by_doubling(x, axis);
    return call_scan("cumulative_prod", op::running_product{{axis}}, dtype::u64, x,
                     [axis](backward_pass& pass) {
                         const auto f = [axis](const ndarray& t) {
                             return running_product_by_doubling(t, axis);
                         };
                         pass.add(0, vjp(f, pass.input(0)).second(pass.gradient()));
                     });
}

inline ndarray call_cumulative(const char* function, ndarray (*scan)(const ndarray&, int),
                               int neutral, const ndarray& x, std::optional<int> axis,
                               const cumulative_options& options) {
    const int along = axis_or_only(function, axis, x);
    ndarray totals = scan(as_type(x, total_type(function, x, options.type)), along);
    if (!options.include_initial) return totals;
    return tessel::concat(
        {full(x.stream(), x.shape().with(along, 1), neutral, totals.type()), totals}, along);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray sum(const ndarray& x, const axis_list& axes,
                               const sum_options& options) {
    return detail::call_reduce(x, detail::reduction_kind::sum,
                               detail::total_type("sum", x, options.type),
                               detail::reduced_axes("sum", x, axes), options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray prod(const ndarray& x, const axis_list& axes,
                                const sum_options& options) {
    return detail::call_reduce(x, detail::reduction_kind::product,
                               detail::total_type("prod", x, options.type),
                               detail::reduced_axes("prod", x, axes), options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray mean(const ndarray& x, const axis_list& axes,
                                const reduce_options& options) {
    using namespace detail;
    return as_type(wide_mean(x, reduced_axes("mean", x, axes), options.keepdims),
                   inexact_type(x.type()));
}

TESSEL_ARRAYS_ONCE ndarray variance(const ndarray& x, const axis_list& axes,
                                    const variance_options& options) {
    using namespace detail;
    return as_type(wide_variance("variance", x, axes, options), part_type(inexact_type(x.type())));
}

TESSEL_ARRAYS_ONCE ndarray stddev(const ndarray& x, const axis_list& axes,
                                  const variance_options& options) {
    using namespace detail;
    return as_type(tessel::sqrt(wide_variance("stddev", x, axes, options)),
                   part_type(inexact_type(x.type())));
}

TESSEL_ARRAYS_ONCE ndarray amax(const ndarray& x, const axis_list& axes,
                                const reduce_options& options) {
    return detail::call_extreme("amax", detail::reduction_kind::max, x, axes, options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray amin(const ndarray& x, const axis_list& axes,
                                const reduce_options& options) {
    return detail::call_extreme("amin", detail::reduction_kind::min, x, axes, options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray all(const ndarray& x, const axis_list& axes,
                               const reduce_options& options) {
    return detail::call_reduce(x, detail::reduction_kind::min, dtype::boolean,
                               detail::reduced_axes("all", x, axes), options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray any(const ndarray& x, const axis_list& axes,
                               const reduce_options& options) {
    return detail::call_reduce(x, detail::reduction_kind::max, dtype::boolean,
                               detail::reduced_axes("any", x, axes), options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray count_nonzero(const ndarray& x, const axis_list& axes,
                                         const reduce_options& options) {
    using namespace detail;
    return call_reduce(as_type(x, dtype::boolean), reduction_kind::sum, dtype::i64,
                       reduced_axes("count_nonzero", x, axes), options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray cumulative_sum(const ndarray& x, std::optional<int> axis,
                                          const cumulative_options& options) {
    return detail::call_cumulative("cumulative_sum", detail::running_sum, 0, x, axis, options);
}

TESSEL_ARRAYS_ONCE ndarray cumulative_prod(const ndarray& x, std::optional<int> axis,
                                           const cumulative_options& options) {
    return detail::call_cumulative("cumulative_prod", detail::running_product, 1, x, axis, options);
}

TESSEL_ARRAYS_ONCE ndarray diff(const ndarray& x, int axis, const diff_options& options) {
    axis = detail::axis_of("diff", axis, x);
    if (options.n < 0) detail::fail("diff", "n is ", options.n, ", but must not be negative");
    std::vector<ndarray> parts;
    for (const ndarray& part : {options.prepend, x, options.append}) {
        if (part.has_value())
            parts.push_back(part.ndim() > 0 ? part : broadcast_to(part, x.shape().with(axis, 1)));
    }
    ndarray result = parts.size() > 1 || options.n == 0 ? concat(parts, axis) : x;
    for (int i = 0; i < options.n && result.extent(axis) > 0; ++i) {
        const ndarray later = detail::slice_along(result, axis, 1, result.extent(axis) - 1);
        const ndarray earlier = detail::slice_along(result, axis, 0, result.extent(axis) - 1);
        result = result.type() == dtype::boolean ? later != earlier : later - earlier;
    }
    return result;
}

} // namespace tessel::inline TESSEL_ARRAYS
