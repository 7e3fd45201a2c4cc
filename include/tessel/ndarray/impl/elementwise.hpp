// Elementwise functions. Each call is a program of one scalar function.
#pragma once

#include <tessel/ndarray/impl/saved_values.hpp>
#include <tessel/ndarray/impl/small_call.hpp>
#include <tessel/ndarray/impl/types.hpp>
#include <tessel/ops/evaluate.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE any_dims common_shape(const char* function, const any_dims& a,
                                         const any_dims& b) {
    for (int axis = 1; axis <= a.rank && axis <= b.rank; ++axis) {
        if (a[-axis] != b[-axis] && a[-axis] != 1 && b[-axis] != 1) {
            fail(function, "the shapes ", a, " and ", b,
                 " do not broadcast: counted from the back, their extents must be equal or 1");
        }
    }
    const any_dims shape = detail::broadcast_shapes(a, b);
    check_size(function, shape, dtype::c128);
    return shape;
}

TESSEL_ARRAYS_ONCE program::value
elementwise_op::append_to(program& code, std::span<const program::value> inputs) const {
    if (function == scalar_fn::cast) return code.cast(inputs[0], type);
    const int arity = facts(function).arity;
    program::value arguments[3];
    for (int i = 0, next = 0; i < arity; ++i)
        arguments[i] = constants[i] ? code.constant(type, *constants[i]) : inputs[next++];
    return code.apply(function, type, std::span(arguments, arity));
}

TESSEL_ARRAYS_ONCE std::string elementwise_op::attributes() const {
    std::string text = to_string(type);
    for (int i = 0; i < 3; ++i) {
        if (!constants[i]) continue;
        const auto z = constants[i]->as<complex128>();
        text += concat(", argument ", i, " = ");
        if (is_integer(constants[i]->type())) {
            text += constants[i]->type() == dtype::u64 ? concat(constants[i]->as<std::uint64_t>())
                                                       : concat(constants[i]->as<std::int64_t>());
        } else {
            text += formatted("%.17g", z.real());
            if (is_complex(constants[i]->type())) text += formatted("%+.17gi", z.imag());
        }
    }
    return text;
}

/// The result keeps the memory order of the first input that is not broadcast.
inline void lay_out_result(spec& result, dtype type, const any_dims& shape, any_views inputs) {
    result.type = type;
    result.element_size = static_cast<index_t>(size_of(type));
    result.set_row_major(shape);
    for (const any_view& x : inputs) {
        if (!x.has_shape(shape)) continue;
        if (x.is_contiguous()) return;
        if (!overlaps_itself(x)) return adopt_order(result, x);
    }
}

TESSEL_ARRAYS_ONCE void elementwise_op::infer(any_views inputs, std::span<spec> outputs) const {
    any_dims shape;
    for (const any_view& x : inputs) shape = detail::broadcast_shapes(shape, x.shape());
    lay_out_result(outputs[0], detail::result_type(function, type), shape, inputs);
}

TESSEL_ARRAYS_ONCE void elementwise_op::run(const stream& s, any_views outputs,
                                            any_views inputs) const {
    program code;
    program::value values[3];
    for (std::size_t i = 0; i < inputs.size(); ++i) values[i] = code.input(inputs[i].type);
    code.output(append_to(code, std::span(values, inputs.size())));
    evaluate(s, name(), code, outputs, inputs);
}

TESSEL_ARRAYS_ONCE void write_elements(const stream& s, const char* function, const any_view& to,
                                       const any_view& from) {
    program code;
    code.output(code.cast(code.input(from.type), to.type));
    evaluate(s, function, code, {&to, 1}, {&from, 1});
}

using argument_list = std::initializer_list<array_or_scalar>;

