// Rounds activations to bytes, with a scale and a zero point that lie on the device.
#pragma once

#include <tessel/runtime/map.hpp>

namespace tessel::op {

/// y = clamp(round(x / scale) + zero, 0, 255) - 128. That is ONNX's QuantizeLinear to uint8, as the
/// int8 that products take. The zero point is a whole number from 0 to 255.
struct quantize_linear {
    static constexpr const char* name = "quantize_linear";
    static constexpr std::array outputs{operand("y")};
    static constexpr std::array inputs{operand("x"), operand("the scale").of_rank(0),
                                       operand("the zero point").of_rank(0)};
    using types = type_list<float>;
    template <class T>
    using signatures = signature<std::int8_t, T, T, T>;

    static spec infer(const spec& x, const spec&, const spec&) { return {dtype::i8, x.shape()}; }

    static void validate(const spec& y, const spec& x, const spec&, const spec&) {
        detail::check_same_shape(name, "y and x", y, x);
    }

    bool operator==(const quantize_linear&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Adding 1.5 * 2^23 rounds a float to a whole number, and leaves that in its low bits. Unlike a
/// saturating conversion, this vectorises.
struct round_to_byte {
    TESSEL_INLINE std::int8_t operator()(float x, float scale, float zero) const {
        constexpr float shifter = 0x1.8p23F;
        const float steps = x / scale;
        const float above = select(steps > -zero, steps, -zero);
        const float inside = select(above < 255 - zero, above, 255 - zero);
        return static_cast<std::int8_t>(to_bits(reassociation_barrier(inside + shifter) + zero) ^
                                        128U);
    }
};

template <class Backend>
void run(const op::quantize_linear&, const basic_stream<Backend>& s,
         const typed_view<std::int8_t>& y, const typed_view<const float>& x,
         const typed_view<const float>& scale, const typed_view<const float>& zero) {
    map_views(s, round_to_byte{}, y, x, broadcast_to(scale, y.shape()),
              broadcast_to(zero, y.shape()));
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(QUANTIZED, quantize_linear);
