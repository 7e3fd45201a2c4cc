// The quantised operators.
#pragma once

#include <tessel/engine/rewrites/quantized_products.hpp>
#include <tessel/onnx/lowering/convolve.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// A scale or a zero point in a shape that broadcasts to the first input. It is one number, one for
/// each place along `axis`, or one for each block along it.
inline ndarray spread(const call& n, int i) {
    const ndarray& given = n[i];
    if (given.size() == 1) return reshape(given, {});
    const int axis = n.axis(1);
    if (!n.flag("block_size")) return along_axis(given, axis, n[0].ndim());
    return part_along(repeat(given, n.count("block_size"), axis), axis, 0, n[0].extent(axis));
}

/// `zero` may have no value.
inline ndarray quantized(const ndarray& scaled, const ndarray& zero, dtype type) {
    const ndarray whole = widened(round(scaled));
    const integer_info range = iinfo(type);
    return as_type(
        clip(zero.has_value() ? whole + as_type(zero, whole.type()) : whole, range.min, range.max),
        type);
}

inline results lower_quantize(const call& n) {
    const dtype type = n.has(2) ? n.type(2) : n.type("output_dtype", dtype::u8);
    const dtype division = n.type("precision", n.type(1));
    return quantized(as_type(n[0], division) / as_type(spread(n, 1), division),
                     n.has(2) ? spread(n, 2) : ndarray(), type);
}

inline results lower_dequantize(const call& n) {
    ndarray x = as_type(n[0], dtype::f32);
    if (n.has(2)) x = x - as_type(spread(n, 2), dtype::f32);
    return as_type(x * spread(n, 1), n.type("output_dtype", n.type(1)));
}

inline results lower_dynamic_quantize(const call& n) {
    const ndarray& x = n[0];
    const ndarray measured = x.size() > 0 ? x : zeros(n.queue(), {}, x.type());
    const ndarray least = minimum(amin(measured), 0);
    const ndarray range = maximum(amax(measured), 0) - least;
    const ndarray scale = where(range == 0, 1, range / 255);
    const ndarray zero = quantized(-least / scale, {}, dtype::u8);
    return {quantized(x / scale, zero, dtype::u8), scale, zero};
}

/// A parameter of a product's left factor, which may have one for each row.
inline ndarray per_row(const ndarray& x) {
    return x.ndim() == 1 && x.size() > 1 ? expand_dims(x, 1) : x.size() == 1 ? reshape(x, {}) : x;
}

/// Inputs `a` and `b`, less their zero points, multiplied in double, which is exact. Where the
/// result is only converted to float, the engine finds this form, and multiplies 8-bit integers.
inline ndarray integer_product(const call& n, int a, int a_zero, int b, int b_zero) {
    const auto factor = [&](int i, int zero) {
        ndarray x = as_type(n[i], dtype::f64);
        if (!n.has(zero) || (n.input(zero).weight != nullptr && n.input(zero).weight->is_zero))
            return x;
        return x - as_type(i == a || n[zero].size() == 1 ? per_row(n[zero]) : n[zero], dtype::f64);
    };
    return as_type(matmul(factor(a, a_zero), factor(b, b_zero)), dtype::i32);
}

inline results lower_qlinear_matmul(const call& n) {
    const ndarray scale = per_row(widened(n[1])) * widened(n[4]) / per_row(widened(n[6]));
    return quantized(as_type(integer_product(n, 0, 2, 3, 5), dtype::f32) * scale, per_row(n[7]),
                     n.type(7));
}

/// Input `i` less its zero point, which may have one element for each place along the first axis.
inline ndarray centred(const call& n, int i, int zero, dtype type) {
    const ndarray x = as_type(n.of_rank(i, 3, 5), type);
    return n.has(zero) ? x - along_axis(as_type(n[zero], type), 0, x.ndim()) : x;
}

/// Floats hold the sums exactly only if they have few terms.
inline results lower_conv_integer(const call& n) {
    const index_t terms = n.of_rank(1, 3, 5).shape().with(0, 1).count();
    const dtype type = terms <= (1 << 24) / (255 * 255) ? dtype::f32 : dtype::f64;
    conv_options options = conv_options_of(n, n[0], n[1]);
    options.winograd = false;
    return as_type(conv(centred(n, 0, 2, type), centred(n, 1, 3, type), options), dtype::i32);
}

inline results lower_qlinear_conv(const call& n) {
    const ndarray sums = conv(centred(n, 0, 2, dtype::f32), centred(n, 3, 5, dtype::f32),
                              conv_options_of(n, n[0], n[3]),
                              {.bias = n.has(8) ? as_type(n[8], dtype::f32) : ndarray()});
    return quantized(sums * along_axis(n[1] * n[4] / n[6], 1, sums.ndim()), per_row(n[7]),
                     n.type(7));
}

/// `saturate` concerns only 8-bit floats, which the loader has refused.
inline definitions quantized_definitions() {
    static constexpr definition rows[] = {
        {"QuantizeLinear", "x scale zero_point?",
         "axis:i block_size:i output_dtype:type precision:type saturate:i", lower_quantize},
        {"DequantizeLinear", "x scale zero_point?", "axis:i block_size:i output_dtype:type",
         lower_dequantize},
        {"DynamicQuantizeLinear", "x", "", lower_dynamic_quantize},
        {"MatMulInteger", "a b a_zero_point? b_zero_point?", "",
         TESSEL_LOWERS_TO(integer_product(n, 0, 2, 1, 3))},
        {"QLinearMatMul", "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point", "",
         lower_qlinear_matmul},
        {"ConvInteger", "x w x_zero_point? w_zero_point?", TESSEL_CONV_ATTRIBUTES,
         lower_conv_integer},
        {"QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point bias?",
         TESSEL_CONV_ATTRIBUTES, lower_qlinear_conv}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family quantized_operators() {
    static const impl::family all{.rows = impl::quantized_definitions(),
                                  .recognize = detail::recognize_integer_product,
                                  .fuse = detail::fuse_integer_product,
                                  .quantize = detail::quantize_dense};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
