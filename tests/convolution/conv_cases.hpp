// Convolutions to test, and their definition in plain loops.
#pragma once

#include "ndarray/arrays.hpp"

#include <tessel/ndarray/convolution.hpp>

#include <random>

/// A forward convolution. Read from y to x, it is a transposed one.
struct conv_case {
    ts::any_dims x;
    ts::any_dims w;
    ts::conv_options options = {};

    int rank() const { return x.rank - 2; }

    /// How far the padded input reaches beyond the first window.
    index_t room(int axis) const {
        return x[2 + axis] + options.padding[axis] +
               options.padding_end.value_or(options.padding)[axis] -
               (w[2 + axis] - 1) * options.dilation[axis] - 1;
    }

    ts::any_dims y() const {
        ts::any_dims shape{x[0], w[0]};
        for (int axis = 0; axis < rank(); ++axis)
            shape = shape.followed_by(room(axis) / options.stride[axis] + 1);
        return shape;
    }

    ts::conv_options transposed() const {
        ts::any_dims left_over;
        for (int axis = 0; axis < rank(); ++axis)
            left_over = left_over.followed_by(room(axis) % options.stride[axis]);
        ts::conv_options result = options;
        result.output_padding = left_over;
        return result;
    }

    std::string text() const {
        return "x " + to_string(x) + ", w " + to_string(w) + ", stride " +
               to_string(options.stride.numbers()) + ", padding " +
               to_string(options.padding.numbers()) + " and " +
               to_string(options.padding_end.value_or(options.padding).numbers()) + ", dilation " +
               to_string(options.dilation.numbers());
    }
};

/// Multiples of 1/8 in [-1, 1). Every type holds them, and float holds sums of their products.
inline ndarray eighths(const ts::stream& s, const ts::any_dims& shape, std::uint64_t seed) {
    std::mt19937_64 engine(seed);
    std::vector<double> values(shape.count());
    for (double& value : values) value = static_cast<double>(engine() % 16) / 8 - 1;
    return ts::reshape(ts::asarray(s, values), shape);
}

inline ndarray with_channels_last(const ndarray& x) {
    const ndarray pixels = ts::moveaxis(x, 1, -1);
    const ndarray copy = ts::empty(x.stream(), pixels.shape(), x.type());
    copy.assign(pixels);
    return ts::moveaxis(copy, -1, 1);
}

/// conv(x, w), and the gradients of the sum of dy times that.
struct conv_results {
    ndarray y, dx, dw;
};

/// The number of x's pixel under a tap of y's pixel, or -1 if that is padding.
inline index_t pixel_under(const conv_case& c, const ts::any_dims& y, index_t pixel, index_t tap) {
    index_t found = 0;
    index_t step = 1;
    for (int axis = c.rank() - 1; axis >= 0; --axis) {
        const index_t position = pixel % y[2 + axis] * c.options.stride[axis] +
                                 tap % c.w[2 + axis] * c.options.dilation[axis] -
                                 c.options.padding[axis];
        if (position < 0 || position >= c.x[2 + axis]) return -1;
        found += position * step;
        step *= c.x[2 + axis];
        pixel /= y[2 + axis];
        tap /= c.w[2 + axis];
    }
    return found;
}

inline conv_results by_definition(const conv_case& c, const ndarray& x_array,
                                  const ndarray& w_array, const ndarray& dy_array) {
    const std::vector<double> x = x_array.values<double>();
    const std::vector<double> w = w_array.values<double>();
    const std::vector<double> dy = dy_array.values<double>();
    std::vector<double> y(dy.size());
    std::vector<double> dx(x.size());
    std::vector<double> dw(w.size());
    const ts::any_dims shape = c.y();
    const auto pixels_of = [](const ts::any_dims& dims) {
        return dims.count() / dims[0] / dims[1];
    };
    const index_t x_pixels = pixels_of(c.x), y_pixels = pixels_of(shape), taps = pixels_of(c.w);
    const index_t ins = c.w[1], outs = c.w[0], channels = c.x[1];
    for (index_t place = 0; place < y_pixels * taps; ++place) {
        const index_t pixel = pixel_under(c, shape, place / taps, place % taps);
        for (index_t map = 0; pixel >= 0 && map < c.x[0] * outs; ++map) {
            const index_t out = map % outs;
            const index_t k = map * y_pixels + place / taps;
            index_t i =
                (map / outs * channels + out * c.options.groups / outs * ins) * x_pixels + pixel;
            index_t j = out * ins * taps + place % taps;
            for (index_t in = 0; in < ins; ++in, i += x_pixels, j += taps) {
                y[k] += x[i] * w[j];
                dx[i] += dy[k] * w[j];
                dw[j] += dy[k] * x[i];
            }
        }
    }
    const ts::stream& s = x_array.stream();
    return {ts::reshape(ts::asarray(s, y), shape), ts::reshape(ts::asarray(s, dx), c.x),
            ts::reshape(ts::asarray(s, dw), c.w)};
}

/// Plain, grouped and depthwise convolutions in turn, with any options.
inline conv_case random_conv_case(std::uint64_t seed) {
    std::mt19937_64 engine(seed);
    const auto from = [&](index_t least, index_t most) {
        return least + static_cast<index_t>(engine() % (most - least + 1));
    };
    const int rank = static_cast<int>(from(1, 3));
    const std::uint64_t kind = seed % 3;
    const index_t groups = kind == 0 ? 1 : kind == 1 ? from(2, 3) : from(2, 37);
    const index_t most_channels = kind == 0 ? 36 : kind == 1 ? 18 : 1;
    const index_t ins = from(1, from(1, most_channels));
    conv_case c{{from(1, 3), groups * ins}, {groups * from(1, most_channels), ins}};
    ts::any_dims stride, dilation, before, after;
    for (int axis = 0; axis < rank; ++axis) {
        c.w = c.w.followed_by(from(1, rank == 3 ? 3 : 5));
        stride = stride.followed_by(from(1, from(1, 4)));
        dilation = dilation.followed_by(from(1, from(1, 3)));
        before = before.followed_by(from(0, from(0, 3)));
        after = after.followed_by(from(-1, 2));
        const index_t least = (c.w[-1] - 1) * dilation[-1] + 1 - before[-1] - after[-1];
        c.x = c.x.followed_by(std::max<index_t>(least, 1) + from(0, rank == 1 ? 40 : 12 / rank));
    }
    c.options = {.stride = stride,
                 .padding = before,
                 .padding_end = after,
                 .dilation = dilation,
                 .groups = groups};
    return c;
}
