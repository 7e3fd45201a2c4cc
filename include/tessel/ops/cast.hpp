// Conversion between element types.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/runtime/map.hpp>
#include <tessel/runtime/tensor.hpp>

namespace tessel::op {

struct cast {
    static constexpr const char* name = "cast";
    static constexpr std::array outputs{operand("the output").in_place()};
    static constexpr std::array inputs{operand("the input").in_place()};
    using types = all_types;
    /// Any type goes to itself and to the four real types, float goes to any type, and integers go
    /// to those of 32 and 64 bits.
    template <class T>
    using signatures = type_list<
        signature<float, T>, signature<half, T>, signature<bfloat16, T>, signature<double, T>,
        signature<T, T>, signature<T, float>,
        std::conditional_t<std::integral<T>,
                           type_list<signature<std::int64_t, T>, signature<std::int32_t, T>>,
                           type_list<>>>;

    static void validate(const spec& out, const spec& in) {
        if (out.shape() != in.shape())
            fail(name, "the output is ", out.shape(), " but the input is ", in.shape());
        detail::check_broadcast(name, in, out.shape());
    }

    bool operator==(const cast&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, class Out, class In>
void run(const op::cast&, const basic_stream<Backend>& s, const typed_view<Out>& out,
         const typed_view<const In>& in) {
    map_views(s, identity{}, out, in);
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(ELEMENTWISE, cast);

namespace tessel::inline TESSEL_BUILD {

/// Converts each element as `convert` does: floats round to nearest even, and a float that an
/// integer type cannot hold saturates.
template <class Backend, writable Out, viewable In>
void cast(const basic_stream<Backend>& s, Out&& out, const In& in) {
    detail::call(op::cast{}, s, out, in);
}

TESSEL_EXPLAIN_MISUSE(cast, 1, 2);

/// The same, into a new tensor of `To`.
template <class To, class Backend, viewable In>
tensor<To, rank_v<const In>, Backend> cast(const basic_stream<Backend>& s, const In& in) {
    tensor<To, rank_v<const In>, Backend> out(s, in.shape());
    cast(s, out, in);
    return out;
}

} // namespace tessel::inline TESSEL_BUILD
