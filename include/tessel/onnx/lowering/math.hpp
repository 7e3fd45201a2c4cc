// Arithmetic, activations, reductions and matrix products.
#pragma once

#include <tessel/engine/rewrites/dense_layers.hpp>
#include <tessel/engine/rewrites/recognize_activations.hpp>
#include <tessel/numeric/solve.hpp>
#include <tessel/onnx/lowering/common.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

using binary_function = ndarray (*)(const array_or_scalar&, const array_or_scalar&);

inline ndarray binary(const call& n, binary_function f) {
    return f(n.operand(0, 1), n.operand(1, 0));
}

inline ndarray combine_all(const call& n, binary_function f) {
    if (n.input_count() < 2) return n[0];
    ndarray total = binary(n, f);
    for (int i = 2; i < n.input_count(); ++i) total = f(total, n[i]);
    return total;
}

/// Whether dividing integers leaves a remainder, and rounding down is not rounding towards zero.
inline ndarray rounds_away(const ndarray& a, const ndarray& b) {
    return (a % b != 0) & ((a < 0) != (b < 0));
}

inline results lower_div(const call& n) {
    if (!detail::is_integer(n.type(0))) return binary(n, divide);
    return floor_divide(n[0], n[1]) + rounds_away(n[0], n[1]);
}

inline results lower_mod(const call& n) {
    const ndarray &a = n[0], &b = n[1];
    if (!n.flag("fmod")) return a % b;
    if (!detail::is_integer(a.type())) return copysign(abs(a) % abs(b), a);
    return where(rounds_away(a, b), a % b - b, a % b);
}

inline results lower_pow(const call& n) {
    const array_or_scalar exponent = n.operand(1, 0);
    const double known = exponent.array() == nullptr ? exponent.number().as<double>() : 0;
    if (known == 3) return square(n[0]) * n[0];
    return as_type(pow(n[0], exponent), n.type(0));
}

inline results lower_clip(const call& n) {
    const auto limit = [&](const char* name, int i) -> std::optional<array_or_scalar> {
        n.expect(!n.has(name) || !n.has(i), name, " is both an attribute and an input");
        if (n.has(name)) return n.number(name);
        return n.has(i) ? std::optional(n.operand(i, 0)) : std::nullopt;
    };
    return as_type(clip(n[0], limit("min", 1), limit("max", 2)), n.type(0));
}

inline ndarray elu(const ndarray& x, double alpha) { return where(x > 0, x, alpha * expm1(x)); }

inline ndarray hard_sigmoid(const ndarray& x, double alpha, double beta) {
    return clip(x * alpha + beta, 0, 1);
}

inline results lower_shrink(const call& n) {
    const ndarray& x = n[0];
    const double bias = n.number("bias");
    const double limit = n.number("lambd", 0.5);
    return as_type(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), x.type());
}

inline results lower_is_inf(const call& n) {
    const ndarray& x = n[0];
    return ((x == infinity) & n.flag("detect_positive", true)) |
           ((x == -infinity) & n.flag("detect_negative", true));
}

/// `f` reduces with `keepdims`, and may give a wider type.
inline results reduction(const call& n, ndarray (*f)(const ndarray&, const axis_list&)) {
    const ndarray& x = n[0];
    std::vector<int> axes = n.axes_among(n.list("axes", 1).value_or(integers()), x.ndim());
    if (axes.empty() && !n.flag("noop_with_empty_axes")) axes = axes_from(0, x.ndim());
    const ndarray y = as_type(f(x, axes), x.type());
    return n.flag("keepdims", true) ? y : squeeze(y, axes);
}

inline ndarray total(const ndarray& x, const axis_list& axes) {
    return sum(x, axes, {.keepdims = true});
}

/// The largest elements if `Sign` is 1, and otherwise the smallest. No elements give the type's
/// other limit.
template <int Sign>
ndarray extreme(const ndarray& x, const axis_list& axes) {
    if (x.size() > 0)
        return Sign > 0 ? amax(x, axes, {.keepdims = true}) : amin(x, axes, {.keepdims = true});
    scalar limit = -Sign * infinity;
    if (x.type() == dtype::boolean) {
        limit = Sign < 0;
    } else if (detail::is_integer(x.type())) {
        limit = Sign > 0 ? scalar(iinfo(x).min) : scalar(iinfo(x).max);
    }
    return full_like(total(x, axes), limit, x.type());
}

inline ndarray log_sum_exp(const ndarray& given, const axis_list& axes) {
    const ndarray x = as_type(given, detail::compute_type(detail::inexact_type(given.type())));
    const ndarray peak = stop_gradient(extreme<1>(x, axes));
    const ndarray shift = where(isfinite(peak), peak, 0);
    return log(total(exp(x - shift), axes)) + shift;
}

inline results index_of_extreme(const call& n, bool largest) {
    const int axis = n.axis();
    const bool last = n.flag("select_last_index");
    const ndarray x = last ? flip(n[0], axis) : n[0];
    const reduce_options kept{n.flag("keepdims", true)};
    const ndarray found = largest ? argmax(x, axis, kept) : argmin(x, axis, kept);
    return last ? x.extent(axis) - 1 - found : found;
}

