// The shapes of images [N, C, spatial...]: their checks, and the layout of results.
#pragma once

#include <tessel/core/window.hpp>

#include <algorithm>

namespace tessel::detail {

/// The limit on spatial extents and on options. Products of two of them then fit an `index_t`.
inline constexpr index_t largest_image_extent = (index_t{1} << 31) - 1;

inline void check_image_shape(const char* op, const any_dims& x) {
    if (x.rank < 3 || x.rank > 5)
        fail(op, "x must be [batch, channels] and 1 to 3 spatial axes, but is ", x);
    for (int axis = 2; axis < x.rank; ++axis) {
        if (x[axis] < 1 || x[axis] > largest_image_extent)
            fail(op, "each spatial axis must have 1 to 2^31 - 1 elements, but x is ", x);
    }
}

inline void check_per_axis(const char* op, const char* name, const per_axis& option, index_t least,
                           const any_dims& x) {
    if (!option.fits(x.rank - 2)) {
        fail(op, name, " needs one number, or one for each spatial axis of ", x, ", but is ",
             option.numbers());
    }
    for (int axis = 0; axis < x.rank - 2; ++axis) {
        if (option[axis] < least || option[axis] > largest_image_extent)
            fail(op, name, " must be from ", least, " to 2^31 - 1, but is ", option.numbers());
    }
}

/// Dense elements of this shape, with the channels next to each other.
inline spec image_spec(dtype type, const any_dims& shape) {
    spec image(type, shape.without(1).followed_by(shape[1]));
    std::rotate(image.axes + 1, image.axes + image.rank - 1, image.axes + image.rank);
    return image;
}

} // namespace tessel::detail
