// An elementwise program as the kernels run it: steps that read and write numbered registers.
//
// A register holds its values in one of eight lane types. Narrower types are widened as they are
// loaded, so that the kernels are compiled for each lane type and not for each mix of types.
#pragma once

#include <tessel/core/program.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace tessel::detail::inline TESSEL_BUILD {

TESSEL_INLINE constexpr dtype lane_type(dtype type) {
    switch (type) {
    case dtype::u8:
    case dtype::i8:
    case dtype::u16:
    case dtype::i16: return dtype::i32;
    case dtype::u32: return dtype::i64;
    case dtype::f16:
    case dtype::bf16: return dtype::f32;
    default: return type;
    }
}

/// The bytes of one number in its lane type.
struct alignas(16) lane_value {
    std::uint64_t words[2];

    lane_value() = default;

    /// `number`, rounded to `type`.
    lane_value(const any_scalar& number, dtype type) : words{} {
        if (type == dtype::f64) { // most constants are, and the general case is a long switch
            set(number.as<double>());
        } else if (type == dtype::boolean) {
            set(number.as<bool>());
        } else {
            visit_dtype(type, [&]<class T>(T) {
                constexpr bool widens = std::integral<T> && sizeof(T) < 8;
                using wide = std::conditional_t<std::same_as<T, std::uint32_t>, std::int64_t, int>;
                set(static_cast<std::conditional_t<widens, wide, compute_t<T>>>(number.as<T>()));
            });
        }
    }

private:
    template <class T>
    void set(T value) {
        std::memcpy(words, &value, sizeof value);
    }
};

/// A `dtype` in a byte, so that a whole program fits among a GPU kernel's parameters.
class small_dtype {
public:
    small_dtype() = default;
    small_dtype(dtype type) : number_(static_cast<std::uint8_t>(type)) {}
    TESSEL_INLINE operator dtype() const { return static_cast<dtype>(number_); }

private:
    std::uint8_t number_;
};

struct register_program {
    static constexpr int most_steps = 2 * program::most_instructions; // each may need a rounding
    static constexpr std::uint8_t no_output = 0xff;

    struct alignas(8) step {
        scalar_fn function;
        small_dtype lane;          ///< of the arguments, or of the result if there are none
        small_dtype type;          ///< of the result
        std::uint8_t target;       ///< a register
        std::uint8_t arguments[3]; ///< registers; or the number of an operand or a constant
        std::uint8_t output;       ///< one that the result is, in the output's own type
    };

    /// Where an output's values are left. Storing them converts them to the output's type.
    struct result {
        std::uint8_t source;
        small_dtype lane;
    };

    int step_count = 0;
    int result_count = 0;
    int register_count = 0;
    int widest_lane = 1; ///< in bytes
    bool uses_position = false;
    result results[program::most_outputs];
    lane_value constants[program::most_constants];
    step steps[most_steps];
};

struct lowering_options {
    /// Gives each input and constant a register of its own, which then keeps its contents.
    bool pins_leaves;
    /// Rounds the outputs in their registers, where storing them would otherwise do it.
    bool rounds_outputs;
};

/// Assigns registers by a linear scan, which reuses each after its value's last use. The operands
/// are numbered as in `iteration_space`: the outputs, the inputs, and then the position.
class lowering {
public:
    lowering(register_program& lowered, const program& code, lowering_options options)
        : lowered_(lowered), code_(code), options_(options) {
        const auto instructions = code.instructions();
        const auto count = static_cast<std::uint8_t>(instructions.size());
        for (std::uint8_t i = 0; i < count; ++i) {
            values_[i] = {i, register_program::no_output, 0, dtype::boolean, false};
            for (const program::value argument : arguments_of(instructions[i]))
                values_[argument].last_use = i;
        }
        for (std::uint8_t k = 0; k < code.outputs().size(); ++k)
            values_[code.outputs()[k]].output = k;
        for (std::uint8_t i = 0; i < count; ++i) lower(i, instructions[i]);
        for (const program::value x : code.outputs())
            lowered.results[lowered.result_count++] = {values_[x].home, values_[x].lane};
    }

private:
    struct value_state {
        std::uint8_t last_use;
        std::uint8_t output;
        std::uint8_t home; // its register
        small_dtype lane;
        bool is_held; // whether its register must not be freed, or has been already
    };

    static std::span<const program::value> arguments_of(const program::instruction& call) {
        return {call.arguments, static_cast<std::size_t>(facts(call.function).arity)};
    }

    void lower(std::uint8_t index, const program::instruction& call) {
        value_state& value = values_[index];
        const bool is_output = value.output != register_program::no_output;
        const bool is_only_stored =
            is_output && value.last_use == index && !options_.rounds_outputs;
        const dtype lane = lane_type(call.type);
        const auto arguments = arguments_of(call);
        if (call.function == scalar_fn::cast && is_only_stored) {
            value_state& source = values_[arguments[0]];
            source.is_held = true;
            widen_to(lane);
            value.home = source.home;
            value.lane = source.lane;
            return;
        }

        register_program::step next{
            call.function, lane, call.type, 0, {}, register_program::no_output};
        if (arguments.empty()) next.arguments[0] = leaf_number(call);
        for (std::size_t i = 0; i < arguments.size(); ++i) {
            next.arguments[i] = values_[arguments[i]].home;
            next.lane =
                values_[arguments[i]].lane; // the first may be a condition, so the last counts
        }
        // A result may overwrite an argument only if its elements lie in the same places.
        for (const program::value x : arguments) {
            if (values_[x].lane == lane) release(values_[x], index);
        }
        const bool is_pinned = arguments.empty() && options_.pins_leaves;
        value.home = next.target =
            is_pinned || free_count_ == 0 ? new_register() : free_[--free_count_];
        value.lane = lane;
        value.is_held = is_pinned || is_output;
        for (const program::value x : arguments) release(values_[x], index);

        if (lane == call.type && !arguments.empty()) next.output = value.output;
        lowered_.steps[lowered_.step_count++] = next;
        widen_to(lane);
        if (lane != call.type && !is_only_stored && !needs_no_rounding(call.function)) {
            lowered_.steps[lowered_.step_count++] = {scalar_fn::cast, lane,
                                                     call.type,       value.home,
                                                     {value.home},    register_program::no_output};
        }
    }

    std::uint8_t leaf_number(const program::instruction& leaf) {
        const std::uint8_t number = leaf.arguments[0];
        if (leaf.function == scalar_fn::constant) {
            lowered_.constants[number] = {code_.constants()[number], leaf.type};
            return number;
        }
        if (leaf.function == scalar_fn::position) lowered_.uses_position = true;
        const int input = leaf.function == scalar_fn::input ? number : code_.input_count();
        return static_cast<std::uint8_t>(code_.outputs().size() + input);
    }

    void widen_to(dtype lane) {
        lowered_.widest_lane = std::max(lowered_.widest_lane, static_cast<int>(size_of(lane)));
    }

    std::uint8_t new_register() { return static_cast<std::uint8_t>(lowered_.register_count++); }

    void release(value_state& value, std::uint8_t index) {
        if (value.last_use != index || value.is_held) return;
        value.is_held = true;
        free_[free_count_++] = value.home;
    }

    register_program& lowered_;
    const program& code_;
    lowering_options options_;
    value_state values_[program::most_instructions];
    std::uint8_t free_[program::most_instructions];
    int free_count_ = 0;
};

} // namespace tessel::detail::inline TESSEL_BUILD
