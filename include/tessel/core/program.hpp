// Elementwise programs: short lists of scalar functions that one pass applies to each element.
#pragma once

#include <tessel/core/any_scalar.hpp>
#include <tessel/core/scalar_functions.hpp>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace tessel::detail {

/// How a program's results are combined along some axes. With bool, `max` is any and `min` is all.
enum class reduction_kind : std::uint8_t { sum, product, min, max };

/// A program in static single assignment form: each instruction defines one value, which has an
/// element type and is rounded to it. A fused program therefore gives what its instructions give
/// one at a time. It lives on the stack, because an eager call makes one each time.
///
///     program p;
///     const auto x = p.input(dtype::i32);
///     p.output(p.apply(scalar_fn::multiply, dtype::f64, {x, p.constant(dtype::f64, 0.5)}));
class program {
public:
    // A GPU kernel takes the program and its operands' strides as parameters, which have 4 KiB.
    static constexpr int most_instructions = 96;
    static constexpr int most_constants = 24;
    static constexpr int most_inputs = 12;
    static constexpr int most_outputs = 4;

    /// The number of the instruction that defines it.
    using value = std::uint8_t;

    struct instruction {
        scalar_fn function;
        value arguments[3]; ///< for an input or a constant, the first is its number
        dtype type;         ///< of the result

        bool operator==(const instruction&) const = default;
    };

    program() {} // NOLINT(modernize-use-equals-default): that would let `program{}` zero the arrays

    /// The next input.
    value input(dtype type) {
        if (input_count_ == most_inputs) refuse_more(most_inputs, "inputs");
        return append({scalar_fn::input, {input_count_++}, type});
    }

    value constant(dtype type, const any_scalar& number) {
        if (constant_count_ == most_constants) refuse_more(most_constants, "constants");
        constants_[constant_count_] = number;
        return append({scalar_fn::constant, {constant_count_++}, type});
    }

    /// The element's place in row-major order, as int64.
    value position() { return append({scalar_fn::position, {}, dtype::i64}); }

    /// Converts as `convert` does.
    value cast(value x, dtype type) {
        return type_of(x) == type ? x : append({scalar_fn::cast, {x}, type});
    }

    /// Casts the arguments to `type`, but the condition of `where` to bool, and applies `function`.
    value apply(scalar_fn function, dtype type, std::span<const value> arguments) {
        const scalar_facts& known = facts(function);
        if (!contains(known.takes, type)) fail(known.name, "it is not defined for ", type);
        if (std::ssize(arguments) != known.arity)
            fail(known.name, "it takes ", known.arity, " arguments, not ", arguments.size());
        if (function == scalar_fn::bitwise_invert && type == dtype::boolean) // it has only one bit
            return apply(scalar_fn::equal, type, {arguments[0], constant(type, false)});
        if (type == dtype::boolean &&
            !needs_no_rounding(function)) { // kernels lack bool arithmetic
            value widened[3];
            for (int i = 0; i < known.arity; ++i) widened[i] = cast(arguments[i], type);
            return cast(apply(function, dtype::i32, std::span(widened, arguments.size())), type);
        }
        instruction call{function, {}, result_type(function, type)};
        for (int i = 0; i < known.arity; ++i) {
            const bool is_condition = function == scalar_fn::where && i == 0;
            call.arguments[i] = cast(arguments[i], is_condition ? dtype::boolean : type);
        }
        return append(call);
    }

    value apply(scalar_fn function, dtype type, std::initializer_list<value> arguments) {
        return apply(function, type, std::span(arguments.begin(), arguments.size()));
    }

    /// Makes `x` the next output.
    void output(value x) {
        if (output_count_ == most_outputs) refuse_more(most_outputs, "outputs");
        outputs_[output_count_++] = x;
    }

    dtype type_of(value x) const { return instructions_[x].type; }
    int input_count() const { return input_count_; }
    std::span<const instruction> instructions() const { return {instructions_, size_}; }
    std::span<const any_scalar> constants() const { return {constants_, constant_count_}; }
    std::span<const value> outputs() const { return {outputs_, output_count_}; }

    bool operator==(const program& other) const {
        const auto same = [](auto a, auto b) {
            return std::equal(a.begin(), a.end(), b.begin(), b.end());
        };
        return same(instructions(), other.instructions()) && same(constants(), other.constants()) &&
               same(outputs(), other.outputs());
    }

private:
    value append(const instruction& next) {
        if (size_ == most_instructions) refuse_more(most_instructions, "instructions");
        if (next.type == dtype::e4m3 || next.type == dtype::e5m2)
            fail("program", "arrays cannot hold ", next.type, "; convert it with ts::cast");
        instructions_[size_] = next;
        return size_++;
    }

    [[noreturn]] static void refuse_more(int limit, const char* things) {
        fail("program", "an elementwise program has at most ", limit, " ", things);
    }

    std::uint8_t size_ = 0;
    std::uint8_t constant_count_ = 0;
    std::uint8_t input_count_ = 0;
    std::uint8_t output_count_ = 0;
    value outputs_[most_outputs];
    instruction instructions_[most_instructions];
    any_scalar constants_[most_constants];
};

} // namespace tessel::detail
