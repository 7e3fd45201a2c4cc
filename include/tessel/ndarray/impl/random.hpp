// Random arrays, from the random fills of tensors.
#pragma once

#include <tessel/ndarray/impl/common.hpp>
#include <tessel/ops/random.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// `Op<53>` fills doubles, and `Op<24>` the other floats.
template <template <int> class Op>
ndarray draw_array(const char* function, const stream& s, const any_dims& shape, dtype type,
                   random_key key, double first, double second) {
    if (!is_float(type)) fail(function, "it gives real floats, not ", type);
    const ndarray result = new_array(function, s, shape, type);
    if (type == dtype::f64) {
        dispatch(Op<53>{key, first, second}, s, {result.elements()}, {any_view{}});
    } else {
        dispatch(Op<24>{key, first, second}, s, {result.elements()}, {any_view{}});
    }
    return result;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_ARRAYS_ONCE ndarray uniform(const stream& s, const array_shape& shape, random_key key,
                                   const uniform_options& options) {
    return detail::draw_array<op::basic_random_uniform>("uniform", s, shape, options.type, key,
                                                        options.low, options.high);
}

TESSEL_ARRAYS_ONCE ndarray normal(const stream& s, const array_shape& shape, random_key key,
                                  const normal_options& options) {
    return detail::draw_array<op::basic_random_normal>("normal", s, shape, options.type, key,
                                                       options.mean, options.deviation);
}

TESSEL_ARRAYS_ONCE ndarray randint(const stream& s, const array_shape& shape, random_key key,
                                   index_t low, index_t high) {
    // With 53 random bits, each number's chance is then right to one part in two million.
    index_t span = 0;
    if (__builtin_sub_overflow(high, low, &span) || span < 1 || span > index_t{1} << 32)
        detail::fail("randint", "[", low, ", ", high, ") must hold from 1 to 2^32 numbers");
    return astype(uniform(s, shape, key, {.high = static_cast<double>(span)}), dtype::i64) + low;
}

TESSEL_ARRAYS_ONCE ndarray permutation(const stream& s, index_t count, random_key key) {
    const ndarray result = detail::new_array("permutation", s, {count}, dtype::i64);
    dispatch(op::random_permutation{key}, s, {result.elements()}, {any_view{}});
    return result;
}

} // namespace tessel::inline TESSEL_ARRAYS