inline results running(const call& n, decltype(cumulative_sum)* f) {
    const int axis = n.axis_among(n.item<index_t>(1), n[0].ndim());
    const auto turned = [&](const ndarray& x) { return n.flag("reverse") ? flip(x, axis) : x; };
    const ndarray totals = f(turned(n[0]), axis, {n.type(0), n.flag("exclusive")});
    return turned(slice_along(totals, axis, 0, n[0].extent(axis)));
}

inline results lower_gemm(const call& n) {
    const auto factor = [&](int i, const char* transposes) {
        return n.flag(transposes) ? matrix_transpose(n.of_rank(i, 2)) : n.of_rank(i, 2);
    };
    const auto scaled = [&](const ndarray& x, const char* name) {
        return n.number(name, 1) == 1 ? x : x * n.number(name);
    };
    const ndarray y = scaled(matmul(factor(0, "transA"), factor(1, "transB")), "alpha");
    return as_type(n.has(2) && n.number("beta", 1) != 0 ? y + scaled(n[2], "beta") : y, n.type(0));
}

inline results lower_einsum(const call& n) {
    arrays operands;
    for (int i = 0; i < n.input_count(); ++i) operands.push_back(n[i]);
    return as_type(einsum(n.text("equation"), operands), n.type(0));
}

#define TESSEL_UNARY(name, ...) {name, "x", "", TESSEL_LOWERS_TO(__VA_ARGS__(n[0]))}
#define TESSEL_BINARY(name, function) {name, "a b", "", TESSEL_LOWERS_TO(binary(n, function))}
#define TESSEL_REDUCTION(name, ...)                                                                \
    {name, "data axes?", "axes:is keepdims:i noop_with_empty_axes:i",                              \
     TESSEL_LOWERS_TO(                                                                             \
         reduction(n, [](const ndarray& x, const axis_list& axes) { return __VA_ARGS__; }))}

