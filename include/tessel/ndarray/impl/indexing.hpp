// Taking and scattering. Each function folds its arrays to three axes, and indexes the middle one.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/take_along.hpp>

#include <bit>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The same elements, as the type of `word_types` that has their size.
inline any_view as_words(any_view x) {
    constexpr dtype words[] = {dtype::u8, dtype::u16, dtype::u32, dtype::u64, dtype::c128};
    x.type = words[std::countr_zero(static_cast<unsigned>(x.element_size))];
    return x;
}

TESSEL_ARRAYS_ONCE ndarray as_indices(const char* function, const ndarray& indices) {
    if (!isdtype(indices.type(), "integral"))
        fail(function, "it needs integers, but was given ", indices.type(), " ", indices.shape());
    // An unsigned index beyond 2^63 would wrap around to a valid negative one.
    if (indices.type() == dtype::u64)
        return as_type(tessel::minimum(indices, highest<std::int64_t>), dtype::i64);
    return as_type(indices, dtype::i64);
}

TESSEL_ARRAYS_ONCE ndarray take_lines(const char* subject, const ndarray& table,
                                      const ndarray& indices) {
    return call_kernel(
        "take", table.type(), table.shape().with(1, indices.extent(1)),
        [subject](const stream& s, any_views out, any_views in) {
            dispatch(op::take_along{subject}, s, {as_words(out[0])}, {as_words(in[0]), in[1]});
        },
        [subject](backward_pass& pass) {
            const ndarray g = pass.gradient();
            const ndarray none =
                tessel::broadcast_to(zeros(g.stream(), {}, g.type()), pass.input_spec(0).shape());
            pass.add(0, put_lines(subject, none, pass.input(1), g, scatter_mode::add));
        },
        table, indices);
}

TESSEL_ARRAYS_ONCE void put_in_place(const char* subject, const ndarray& table,
                                     const ndarray& indices, const ndarray& values) {
    const stream& s = table.stream();
    for (const ndarray* x : {&table, &indices, &values}) {
        check_current("assign", value_of(*x));
        order_after(s, value_of(*x));
    }
    dispatch(op::put_along<put_rule::replace>{subject}, s, {as_words(table.elements())},
             {indices.elements(), as_words(values.elements())});
    value_of(table).memory->advance_version();
}

template <put_rule Rule>
ndarray combine_lines(const char* subject, const ndarray& table, const ndarray& indices,
                      const ndarray& values, kernel_op::backward_fn rule) {
    const dtype wide = wide_type(table.type());
    const auto kernel = [subject](const stream& s, any_views out, any_views in) {
        write_elements(s, "scatter", out[0], in[0]);
        dispatch(op::put_along<Rule>{subject}, s, out, in.subspan(1));
    };
    return as_type(call_kernel("scatter", wide, table.shape(), kernel, std::move(rule),
                               as_type(table, wide), indices, as_type(values, wide)),
                   table.type());
}

/// The elements and values that equal the result share its gradient.
inline void share_among_extremes(const char* subject, backward_pass& pass) {
    const ndarray y = pass.output();
    const ndarray indices = pass.input(1);
    const ndarray element_wins = pass.input(0) == y;
    const ndarray value_wins = pass.input(2) == take_lines(subject, y, indices);
    const ndarray share = pass.gradient() / put_lines(subject, as_type(element_wins, y.type()),
                                                      indices, value_wins, scatter_mode::add);
    if (pass.needs(0)) pass.add(0, where(element_wins, share, 0));
    if (pass.needs(2)) pass.add(2, where(value_wins, take_lines(subject, share, indices), 0));
}

/// Finds the last value for each element and takes it, so that a GPU gives the CPU's result, and
/// only that value gets a gradient.
inline ndarray replace_lines(const char* subject, const ndarray& table, const ndarray& indices,
                             const ndarray& values) {
    if (values.size() == 0) return tessel::clone(table);
    const stream& s = table.stream();
    const ndarray order = tessel::reshape(arange(s, values.extent(1)), {1, -1, 1});
    const ndarray last =
        put_lines(subject, tessel::broadcast_to(full(s, {}, -1), table.shape()), indices,
                  tessel::broadcast_to(order, values.shape()), scatter_mode::max);
    return where(last < 0, table, take_lines(subject, values, last));
}

