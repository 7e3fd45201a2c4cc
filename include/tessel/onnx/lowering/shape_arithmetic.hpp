// Computes small tensors on the host. Exporters write each dynamic shape as a chain of nodes that
// starts at Shape and ends at a Reshape or a Slice. On a GPU, each such chain would end in a wait.
//
// A rule is tried when the host knows all of a node's inputs. If it gives nothing, the operator's
// lowering runs as usual, and also reports whatever is wrong with the node.
#pragma once

#include <tessel/onnx/lowering/shapes.hpp>

#include <unordered_map>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {
namespace on_host {

using outcome = std::optional<host_tensor>;

inline const host_tensor& input(const call& n, int i) { return *n.input(i).host(); }

inline bool is_small(const any_dims& shape) { return shape.count() <= host_tensor::most_elements; }

inline scalar converted(const scalar& x, dtype type) {
    if (type == dtype::boolean) return x.as<bool>();
    scalar result;
    detail::visit_dtype(type, [&]<class T>(T) { result = x.as<T>(); });
    return result;
}

/// The elements that a view operation picks.
inline outcome viewed(const host_tensor& x, const detail::operation& op) {
    any_view view(x.elements.data(), spec(x.type, x.shape), cpu{});
    view.element_size = sizeof(scalar);
    op.as_view(view);
    if (!is_small(view.shape())) return std::nullopt;
    host_tensor y{x.type, view.shape()};
    for (index_t i = 0; i < view.count; ++i)
        y.elements.push_back(*reinterpret_cast<const scalar*>(view.element(i)));
    return y;
}

inline outcome broadcast(const host_tensor& x, const any_dims& shape) {
    detail::broadcast_op op;
    op.shape = shape;
    return viewed(x, op);
}

inline outcome with_shape(const call& n, const any_dims& shape) {
    return host_tensor{n.type(0), shape, input(n, 0).elements};
}

inline outcome cast(const call& n, dtype type) {
    host_tensor y = input(n, 0);
    y.type = type;
    for (scalar& x : y.elements) x = converted(x, type);
    return y;
}

/// Applies `f` to the broadcast inputs' elements, of which there are `arity`.
inline outcome map(const call& n, int arity, dtype type, scalar (*f)(const scalar* x)) {
    if (n.input_count() != arity) return std::nullopt;
    any_dims shape;
    for (int i = 0; i < arity; ++i) {
        if (n.type(i) == dtype::u64) return std::nullopt;
        shape = detail::common_shape("onnx", shape, n.shape(i));
    }
    if (!is_small(shape)) return std::nullopt;
    std::vector<host_tensor> operands;
    operands.reserve(arity);
    for (int i = 0; i < arity; ++i) operands.push_back(*broadcast(input(n, i), shape));
    host_tensor y{type, shape};
    for (index_t k = 0; k < shape.count(); ++k) {
        scalar x[3];
        for (int i = 0; i < arity; ++i) x[i] = operands[i].elements[k];
        y.elements.push_back(converted(f(x), type));
    }
    return y;
}

/// `F` on two doubles, or on two integers of the type `Integer`.
template <auto F, class Integer = index_t>
scalar of_two(const scalar* x) {
    if (detail::is_float(x[0].type())) return F(x[0].as<double>(), x[1].as<double>());
    return F(x[0].as<Integer>(), x[1].as<Integer>());
}

/// Integers are unsigned here, so that they wrap around.
template <auto F>
outcome arithmetic(const call& n) {
    return map(n, 2, n.type(0), of_two<F, std::uint64_t>);
}

template <auto F>
outcome comparison(const call& n) {
    return map(n, 2, dtype::boolean, of_two<F>);
}

inline outcome of_float(const call& n, scalar (*f)(const scalar* x)) {
    return detail::is_float(n.type(0)) ? map(n, 1, n.type(0), f) : std::nullopt;
}

inline outcome of_integers(const call& n, int arity, scalar (*f)(const scalar* x)) {
    return detail::is_integer(n.type(0)) ? map(n, arity, n.type(0), f) : std::nullopt;
}

/// As on the device, dividing an integer by zero gives 0.
inline scalar quotient(const scalar* x) {
    if (detail::is_float(x[0].type())) return x[0].as<double>() / x[1].as<double>();
    const auto divisor = x[1].as<index_t>();
    if (divisor == -1) return -x[0].as<std::uint64_t>();
    return divisor == 0 ? 0 : x[0].as<index_t>() / divisor;
}

inline scalar floored_remainder(const scalar* x) {
    const auto divisor = x[1].as<index_t>();
    const index_t rest = divisor == 0 || divisor == -1 ? 0 : x[0].as<index_t>() % divisor;
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

/// The larger of two numbers if `Sign` is 1, and otherwise the smaller. A NaN wins over both.
template <int Sign>
scalar extreme_of_two(const scalar* x) {
    const auto loses = [](auto a, auto b) { return Sign > 0 ? a < b : a > b; };
    if (!detail::is_float(x[0].type())) return x[loses(x[0].as<index_t>(), x[1].as<index_t>())];
    return x[std::isnan(x[1].as<double>()) || loses(x[0].as<double>(), x[1].as<double>())];
}

inline outcome gather(const call& n) {
    const host_tensor& x = input(n, 0);
    if (x.shape.rank != 1 || n.axis() != 0 || !detail::is_integer(n.type(1))) return std::nullopt;
    host_tensor y{x.type, n.shape(1)};
    for (const index_t i : n.elements<index_t>(1)) {
        n.expect(i >= -x.shape[0] && i < x.shape[0], "the index ", i, " is outside ", x.shape);
        y.elements.push_back(x.elements[i < 0 ? i + x.shape[0] : i]);
    }
    return y;
}

inline outcome join(const call& n) {
    if (n.axis() != 0) return std::nullopt;
    host_tensor y{n.type(0), n.shape(0).with(0, 0)};
    for (int i = 0; i < n.input_count(); ++i) {
        const host_tensor& x = input(n, i);
        if (x.type != y.type || x.shape.with(0, y.shape[0]) != y.shape) return std::nullopt;
        y.shape[0] += x.shape[0];
        y.elements.insert(y.elements.end(), x.elements.begin(), x.elements.end());
    }
    return is_small(y.shape) ? outcome(y) : std::nullopt;
}

inline outcome count_up(const call& n) {
    if (!detail::is_integer(n.type(0)) || n.item<index_t>(2) != 1) return std::nullopt;
    const auto limit = n.item<index_t>(1);
    integers numbers;
    for (auto i = n.item<index_t>(0); i < limit; ++i) {
        if (std::ssize(numbers) == host_tensor::most_elements) return std::nullopt;
        numbers.push_back(i);
    }
    host_tensor y = host_tensor::list(numbers);
    y.type = n.type(0);
    return y;
}

/// Reduces a vector with `F`. No elements give `Empty` if that is not negative.
template <scalar (*F)(const scalar* x), index_t Empty = -1>
outcome reduce_vector(const call& n) {
    const host_tensor& x = input(n, 0);
    const integers axes = n.list("axes", 1).value_or(integers());
    if (x.type == dtype::u64 || x.shape.rank != 1 || n.flag("noop_with_empty_axes") ||
        n.axes_among(axes, 1).size() > 1 || (x.elements.empty() && Empty < 0))
        return std::nullopt;
    scalar pair[] = {x.elements.empty() ? scalar(Empty) : x.elements[0], 0};
    for (std::size_t i = 1; i < x.elements.size(); ++i) {
        pair[1] = x.elements[i];
        pair[0] = F(pair);
    }
    return host_tensor{
        x.type, n.flag("keepdims", true) ? any_dims{1} : any_dims(), {converted(pair[0], x.type)}};
}

} // namespace on_host

/// Null for an operator that has none.
inline host_rule host_rule_for(std::string_view type) {
    using namespace on_host;
    using numbers = const scalar*;
    // clang-format off
    static const std::unordered_map<std::string_view, host_rule> rules{
        {"Add", arithmetic<std::plus{}>},
        {"Sub", arithmetic<std::minus{}>},
        {"Mul", arithmetic<std::multiplies{}>},
        {"Equal", comparison<std::equal_to{}>},
        {"Less", comparison<std::less{}>},
        {"LessOrEqual", comparison<std::less_equal{}>},
        {"Greater", comparison<std::greater{}>},
        {"GreaterOrEqual", comparison<std::greater_equal{}>},
        {"And", comparison<std::logical_and{}>},
        {"Or", comparison<std::logical_or{}>},
        {"Div", [](const call& n) { return map(n, 2, n.type(0), quotient); }},
        {"Mod", [](const call& n) {
             return n.flag("fmod") ? std::nullopt : of_integers(n, 2, floored_remainder); }},
        {"Max", [](const call& n) { return map(n, 2, n.type(0), extreme_of_two<1>); }},
        {"Min", [](const call& n) { return map(n, 2, n.type(0), extreme_of_two<-1>); }},
        {"Neg", [](const call& n) {
             return of_integers(n, 1, [](numbers x) -> scalar { return -x->as<std::uint64_t>(); }); }},
        {"Not", [](const call& n) {
             return map(n, 1, dtype::boolean, [](numbers x) -> scalar { return !x->as<bool>(); }); }},
        {"Where", [](const call& n) {
             return map(n, 3, n.type(1), [](numbers x) { return x[x->as<bool>() ? 1 : 2]; }); }},
        {"Sqrt", [](const call& n) {
             return of_float(n, [](numbers x) -> scalar { return std::sqrt(x->as<double>()); }); }},
        {"Floor", [](const call& n) {
             return of_float(n, [](numbers x) -> scalar { return std::floor(x->as<double>()); }); }},
        {"Ceil", [](const call& n) {
             return of_float(n, [](numbers x) -> scalar { return std::ceil(x->as<double>()); }); }},
        {"Reciprocal", [](const call& n) {
             return of_float(n, [](numbers x) -> scalar { return 1 / x->as<double>(); }); }},
        {"Cast", [](const call& n) { return on_host::cast(n, n.type("to")); }},
        {"Reshape", [](const call& n) { return with_shape(n, reshaped(n)); }},
        {"Squeeze", [](const call& n) { return with_shape(n, squeezed(n)); }},
        {"Unsqueeze", [](const call& n) { return with_shape(n, unsqueezed(n)); }},
        {"Flatten", [](const call& n) { return with_shape(n, as_matrix(n, n.integer("axis", 1))); }},
        {"Slice", [](const call& n) { return viewed(input(n, 0), slicing(n)); }},
        {"Transpose", [](const call& n) { return viewed(input(n, 0), transposition(n)); }},
        {"Expand", [](const call& n) { return viewed(input(n, 0), expansion(n)); }},
        {"ConstantOfShape", [](const call& n) { return on_host::broadcast(filling(n), shape_in(n, 0)); }},
        {"Gather", on_host::gather},
        {"Concat", on_host::join},
        {"Range", count_up},
        {"ReduceMax", reduce_vector<extreme_of_two<1>>},
        {"ReduceMin", reduce_vector<extreme_of_two<-1>>},
        {"ReduceSum", reduce_vector<of_two<std::plus{}, std::uint64_t>, 0>},
        {"ReduceProd", reduce_vector<of_two<std::multiplies{}, std::uint64_t>, 1>}};
    // clang-format on
    const auto found = rules.find(type);
    return found != rules.end() ? found->second : nullptr;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl
