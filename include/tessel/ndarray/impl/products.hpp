// Matrix products, and the contractions that are made of them.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/evaluate.hpp>
#include <tessel/ops/matmul.hpp>

#include <numeric>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// `x` with an axis of one element in front of its last `behind` axes.
inline any_view with_unit_axis(any_view x, int behind) {
    axis_layout* const place = x.axes + x.rank - behind;
    std::copy_backward(place, x.axes + x.rank, x.axes + x.rank + 1);
    *place = {1, 1};
    ++x.rank;
    return x;
}

/// Integers have no product kernel, so their products are summed over a space of [..., m, k, n].
inline void multiply_integers(const stream& s, const any_view& c, const any_view& a,
                              const any_view& b) {
    const any_view factors[] = {with_unit_axis(a, 0), with_unit_axis(b, 2)};
    const any_view totals = with_unit_axis(c, 1);
    program code;
    code.output(code.apply(scalar_fn::multiply, c.type, {code.input(c.type), code.input(c.type)}));
    evaluate_and_reduce(s, "matmul", code,
                        c.type == dtype::boolean ? reduction_kind::max : reduction_kind::sum,
                        totals.shape().with(-2, a.extent(-1)), totals, factors);
}

TESSEL_ARRAYS_ONCE void matmul_op::infer(any_views inputs, std::span<spec> outputs) const {
    const any_dims shape =
        detail::broadcast_shapes(inputs[0].shape().with(-1, 1), inputs[1].shape().with(-2, 1));
    check_size(name(), shape, inputs[0].type);
    outputs[0] = op::matmul::infer(inputs[0], inputs[1]);
}

TESSEL_ARRAYS_ONCE void matmul_op::run(const stream& s, any_views outputs, any_views inputs) const {
    if (is_integer(outputs[0].type)) return multiply_integers(s, outputs[0], inputs[0], inputs[1]);
    dispatch(op::matmul{}, s, outputs, inputs);
}

TESSEL_ARRAYS_ONCE void matmul_op::backward(backward_pass& pass) const {
    const ndarray g = pass.gradient();
    const auto adjoint = [&](int i) { return matrix_transpose(conjugated(pass.input(i))); };
    if (pass.needs(0)) pass.add(0, tessel::matmul(g, adjoint(1)));
    if (pass.needs(1)) pass.add(1, tessel::matmul(adjoint(0), g));
}

/// The product of checked factors of one type and of rank 2 or more.
inline ndarray multiply_matrices(const ndarray& a, const ndarray& b) {
    if (a.ndim() == 2 || b.ndim() > 2) return call_on(matmul_op(), a, b);
    // One tall product is faster than a batch, and so is the gradient of b.
    const ndarray rows = tessel::reshape(a, {a.shape().without(-1).count(), a.extent(-1)});
    return tessel::reshape(call_on(matmul_op(), rows, b), a.shape().with(-1, b.extent(1)));
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray matmul(const ndarray& a, const ndarray& b) {
    using namespace detail;
    const auto refuse = [&](const char* rule) {
        fail("matmul", rule, ", but a is ", a.shape(), " and b is ", b.shape());
    };
    if (a.ndim() == 0 || b.ndim() == 0) refuse("each factor needs an axis");
    if (a.extent(-1) != b.extent(b.ndim() == 1 ? 0 : -2)) refuse("a's columns must equal b's rows");
    for (int axis = 3; axis <= a.ndim() && axis <= b.ndim(); ++axis) {
        if (a.extent(-axis) != b.extent(-axis) && a.extent(-axis) != 1 && b.extent(-axis) != 1)
            refuse("the leading axes must broadcast");
    }
    const dtype type = tessel::result_type(a.type(), b.type());
    if (is_integer(type) && (a.ndim() == max_rank || b.ndim() == max_rank))
        refuse("integer factors have at most 7 axes");
    ndarray c = multiply_matrices(as_type(a.ndim() == 1 ? expand_dims(a, 0) : a, type),
                                  as_type(b.ndim() == 1 ? expand_dims(b, 1) : b, type));
    if (a.ndim() == 1) c = squeeze(c, -2);
    return b.ndim() == 1 ? squeeze(c, -1) : c;
}

TESSEL_ARRAYS_ONCE ndarray tensordot(const ndarray& a, const ndarray& b, int axes) {
    if (axes < 0 || axes > a.ndim() || axes > b.ndim())
        detail::fail("tensordot", a.shape(), " and ", b.shape(), " do not both have ", axes,
                     " axes");
    std::vector<int> last(axes);
    std::vector<int> first(axes);
    std::iota(last.begin(), last.end(), -axes);
    std::iota(first.begin(), first.end(), 0);
    return tensordot(a, b, last, first);
}

TESSEL_ARRAYS_ONCE ndarray tensordot(const ndarray& a, const ndarray& b, const axis_list& axes_of_a,
                                     const axis_list& axes_of_b) {
    using namespace detail;
    constexpr const char* function = "tensordot";
    const any_dims summed_a = axes_of_a.resolve(function, a.shape());
    const any_dims summed_b = axes_of_b.resolve(function, b.shape());
    const any_dims inner = extents_along(a.shape(), summed_a);
    if (inner != extents_along(b.shape(), summed_b)) {
        fail(function, "the axes ", summed_a, " of ", a.shape(), " and ", summed_b, " of ",
             b.shape(), " must have the same extents");
    }
    const any_dims kept_a = other_axes(summed_a, a.ndim());
    const any_dims kept_b = other_axes(summed_b, b.ndim());
    const any_dims rows = extents_along(a.shape(), kept_a);
    const any_dims columns = extents_along(b.shape(), kept_b);
    const any_dims shape = joined(function, {rows, columns});
    const ndarray left = tessel::reshape(permuted(a, joined(function, {kept_a, summed_a})),
                                         {rows.count(), inner.count()});
    const ndarray right = tessel::reshape(permuted(b, joined(function, {summed_b, kept_b})),
                                          {inner.count(), columns.count()});
    return tessel::reshape(matmul(left, right), shape);
}

TESSEL_ARRAYS_ONCE ndarray vecdot(const ndarray& a, const ndarray& b, int axis) {
    using namespace detail;
    const ndarray left = moveaxis(a, axis_of("vecdot", axis, a), -1);
    const ndarray right = moveaxis(b, axis_of("vecdot", axis, b), -1);
    if (left.extent(-1) != right.extent(-1))
        fail("vecdot", "axis ", axis, " of ", a.shape(), " and of ", b.shape(),
             " must have one extent");
    const int last = common_shape("vecdot", left.shape(), right.shape()).rank - 1;
    const dtype type = tessel::result_type(a.type(), b.type());
    return as_type(sum_of_terms("vecdot", scalar_fn::multiply, conjugated(left), right,
                                compute_type(type), 1U << last, /*keepdims=*/false),
                   type);
}

} // namespace tessel::inline TESSEL_ARRAYS
