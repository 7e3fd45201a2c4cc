// Sorting and searching, on the kernels of tensors.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/argmax.hpp>
#include <tessel/ops/evaluate.hpp>
#include <tessel/ops/keep_indices.hpp>
#include <tessel/ops/search_sorted.hpp>
#include <tessel/ops/sort_along.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline ndarray sort_keys(const char* function, const ndarray& x) {
    check_ordered(function, x);
    return x.type() == dtype::boolean ? as_type(x, dtype::u8) : x;
}

template <class Op>
ndarray find_best(const ndarray& x, std::optional<int> axis, bool keepdims) {
    check_ordered(Op::name, x);
    if (axis) axis = axis_of(Op::name, *axis, x);
    if ((axis ? x.extent(*axis) : x.size()) == 0)
        fail(Op::name, "there is nothing to choose from along an empty axis of ", x.shape());
    // The kernel has only signed integers. Flipping the top bit keeps the order of unsigned ones.
    const ndarray keys = x.type() == dtype::u64 ? as_type(x, dtype::i64) ^ lowest<std::int64_t>
                         : is_float(x.type())
                             ? x
                             : as_type(x, tessel::result_type(x.type(), dtype::i32));
    const any_dims shape = axis ? x.shape().without(*axis) : any_dims();
    ndarray found = call_kernel(Op::name, dtype::i64, shape, dispatcher(Op{axis}), nullptr, keys);
    if (!keepdims) return found;
    return tessel::reshape(found, axis ? x.shape().with(*axis, 1) : repeated(1, x.ndim()));
}

/// Where a vector of bool is true.
inline ndarray true_positions(const ndarray& mask) {
    const stream& s = mask.stream();
    const ndarray marked = tessel::empty(s, mask.size(), dtype::i64);
    program code;
    code.output(
        code.apply(scalar_fn::where, dtype::i64,
                   {code.input(dtype::boolean), code.position(), code.constant(dtype::i64, -1)}));
    evaluate(s, "nonzero", code, {&marked.elements(), 1}, {&value_of(mask).view, 1});

    const ndarray kept = empty_like(marked);
    const ndarray count = tessel::empty(s, {}, dtype::i64);
    dispatch(op::keep_indices{}, s, {kept.elements(), count.elements()}, {marked.elements()});
    const ndarray positions = slice_along(kept, 0, 0, count.item<index_t>());
    // A view of a few positions would keep the memory for all of them.
    return 2 * positions.size() < kept.size() ? tessel::clone(positions) : positions;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray sort(const ndarray& x, int axis, const sort_options& options) {
    using namespace detail;
    const op::sort_along sorting{axis_of("sort", axis, x), options.descending};
    const ndarray keys = sort_keys("sort", x);
    const auto rule = [axis, options](backward_pass& pass) {
        const ndarray g = pass.gradient();
        const ndarray order = argsort(pass.input(0), axis, options);
        pass.add(0, scatter_along_axis(zeros_like(g), order, g, axis, {scatter_mode::add}));
    };
    return as_type(call_kernel("sort", keys.type(), x.shape(), dispatcher(sorting), rule, keys),
                   x.type());
}

TESSEL_ARRAYS_ONCE ndarray argsort(const ndarray& x, int axis, const sort_options& options) {
    using namespace detail;
    const op::argsort_along sorting{axis_of("argsort", axis, x), options.descending};
    return call_kernel("argsort", dtype::i64, x.shape(), dispatcher(sorting), nullptr,
                       sort_keys("argsort", x));
}

TESSEL_ARRAYS_ONCE topk_result topk(const ndarray& x, index_t k, int axis,
                                    const topk_options& options) {
    using namespace detail;
    axis = axis_of("topk", axis, x);
    if (k < 0 || k > x.extent(axis))
        fail("topk", "k is ", k, ", but axis ", axis, " of ", x.shape(), " has ", x.extent(axis));
    const ndarray keys = sort_keys("topk", x);
    const any_dims shape = x.shape().with(axis, k);
    const kernel_op choice(
        "topk", {spec(keys.type(), shape), spec(dtype::i64, shape)},
        dispatcher(op::top_k_along{k, axis, options.largest}), [axis](backward_pass& pass) {
            const ndarray g = pass.gradient();
            const ndarray none = zeros(g.stream(), pass.input_spec(0).shape(), g.type());
            pass.add(0, scatter_along_axis(none, pass.output(1), g, axis, {scatter_mode::add}));
        });
    const ndarray* const inputs[] = {&keys};
    const arrays chosen = call_for_all_outputs(choice, inputs);
    return {as_type(chosen[0], x.type()), chosen[1]};
}

TESSEL_ARRAYS_ONCE ndarray argmax(const ndarray& x, std::optional<int> axis,
                                  const reduce_options& options) {
    return detail::find_best<op::argmax>(x, axis, options.keepdims);
}

TESSEL_ARRAYS_ONCE ndarray argmin(const ndarray& x, std::optional<int> axis,
                                  const reduce_options& options) {
    return detail::find_best<op::argmin>(x, axis, options.keepdims);
}

TESSEL_ARRAYS_ONCE std::vector<ndarray> nonzero(const ndarray& x) {
    using namespace detail;
    if (x.ndim() == 0) fail("nonzero", "the array needs at least one axis");
    check_not_traced("nonzero", x);
    ndarray rest = true_positions(flattened(as_type(x, dtype::boolean)));
    std::vector<ndarray> indices(x.ndim());
    for (int axis = x.ndim() - 1; axis > 0; --axis) {
        ndarray outer = floor_divide(rest, x.extent(axis));
        indices[axis] = std::move(rest) - outer * x.extent(axis);
        rest = std::move(outer);
    }
    indices[0] = rest;
    return indices;
}

TESSEL_ARRAYS_ONCE ndarray searchsorted(const ndarray& sorted, const array_or_scalar& keys,
                                        const searchsorted_options& options) {
    using namespace detail;
    constexpr const char* function = "searchsorted";
    if (sorted.ndim() != 1) fail(function, "it searches a vector, not ", sorted.shape());
    const bool has_sorter = options.sorter.has_value();
    if (has_sorter && options.sorter.shape() != sorted.shape())
        fail(function, "the sorter is ", options.sorter.shape(), ", but the vector is ",
             sorted.shape());
    const dtype common = tessel::result_type(sorted, keys);
    if (is_complex(common)) fail(function, "complex numbers have no order");
    const dtype type = wide_type(common);
    const ndarray table = as_type(has_sorter ? take(sorted, options.sorter) : sorted, type);
    const ndarray wanted =
        as_type(as_array(function, sorted.stream(), keys, is_float(common) ? common : type), type);
    return call_kernel(function, dtype::i64, wanted.shape(),
                       dispatcher(op::search_sorted{options.right}), nullptr, table, wanted);
}

} // namespace tessel::inline TESSEL_ARRAYS