/// A scalar function with its checked arguments.
class elementwise_call {
public:
    elementwise_call(const char* name, scalar_fn function, dtype type, argument_list arguments)
        : arguments_(arguments) {
        if (!contains(facts(function).takes, type)) fail(name, "it is not defined for ", type);
        op_.function = function;
        op_.type = type;
        for (int i = 0; const array_or_scalar& x : arguments) {
            if (x.array() == nullptr) {
                check_fits(name, x.number(), type);
                op_.constants[i] = x.number();
            } else {
                add_input(name, *x.array());
            }
            ++i;
        }
        check_size(name, shape_, result_type());
    }

    /// Writes the result into `target`, unless that would differ from making a new array.
    bool run_into(const ndarray& target) const {
        const array_value& to = value_of(target);
        if (!is_plain_ || to.view.type != result_type() || !to.view.has_shape(shape_) ||
            to.view.read_only || overlaps_itself(to.view))
            return false;
        for (const any_view& x : views()) {
            if (overlap(to.view, x) && !same_elements(to.view, x)) return false;
        }
        op_.run(to.queue, {&to.view, 1}, views());
        return true;
    }

    ndarray result() const {
        if (!is_plain_) return recorded_result();
        for (const array_or_scalar& x : arguments_) {
            if (x.expiring() != nullptr && is_disposable(*x.expiring()) && run_into(*x.expiring()))
                return std::move(*x.expiring());
        }
        spec layout;
        lay_out_result(layout, result_type(), shape_, views());
        ndarray y = allocate_array(inputs_[0]->stream(), layout);
        op_.run(y.stream(), {&value_of(y).view, 1}, views());
        return y;
    }

private:
    dtype result_type() const { return detail::result_type(op_.function, op_.type); }
    any_views views() const { return {views_, count_}; }

    /// Networks are full of these few functions, whose gradients read little or nothing.
    ndarray recorded_result() const {
        using enum scalar_fn;
        const ndarray y = call_operation(op_, {inputs_, count_});
        const bool is_linear =
            op_.function == add || op_.function == subtract || op_.function == cast;
        if (is_linear || op_.function == relu) forget_inputs(y);
        if (is_linear) forget_result(y);
        return y;
    }

    void add_input(const char* name, const ndarray& x) {
        const array_value& value = value_of(x);
        if (count_ == 0) {
            shape_ = value.view.shape();
        } else if (!value.view.has_shape(shape_)) {
            shape_ = common_shape(name, shape_, value.view.shape());
        }
        views_[count_] = value.view;
        inputs_[count_++] = &x;
        is_plain_ = is_plain_ && is_plain(x) && value.queue == inputs_[0]->stream();
    }

    argument_list arguments_;
    elementwise_op op_;
    const ndarray* inputs_[3];
    any_view views_[3];
    std::size_t count_ = 0;
    any_dims shape_;
    bool is_plain_ = true; // it needs no node and no other stream, and so skips `call_operation`
};

/// The type in which a function is computed, by NumPy's rules.
inline dtype computing_type(scalar_fn function, argument_list arguments) {
    const scalar_facts& known = facts(function);
    const dtype type = promoted_type(known.name, arguments);
    if (is_inexact(type)) return type;
    if (!contains(known.takes, type)) return dtype::f64;
    if (known.gives == result_rule::boolean) { // any integer can be compared with any other
        for (const array_or_scalar& x : arguments) {
            if (!fits(x.number(), type)) return tessel::result_type(type, x.number().type());
        }
    }
    if (type != dtype::boolean) return type;
    switch (function) {
    case scalar_fn::subtract:
    case scalar_fn::negative:
    case scalar_fn::sign: fail(known.name, "it is not defined for bool; use the logical functions");
    case scalar_fn::floor_divide:
    case scalar_fn::remainder:
    case scalar_fn::pow:
    case scalar_fn::square:
    case scalar_fn::bitwise_left_shift:
    case scalar_fn::bitwise_right_shift: return dtype::i8;
    default: return type;
    }
}