inline definitions math_definitions() {
    static constexpr definition rows[] = {
        TESSEL_UNARY("Abs", abs),
        TESSEL_UNARY("Acos", acos),
        TESSEL_UNARY("Acosh", acosh),
        TESSEL_UNARY("Asin", asin),
        TESSEL_UNARY("Asinh", asinh),
        TESSEL_UNARY("Atan", atan),
        TESSEL_UNARY("Atanh", atanh),
        TESSEL_UNARY("BitwiseNot", bitwise_invert),
        TESSEL_UNARY("Ceil", ceil),
        TESSEL_UNARY("Cos", cos),
        TESSEL_UNARY("Cosh", cosh),
        TESSEL_UNARY("Erf", erf),
        TESSEL_UNARY("Exp", exp),
        TESSEL_UNARY("Floor", floor),
        TESSEL_UNARY("IsNaN", isnan),
        TESSEL_UNARY("Log", log),
        TESSEL_UNARY("Neg", negative),
        TESSEL_UNARY("Not", logical_not),
        TESSEL_UNARY("Reciprocal", reciprocal),
        TESSEL_UNARY("Round", round),
        TESSEL_UNARY("Sigmoid", sigmoid{}),
        TESSEL_UNARY("Sign", sign),
        TESSEL_UNARY("Sin", sin),
        TESSEL_UNARY("Sinh", sinh),
        TESSEL_UNARY("Softplus", softplus{}),
        TESSEL_UNARY("Sqrt", sqrt),
        TESSEL_UNARY("Tan", tan),
        TESSEL_UNARY("Tanh", tanh),
        {"IsInf", "x", "detect_negative:i detect_positive:i", lower_is_inf},

        TESSEL_BINARY("Add", add),
        TESSEL_BINARY("And", logical_and),
        TESSEL_BINARY("BitwiseAnd", bitwise_and),
        TESSEL_BINARY("BitwiseOr", bitwise_or),
        TESSEL_BINARY("BitwiseXor", bitwise_xor),
        TESSEL_BINARY("Equal", equal),
        TESSEL_BINARY("Greater", greater),
        TESSEL_BINARY("GreaterOrEqual", greater_equal),
        TESSEL_BINARY("Less", less),
        TESSEL_BINARY("LessOrEqual", less_equal),
        TESSEL_BINARY("Mul", multiply),
        TESSEL_BINARY("Or", logical_or),
        TESSEL_BINARY("Sub", subtract),
        TESSEL_BINARY("Xor", logical_xor),
        {"BitShift", "x y", "direction:LEFT|RIGHT!",
         TESSEL_LOWERS_TO(n.text("direction") == "LEFT" ? n[0] << n[1] : n[0] >> n[1])},
        {"Div", "a b", "", lower_div},
        {"Mod", "a b", "fmod:i", lower_mod},
        {"Pow", "x y", "", lower_pow},
        {"Max", "x more*", "", TESSEL_LOWERS_TO(combine_all(n, maximum))},
        {"Min", "x more*", "", TESSEL_LOWERS_TO(combine_all(n, minimum))},
        {"Sum", "x more*", "", TESSEL_LOWERS_TO(combine_all(n, add))},
        {"Mean", "x more*", "", TESSEL_LOWERS_TO(combine_all(n, add) / n.input_count())},
        {"Clip", "x min? max?", "min:f max:f", lower_clip},
        {"Where", "condition x y", "",
         TESSEL_LOWERS_TO(where(n[0], n.operand(1, 2), n.operand(2, 1)))},

        {"Celu", "x", "alpha:f",
         TESSEL_LOWERS_TO(n.number("alpha", 1) * elu(n[0] / n.number("alpha", 1), 1))},
        {"Elu", "x", "alpha:f", TESSEL_LOWERS_TO(elu(n[0], n.number("alpha", 1)))},
        {"Gelu", "x", "approximate:none|tanh",
         TESSEL_LOWERS_TO(n.text("approximate") == "tanh" ? gelu_tanh{}(n[0]) : gelu{}(n[0]))},
        {"HardSigmoid", "x", "alpha:f beta:f",
         TESSEL_LOWERS_TO(hard_sigmoid(n[0], n.number("alpha", 0.2), n.number("beta", 0.5)))},
        {"HardSwish", "x", "", TESSEL_LOWERS_TO(n[0] * hard_sigmoid(n[0], 1.0 / 6, 0.5))},
        {"LeakyRelu", "x", "alpha:f", TESSEL_LOWERS_TO(leaky_relu{n.number("alpha", 0.01)}(n[0]))},
        {"Mish", "x", "", TESSEL_LOWERS_TO(n[0] * tanh(softplus{}(n[0])))},
        {"PRelu", "x slope", "", TESSEL_LOWERS_TO(where(n[0] < 0, n[0] * n[1], n[0]))},
        {"Relu", "x", "",
         TESSEL_LOWERS_TO(detail::is_float(n.type(0)) ? relu{}(n[0]) : maximum(n[0], 0))},
        {"Selu", "x", "alpha:f gamma:f",
         TESSEL_LOWERS_TO(n.number("gamma", 1.05070102) *
                          elu(n[0], n.number("alpha", 1.67326319)))},
        {"Shrink", "x", "bias:f lambd:f", lower_shrink},
        {"Softsign", "x", "", TESSEL_LOWERS_TO(n[0] / (abs(n[0]) + 1))},
        {"Swish", "x", "alpha:f",
         TESSEL_LOWERS_TO(n.number("alpha", 1) == 1 ? silu{}(n[0])
                                                    : n[0] * sigmoid{}(n[0] * n.number("alpha")))},
        {"ThresholdedRelu", "x", "alpha:f",
         TESSEL_LOWERS_TO(where(n[0] > n.number("alpha", 1), n[0], 0))},

        TESSEL_REDUCTION("ReduceL1", total(abs(x), axes)),
        TESSEL_REDUCTION("ReduceL2", sqrt(total(square(widened(x)), axes))),
        TESSEL_REDUCTION("ReduceLogSum", log(total(widened(x), axes))),
        TESSEL_REDUCTION("ReduceLogSumExp", log_sum_exp(x, axes)),
        TESSEL_REDUCTION("ReduceMax", extreme<1>(x, axes)),
        TESSEL_REDUCTION("ReduceMean", mean(x, axes, {.keepdims = true})),
        TESSEL_REDUCTION("ReduceMin", extreme<-1>(x, axes)),
        TESSEL_REDUCTION("ReduceProd", prod(x, axes, {.keepdims = true})),
        TESSEL_REDUCTION("ReduceSum", total(x, axes)),
        TESSEL_REDUCTION("ReduceSumSquare", total(square(widened(x)), axes)),
        {"ArgMax", "data", "axis:i keepdims:i select_last_index:i",
         TESSEL_LOWERS_TO(index_of_extreme(n, true))},
        {"ArgMin", "data", "axis:i keepdims:i select_last_index:i",
         TESSEL_LOWERS_TO(index_of_extreme(n, false))},
        {"CumProd", "x axis", "exclusive:i reverse:i",
         TESSEL_LOWERS_TO(running(n, cumulative_prod))},
        {"CumSum", "x axis", "exclusive:i reverse:i", TESSEL_LOWERS_TO(running(n, cumulative_sum))},

        {"Det", "x", "", TESSEL_LOWERS_TO(detail::as_type(linalg::det(n[0]), n.type(0)))},
        {"Einsum", "x more*", "equation:s!", lower_einsum},
        {"Gemm", "a b c?", "alpha:f beta:f transA:i transB:i", lower_gemm},
        {"MatMul", "a b", "", TESSEL_LOWERS_TO(matmul(n[0], n[1]))}};
    return rows;
}

#undef TESSEL_UNARY
#undef TESSEL_BINARY
#undef TESSEL_REDUCTION

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family math_operators() {
    static const impl::family all{.rows = impl::math_definitions(),
                                  .recognize = detail::recognize_activation,
                                  .fuse = detail::fuse_dense,
                                  .prepare = detail::prepare_dense};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