TESSEL_ARRAYS_ONCE ndarray put_lines(const char* subject, const ndarray& table,
                                     const ndarray& indices, const ndarray& values,
                                     scatter_mode mode) {
    if (mode == scatter_mode::replace) return replace_lines(subject, table, indices, values);
    if (mode != scatter_mode::add) {
        const auto rule = [subject](backward_pass& pass) { share_among_extremes(subject, pass); };
        return mode == scatter_mode::min
                   ? combine_lines<put_rule::min>(subject, table, indices, values, rule)
                   : combine_lines<put_rule::max>(subject, table, indices, values, rule);
    }
    if (is_complex(table.type())) {
        return make_complex(put_lines(subject, table.real(), indices, values.real(), mode),
                            put_lines(subject, table.imag(), indices, values.imag(), mode));
    }
    return combine_lines<put_rule::add>(
        subject, table, indices, values, [subject](backward_pass& pass) {
            pass.add(0, pass.gradient());
            if (pass.needs(2)) pass.add(2, take_lines(subject, pass.gradient(), pass.input(1)));
        });
}

/// The indices of `take` or `take_along_axis` as three axes, and the shape of what they pick.
struct selection {
    ndarray indices;
    any_dims shape;
};

inline selection select_slices(const char* function, const any_dims& table, const ndarray& indices,
                               int axis) {
    return {tessel::reshape(as_indices(function, indices), {1, indices.size(), 1}),
            joined(function, {part_of(table, 0, axis), indices.shape(),
                              part_of(table, axis + 1, table.rank)})};
}

inline selection select_along(const char* function, const any_dims& table, const ndarray& indices,
                              int axis) {
    if (indices.ndim() != table.rank)
        fail(function, "the indices need as many axes as ", table, ", but are ", indices.shape());
    const any_dims shape = table.with(axis, indices.extent(axis));
    check_broadcast(function, value_of(indices).view, shape);
    return {tessel::reshape(tessel::broadcast_to(as_indices(function, indices), shape),
                            around_axis(shape, axis)),
            shape};
}

inline ndarray take_selected(const char* subject, const ndarray& x, const selection& chosen,
                             int axis) {
    const ndarray table = tessel::reshape(x, around_axis(x.shape(), axis));
    return tessel::reshape(take_lines(subject, table, chosen.indices), chosen.shape);
}

inline ndarray put_selected(const char* function, const char* subject, const ndarray& x,
                            const selection& chosen, const array_or_scalar& updates, int axis,
                            scatter_mode mode) {
    if (mode == scatter_mode::min || mode == scatter_mode::max) check_ordered(function, x);
    const ndarray given = as_array(function, x.stream(), updates, x.type());
    check_broadcast(function, value_of(given).view, chosen.shape);
    const any_dims lines = around_axis(x.shape(), axis);
    const ndarray values = tessel::reshape(tessel::broadcast_to(given, chosen.shape),
                                           lines.with(1, chosen.indices.extent(1)));
    return tessel::reshape(
        put_lines(subject, tessel::reshape(x, lines), chosen.indices, values, mode), x.shape());
}

/// Scatters the rows of `x` into `count` rows of `initial`.
inline ndarray combine_groups(const char* function, const ndarray& x, const ndarray& groups,
                              index_t count, scatter_mode mode, const any_scalar& initial) {
    if (x.ndim() == 0 || groups.shape() != any_dims{x.extent(0)} || count < 0) {
        fail(function, "it needs a group for each row of ", x.shape(), ", but was given ",
             groups.shape(), " and a count of ", count);
    }
    const ndarray start =
        tessel::broadcast_to(full(x.stream(), {}, initial, x.type()), x.shape().with(0, count));
    return put_selected(function, "segment reduction: the group", start,
                        select_slices(function, start.shape(), groups, 0), x, 0, mode);
}