TESSEL_ARRAYS_ONCE ndarray call_function(scalar_fn function, argument_list arguments) {
    if (ndarray y = try_small_call(function, arguments); y.has_value()) return y;
    return elementwise_call(facts(function).name, function, computing_type(function, arguments),
                            arguments)
        .result();
}

/// Takes any numbers as truth values.
inline ndarray call_logical(const char* name, scalar_fn function, argument_list arguments) {
    promoted_type(name, arguments); // which refuses numbers without an array
    return elementwise_call(name, function, dtype::boolean, arguments).result();
}

/// A new array, also if the type stays the same.
inline ndarray call_cast(const array_or_scalar& x, dtype type) {
    return elementwise_call("astype", scalar_fn::cast, type, {x}).result();
}

TESSEL_ARRAYS_ONCE ndarray as_type(const ndarray& x, dtype type) {
    return x.type() == type ? x : call_cast(x, type);
}

TESSEL_ARRAYS_ONCE ndarray chain(const array_or_scalar& g, const array_or_scalar& slope) {
    return call_function(scalar_fn::chain, {g, slope});
}

TESSEL_ARRAYS_ONCE ndarray updated(scalar_fn function, const ndarray& x, const array_or_scalar& y) {
    const char* const name = facts(function).name;
    const argument_list arguments = {x, y};
    const dtype type = computing_type(function, arguments);
    if (kind_of(type) > kind_of(x.type()))
        fail(name, "the result is ", type, ", which cannot be stored in an array of ", x.type());
    if (y.array() != nullptr) check_broadcast(name, value_of(*y.array()).view, x.shape());
    // The gradient of a product or a quotient reads elements that the assignment will overwrite.
    const bool has_gradient =
        is_tracked(value_of(x)) || (y.array() != nullptr && is_tracked(value_of(*y.array())));
    if (has_gradient && !value_of(x).is_traced && function != scalar_fn::add &&
        function != scalar_fn::subtract) {
        const bool is_same =
            y.array() != nullptr && value_of(*y.array()).memory == value_of(x).memory;
        return is_same ? call_function(function, {tessel::clone(x), tessel::clone(*y.array())})
                       : call_function(function, {tessel::clone(x), y});
    }
    const elementwise_call call(name, function, type, arguments);
    if (!call.run_into(x)) return call.result();
    value_of(x).memory->advance_version();
    return x;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

#define TESSEL_UNARY(name)                                                                         \
    TESSEL_ARRAYS_ONCE ndarray name(ndarray x) {                                                   \
        return detail::call_function(detail::scalar_fn::name, {std::move(x)});                     \
    }

// Integers are whole already.
#define TESSEL_ROUNDING(name)                                                                      \
    TESSEL_ARRAYS_ONCE ndarray name(ndarray x) {                                                   \
        if (detail::is_integer(x.type())) return positive(std::move(x));                           \
        return detail::call_function(detail::scalar_fn::name, {std::move(x)});                     \
    }

#define TESSEL_BINARY(name)                                                                        \
    TESSEL_ARRAYS_ONCE ndarray name(const array_or_scalar& a, const array_or_scalar& b) {          \
        return detail::call_function(detail::scalar_fn::name, {a, b});                             \
    }

#define TESSEL_LOGICAL(name, bitwise)                                                              \
    TESSEL_ARRAYS_ONCE ndarray name(const array_or_scalar& a, const array_or_scalar& b) {          \
        return detail::call_logical(#name, detail::scalar_fn::bitwise, {a, b});                    \
    }

TESSEL_UNARY(abs)
TESSEL_UNARY(acos)
TESSEL_UNARY(acosh)
TESSEL_UNARY(asin)
TESSEL_UNARY(asinh)
TESSEL_UNARY(atan)
TESSEL_UNARY(atanh)
TESSEL_UNARY(cos)
TESSEL_UNARY(cosh)
TESSEL_UNARY(erf)
TESSEL_UNARY(erfc)
TESSEL_UNARY(exp)
TESSEL_UNARY(expm1)
TESSEL_UNARY(isfinite)
TESSEL_UNARY(isinf)
TESSEL_UNARY(isnan)
TESSEL_UNARY(log)
TESSEL_UNARY(log10)
TESSEL_UNARY(log1p)
TESSEL_UNARY(log2)
TESSEL_UNARY(negative)
TESSEL_UNARY(reciprocal)
TESSEL_UNARY(rsqrt)
TESSEL_UNARY(sign)
TESSEL_UNARY(signbit)
TESSEL_UNARY(sin)
TESSEL_UNARY(sinh)
TESSEL_UNARY(sqrt)
TESSEL_UNARY(square)
TESSEL_UNARY(tan)
TESSEL_UNARY(tanh)
TESSEL_ROUNDING(ceil)
TESSEL_ROUNDING(floor)
TESSEL_ROUNDING(round)
TESSEL_ROUNDING(trunc)
TESSEL_BINARY(add)
TESSEL_BINARY(atan2)
TESSEL_BINARY(bitwise_and)
TESSEL_BINARY(bitwise_left_shift)
TESSEL_BINARY(bitwise_or)
TESSEL_BINARY(bitwise_right_shift)
TESSEL_BINARY(bitwise_xor)
TESSEL_BINARY(copysign)
TESSEL_BINARY(divide)
TESSEL_BINARY(equal)
TESSEL_BINARY(floor_divide)
TESSEL_BINARY(greater)
TESSEL_BINARY(greater_equal)
TESSEL_BINARY(hypot)
TESSEL_BINARY(less)
TESSEL_BINARY(less_equal)
TESSEL_BINARY(logaddexp)
TESSEL_BINARY(maximum)
TESSEL_BINARY(minimum)
TESSEL_BINARY(multiply)
TESSEL_BINARY(nextafter)
TESSEL_BINARY(not_equal)
TESSEL_BINARY(remainder)
TESSEL_BINARY(subtract)
TESSEL_LOGICAL(logical_and, bitwise_and)
TESSEL_LOGICAL(logical_or, bitwise_or)
TESSEL_LOGICAL(logical_xor, bitwise_xor)

#undef TESSEL_UNARY
#undef TESSEL_ROUNDING
#undef TESSEL_BINARY
#undef TESSEL_LOGICAL

TESSEL_ARRAYS_ONCE ndarray positive(ndarray x) {
    const dtype type = x.type();
    return detail::call_cast(std::move(x), type);
}

TESSEL_ARRAYS_ONCE ndarray conj(ndarray x) {
    if (!detail::is_complex(x.type())) return positive(std::move(x));
    return detail::call_function(detail::scalar_fn::conj, {std::move(x)});
}

TESSEL_ARRAYS_ONCE ndarray logical_not(ndarray x) { return equal(std::move(x), false); }

TESSEL_ARRAYS_ONCE ndarray bitwise_invert(ndarray x) {
    if (x.type() == dtype::boolean) return logical_not(std::move(x));
    return detail::call_function(detail::scalar_fn::bitwise_invert, {std::move(x)});
}

TESSEL_ARRAYS_ONCE ndarray pow(const array_or_scalar& a, const array_or_scalar& b) {
    using detail::scalar_fn;
    const bool squares = b.array() == nullptr && b.number().as<complex128>() == complex128(2);
    if (!squares) return detail::call_function(scalar_fn::pow, {a, b});
    const dtype type = detail::computing_type(scalar_fn::pow, {a, b});
    return detail::elementwise_call("pow", scalar_fn::square, type, {a}).result();
}

TESSEL_ARRAYS_ONCE ndarray make_complex(const array_or_scalar& real_part,
                                        const array_or_scalar& imaginary_part) {
    const auto function = detail::scalar_fn::make_complex;
    const detail::argument_list parts = {real_part, imaginary_part};
    const dtype type = detail::compute_type(detail::computing_type(function, parts));
    return detail::elementwise_call("make_complex", function, type, parts).result();
}

TESSEL_ARRAYS_ONCE ndarray clip(const ndarray& x, const std::optional<array_or_scalar>& low,
                                const std::optional<array_or_scalar>& high) {
    using detail::elementwise_call;
    using detail::scalar_fn;
    const dtype type = x.type();
    // A limit beyond the range of an integer type limits nothing.
    const auto limits = [type](const std::optional<array_or_scalar>& limit, int side) {
        return limit &&
               (detail::fits(limit->number(), type) || side * limit->number().as<double>() < 0);
    };
    const bool below = limits(low, -1);
    const bool above = limits(high, 1);
    if (!below && !above) return positive(x);

    // The limits may not fit the type of x, so the comparison is made in one that holds them.
    dtype wide = type;
    bool keeps_type = true;
    for (const array_or_scalar* limit : {below ? &*low : nullptr, above ? &*high : nullptr}) {
        if (limit == nullptr) continue;
        const dtype own =
            limit->array() != nullptr ? limit->array()->type() : limit->number().type();
        const bool is_finer = detail::is_integer(type) && !detail::is_integer(own);
        if (limit->array() != nullptr || is_finer) wide = result_type(wide, own);
        keeps_type = keeps_type && !is_finer;
    }
    const ndarray y =
        !above   ? elementwise_call("clip", scalar_fn::maximum, wide, {x, *low}).result()
        : !below ? elementwise_call("clip", scalar_fn::minimum, wide, {x, *high}).result()
                 : elementwise_call("clip", scalar_fn::clip, wide, {x, *low, *high}).result();
    return keeps_type ? detail::as_type(y, type) : y;
}

TESSEL_ARRAYS_ONCE ndarray where(const ndarray& condition, const array_or_scalar& a,
                                 const array_or_scalar& b) {
    const array_or_scalar choices[] = {a, b};
    const dtype type = a.array() == nullptr && b.array() == nullptr
                           ? result_type(a.number().type(), b.number().type())
                           : detail::promoted_type("where", choices);
    return detail::elementwise_call("where", detail::scalar_fn::where, type, {condition, a, b})
        .result();
}

TESSEL_ARRAYS_ONCE ndarray activate(const any_activation& f, ndarray x) {
    using detail::scalar_fn;
    if (f.holds<identity>()) return x;
    if (f.holds<leaky_relu>()) {
        return detail::call_function(scalar_fn::leaky_relu,
                                     {std::move(x), f.get<leaky_relu>().negative_slope});
    }
    const scalar_fn function = f.holds<relu>()        ? scalar_fn::relu
                               : f.holds<sigmoid>()   ? scalar_fn::sigmoid
                               : f.holds<silu>()      ? scalar_fn::silu
                               : f.holds<gelu>()      ? scalar_fn::gelu
                               : f.holds<gelu_tanh>() ? scalar_fn::gelu_tanh
                               : f.holds<softplus>()  ? scalar_fn::softplus
                                                      : scalar_fn::tanh;
    return detail::call_function(function, {std::move(x)});
}

TESSEL_ARRAYS_ONCE ndarray astype(const ndarray& x, dtype type, const astype_options& options) {
    detail::check_array_type("astype", type);
    if (detail::is_complex(x.type()) && !detail::is_complex(type) && type != dtype::boolean)
        detail::fail("astype", x.type(), " does not convert to ", type, "; take real() or abs");
    return options.copy ? detail::call_cast(x, type) : detail::as_type(x, type);
}

TESSEL_ARRAYS_ONCE ndarray ndarray::real() const {
    if (!detail::is_complex(type())) return positive(*this);
    return detail::call_function(detail::scalar_fn::real, {*this});
}

TESSEL_ARRAYS_ONCE ndarray ndarray::imag() const {
    if (!detail::is_complex(type())) return zeros_like(*this);
    return detail::call_function(detail::scalar_fn::imag, {*this});
}

} // namespace tessel::inline TESSEL_ARRAYS
