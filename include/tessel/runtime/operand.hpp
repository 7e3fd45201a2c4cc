// How an op describes its operands, and the checks that follow from that description.
//
// An op is a struct in `tessel::op`. It has:
//
//   name             for messages and profiles
//   outputs, inputs  an `operand` for each
//   types            the element types that `dispatch` offers, and for each of them
//   signatures<T>    the combinations of the operands' types, the outputs first
//   its attributes   plain, comparable members, such as an axis
//   validate(...)    takes a `spec` for each operand, and refuses wrong shapes and attributes
//   infer(...)       gives the outputs' specs from the inputs', unless the caller chooses them
//
// Its kernel is an overload of `detail::run`, which takes the op, the stream and a `typed_view` for
// each operand. An op may also have `repeated`, a group of inputs that follows the others any
// number of times; `has_work(...)`, if empty outputs do not mean that it has nothing to do; and
// `bytes_moved(...)`, if it touches only part of an operand.
#pragma once

#include <tessel/core/any_integer.hpp>
#include <tessel/core/overlap.hpp>
#include <tessel/core/values.hpp>

#include <array>
#include <span>

namespace tessel::op {

/// What an op requires of one operand, such as `operand("bias").of_rank(1).optional()`.
struct operand {
    const char* name = "";
    int least_rank = 0;
    int most_rank = max_rank;
    int alias_group = 0;
    bool is_optional = false;

    constexpr operand() = default;
    constexpr explicit operand(const char* called) : name(called) {}

    constexpr operand of_rank(int rank) const { return of_ranks(rank, rank); }

    constexpr operand of_ranks(int least, int most = max_rank) const {
        operand result = *this;
        result.least_rank = least;
        result.most_rank = most;
        return result;
    }

    /// An output may be the same view as an input of its group. Any other overlap is refused.
    constexpr operand in_place(int group = 1) const {
        operand result = *this;
        result.alias_group = group;
        return result;
    }

    /// It may be absent, which a default-made `any_view` says.
    constexpr operand optional(bool may_be_absent = true) const {
        operand result = *this;
        result.is_optional = may_be_absent;
        return result;
    }
};

/// The element type of each operand. `void` is an absent operand, and `any_integer` takes all the
/// integer types.
template <class... T>
struct signature {};

using detail::any_integer;
using detail::fail;
using detail::type_list;

using float_types = type_list<float, half, bfloat16>;
using real_types = type_list<float, half, bfloat16, double>;

using all_types = type_list<float, half, bfloat16, double, std::int64_t, std::int32_t, std::int16_t,
                            std::int8_t, std::uint64_t, std::uint32_t, std::uint16_t, std::uint8_t,
                            bool, float8_e4m3, float8_e5m2>;

/// For an op that takes any number of operands of one kind.
template <std::size_t Count>
constexpr std::array<operand, Count> several(const operand& each) {
    std::array<operand, Count> all{};
    for (operand& one : all) one = each;
    return all;
}

} // namespace tessel::op

namespace tessel::detail {

/// An op's operands without the op's type, so that the checks below are compiled once.
struct operand_table {
    const char* op;
    std::span<const op::operand> outputs;
    std::span<const op::operand> inputs;
    std::span<const op::operand> repeated;

    const op::operand& input(std::size_t index) const {
        return index < inputs.size() ? inputs[index]
                                     : repeated[(index - inputs.size()) % repeated.size()];
    }

    /// Whether `input_count` is too few, but only by optional inputs.
    bool leaves_out_optional(std::size_t input_count) const {
        for (std::size_t i = input_count; i < inputs.size(); ++i) {
            if (!inputs[i].is_optional) return false;
        }
        return input_count < inputs.size();
    }

    void check_counts(std::size_t output_count, std::size_t input_count) const {
        const bool inputs_fit = repeated.empty()
                                    ? input_count == inputs.size()
                                    : input_count >= inputs.size() &&
                                          (input_count - inputs.size()) % repeated.size() == 0;
        if (output_count == outputs.size() && inputs_fit) return;
        const auto names = [](std::span<const op::operand> operands) {
            std::string list;
            for (const op::operand& one : operands)
                list += concat(list.empty() ? "" : ", ", one.name, one.is_optional ? " or {}" : "");
            return concat("{", list, "}");
        };
        fail(op, "its outputs are ", names(outputs), " and its inputs ", names(inputs),
             repeated.empty() ? "" : concat(" and then any number of ", names(repeated)),
             ", but it was given ", output_count, " and ", input_count);
    }