/// A group's terms are added one by one, so in a float they would soon stop counting.
inline ndarray sum_groups(const char* function, const ndarray& x, dtype type, const ndarray& groups,
                          index_t count) {
    const dtype widest = is_inexact(type) ? tessel::result_type(type, dtype::f64) : wide_type(type);
    return combine_groups(function, as_type(x, widest), groups, count, scatter_mode::add, 0);
}

/// The highest value of a type if `sign` is 1, and the lowest if it is -1.
inline any_scalar limit_of(dtype type, int sign) {
    if (is_inexact(type)) return sign * infinity<double>;
    if (type == dtype::boolean) return sign > 0;
    return sign > 0 ? any_scalar(iinfo(type).max) : any_scalar(iinfo(type).min);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray take(const ndarray& x, const ndarray& indices, std::optional<int> axis) {
    using namespace detail;
    const int along = axis_or_only("take", axis, x);
    return take_selected("take: the index", x, select_slices("take", x.shape(), indices, along),
                         along);
}

TESSEL_ARRAYS_ONCE ndarray take_along_axis(const ndarray& x, const ndarray& indices, int axis) {
    using namespace detail;
    constexpr const char* function = "take_along_axis";
    axis = axis_of(function, axis, x);
    any_dims shape = x.shape();
    for (int i = 0; i < x.ndim() && indices.ndim() == x.ndim(); ++i) {
        if (i != axis && shape[i] == 1) shape[i] = indices.extent(i);
    }
    return take_selected("take_along_axis: the index", tessel::broadcast_to(x, shape),
                         select_along(function, shape, indices, axis), axis);
}

TESSEL_ARRAYS_ONCE ndarray scatter(const ndarray& x, const ndarray& indices,
                                   const array_or_scalar& updates, int axis,
                                   const scatter_options& options) {
    using namespace detail;
    axis = axis_of("scatter", axis, x);
    return put_selected("scatter", "scatter: the index", x,
                        select_slices("scatter", x.shape(), indices, axis), updates, axis,
                        options.mode);
}

TESSEL_ARRAYS_ONCE ndarray scatter_along_axis(const ndarray& x, const ndarray& indices,
                                              const array_or_scalar& updates, int axis,
                                              const scatter_options& options) {
    using namespace detail;
    constexpr const char* function = "scatter_along_axis";
    axis = axis_of(function, axis, x);
    return put_selected(function, "scatter_along_axis: the index", x,
                        select_along(function, x.shape(), indices, axis), updates, axis,
                        options.mode);
}

TESSEL_ARRAYS_ONCE ndarray segment_sum(const ndarray& x, const ndarray& groups,
                                       index_t group_count) {
    using namespace detail;
    const ndarray totals = sum_groups("segment_sum", x, x.type(), groups, group_count);
    return is_inexact(x.type()) ? as_type(totals, x.type()) : totals;
}

TESSEL_ARRAYS_ONCE ndarray segment_mean(const ndarray& x, const ndarray& groups,
                                        index_t group_count) {
    using namespace detail;
    const dtype type = inexact_type(x.type());
    const ndarray totals = sum_groups("segment_mean", x, type, groups, group_count);
    const ndarray counts = segment_sum(
        tessel::broadcast_to(full(x.stream(), {}, 1), groups.shape()), groups, group_count);
    const ndarray divisors = tessel::reshape(counts, repeated(1, x.ndim()).with(0, group_count));
    return as_type(totals / as_type(divisors, part_type(totals.type())), type);
}

TESSEL_ARRAYS_ONCE ndarray segment_min(const ndarray& x, const ndarray& groups,
                                       index_t group_count) {
    return detail::combine_groups("segment_min", x, groups, group_count, scatter_mode::min,
                                  detail::limit_of(x.type(), 1));
}

TESSEL_ARRAYS_ONCE ndarray segment_max(const ndarray& x, const ndarray& groups,
                                       index_t group_count) {
    return detail::combine_groups("segment_max", x, groups, group_count, scatter_mode::max,
                                  detail::limit_of(x.type(), -1));
}

} // namespace tessel::inline TESSEL_ARRAYS
