// Rearranging and joining arrays. The first group gives views.
#pragma once

#include <tessel/ndarray/array.hpp>

namespace tessel::inline TESSEL_ARRAYS {

struct reshape_options {
    std::optional<bool> copy = {}; ///< always, never, or by default only if the strides require it
};

/// One extent may be -1, for "the rest".
ndarray reshape(const ndarray& x, const array_shape& shape, const reshape_options& options = {});

ndarray expand_dims(const ndarray& x, int axis = 0);

/// Removes axes of one element; by default, all of them.
ndarray squeeze(const ndarray& x, const axis_list& axes = {});

/// Without axes, it reverses their order.
ndarray permute_dims(const ndarray& x, const axis_list& axes = {});

ndarray moveaxis(const ndarray& x, const axis_list& source, const axis_list& destination);
ndarray matrix_transpose(const ndarray& x);
ndarray flip(const ndarray& x, const axis_list& axes = {});
ndarray broadcast_to(const ndarray& x, const array_shape& shape);
std::vector<ndarray> unstack(const ndarray& x, int axis = 0);
std::vector<ndarray> broadcast_arrays(const std::vector<ndarray>& arrays);

template <std::derived_from<ndarray>... Arrays>
std::vector<ndarray> broadcast_arrays(const Arrays&... arrays) {
    return broadcast_arrays(std::vector<ndarray>{arrays...});
}

/// A new array, in row-major order.
ndarray clone(const ndarray& x);

/// With `std::nullopt` for the axis, the arrays are flattened first.
ndarray concat(const std::vector<ndarray>& arrays, std::optional<int> axis = 0);
ndarray stack(const std::vector<ndarray>& arrays, int axis = 0);

/// One shift for all the axes, or one for each. Without axes, it rolls the flattened array.
ndarray roll(const ndarray& x, const array_shape& shifts, const axis_list& axes = {});

ndarray tile(const ndarray& x, const array_shape& repetitions);

/// Repeats each element. Without an axis, the array is flattened first. An array of counts makes
/// the call wait for their sum.
ndarray repeat(const ndarray& x, const array_or_scalar& repeats, std::optional<int> axis = {});

/// How many elements go before and after an axis.
struct pad_width {
    index_t before;
    index_t after;
};

/// NumPy's modes. For a b c, `edge` gives a a|a b c, `reflect` c b|a b c, and `wrap` b c|a b c.
enum class pad_mode { constant, edge, reflect, wrap };

struct pad_options {
    pad_mode mode = pad_mode::constant;
    scalar value = 0;
};

/// `widths` has one entry for each axis, or one for all.
ndarray pad(const ndarray& x, const std::vector<pad_width>& widths,
            const pad_options& options = {});

/// Adds `width` elements at both ends of every axis.
inline ndarray pad(const ndarray& x, index_t width, const pad_options& options = {}) {
    return pad(x, std::vector{pad_width{width, width}}, options);
}

} // namespace tessel::inline TESSEL_ARRAYS