    void check_rank(const op::operand& wanted, const spec& given) const {
        if (!given.present()) {
            if (!wanted.is_optional) fail(op, wanted.name, " is missing");
        } else if (given.rank < wanted.least_rank || given.rank > wanted.most_rank) {
            const bool too_few = given.rank < wanted.least_rank;
            const char* const bound = wanted.least_rank == wanted.most_rank ? ""
                                      : too_few                             ? "at least "
                                                                            : "at most ";
            fail(op, "the rank of ", wanted.name, " must be ", bound,
                 too_few ? wanted.least_rank : wanted.most_rank, ", but its shape is ",
                 given.shape());
        }
    }

    TESSEL_PER_ISA void check_ranks(any_views out, any_views in) const;

    /// Refuses an output that overlaps itself or another operand, unless it may be that operand.
    TESSEL_PER_ISA void check_overlaps(any_views out, any_views in) const;

    /// Checks what the static types of a tensor tell at compile time.
    TESSEL_PER_ISA void check_access(any_views out, any_views in, bool on_gpu) const;

    [[noreturn]] TESSEL_PER_ISA void refuse_types(any_views out, any_views in) const;
};

#if TESSEL_DEFINES(RUNTIME)

TESSEL_ONCE void operand_table::check_ranks(any_views out, any_views in) const {
    for (std::size_t i = 0; i < out.size(); ++i) check_rank(outputs[i], out[i]);
    for (std::size_t i = 0; i < in.size(); ++i) check_rank(input(i), in[i]);
}

TESSEL_ONCE void operand_table::check_overlaps(any_views out, any_views in) const {
    for (std::size_t i = 0; i < out.size(); ++i) {
        check_output(op, out[i]);
        const int group = outputs[i].alias_group;
        for (std::size_t j = 0; j < in.size(); ++j) {
            const bool may_be = group != 0 && input(j).alias_group == group;
            check_apart(op, out[i], in[j], may_be ? in_place::allowed : in_place::refused);
        }
        for (const any_view& earlier : out.first(i))
            check_apart(op, out[i], earlier, in_place::refused);
    }
}

TESSEL_ONCE void operand_table::check_access(any_views out, any_views in, bool on_gpu) const {
    const auto check_place = [&](const op::operand& wanted, const any_view& given) {
        if (given.present() && given.on_gpu != on_gpu)
            fail(op, wanted.name, " is not on the stream's back end; move it with ts::copy");
    };
    for (std::size_t i = 0; i < out.size(); ++i) {
        check_place(outputs[i], out[i]);
        if (out[i].read_only) fail(op, outputs[i].name, " is an output, but its view is read-only");
    }
    for (std::size_t i = 0; i < in.size(); ++i) check_place(input(i), in[i]);
}

TESSEL_ONCE void operand_table::refuse_types(any_views out, any_views in) const {
    std::string types;
    const auto list = [&](const op::operand& wanted, const spec& given) {
        if (given.present())
            types += concat(types.empty() ? "" : ", ", wanted.name, " of ", given.type);
    };
    for (std::size_t i = 0; i < out.size(); ++i) list(outputs[i], out[i]);
    for (std::size_t i = 0; i < inputs.size(); ++i) list(inputs[i], in[i]);
    fail(op, "there is no kernel for ", types, "; cast them to one of the op's signatures");
}

#endif

template <class Op>
operand_table operands_of(const Op& op) {
    operand_table table{op.name, Op::outputs, {}, {}};
    if constexpr (requires { Op::inputs; }) table.inputs = Op::inputs;
    if constexpr (requires { Op::repeated; }) table.repeated = Op::repeated;
    return table;
}

/// Refuses operands that differ in shape. `names` is such as "y and x".
template <class... Others>
TESSEL_PER_ISA void check_same_shape(const char* op, const char* names, const spec& first,
                                     const Others&... others) {
    if (((first.shape() == others.shape()) && ...)) return;
    fail(op, names, " must have one shape, but are ", first.shape(),
         concat(", ", others.shape())...);
}

} // namespace tessel::detail
