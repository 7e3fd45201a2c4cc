// Checks a convolution's shapes and options, and works out the extents that follow from them.
#pragma once

#include <tessel/backend/shared/conv.hpp>
#include <tessel/core/conv_options.hpp>
#include <tessel/core/layout.hpp>
#include <tessel/ops/detail/image_shape.hpp>

#include <algorithm>

namespace tessel::detail {

/// A convolution whose operands have been checked. As a `conv_shape` it always describes the
/// forward direction, so for a transposed one, its input is the result.
class conv_geometry : public conv_shape {
public:
    TESSEL_OUTLINE conv_geometry(const char* op, const conv_options& options, const any_dims& x,
                                 const any_dims& w, bool is_transposed)
        : rank_(x.rank - 2), is_transposed_(is_transposed) {
        const auto expect = [&](bool holds, const auto&... rule) {
            if (!holds) fail(op, rule..., ", but x is ", x, " and w is ", w);
        };
        expect(rank_ >= 1 && rank_ <= 3 && w.rank == x.rank,
               "x must be [batch, channels, 1 to 3 spatial axes], and w of the same rank");
        for (int axis = 0; axis < x.rank; ++axis) {
            expect(w[axis] > 0 && (axis == 0 || x[axis] > 0), "only the batch may be empty");
            expect(axis < 2 || (x[axis] <= most && w[axis] <= most),
                   "a spatial extent must be below 2^31");
        }
        check_options(op, options);

        batch = x[0];
        groups = options.groups;
        expect(groups > 0 && w[0] % groups == 0, "groups, which is ", groups,
               ", must divide w's first extent");
        in_channels = w[1];
        out_channels = w[0] / groups;
        if (is_transposed) {
            expect(x[1] == w[0],
                   "x's channels, along axis 1, must match w [in, out / groups, kernel...]");
        } else {
            expect(x[1] % groups == 0 && x[1] / groups == w[1],
                   "x's channels, along axis 1, must match w [out, in / groups, kernel...] with "
                   "groups = ",
                   groups);
        }
        for (int i = 0; i < rank_; ++i) {
            conv_axis& axis = axes[3 - rank_ + i];
            axis = resolve(options, i, x[2 + i], w[2 + i]);
            expect(axis.input > 0 && axis.output > 0,
                   is_transposed ? "the padding must leave some of the result"
                                 : "the dilated kernel must fit in the padded input",
                   " along axis ", 2 + i);
        }
    }

    any_dims result_shape() const {
        any_dims shape{batch, groups * (is_transposed_ ? in_channels : out_channels)};
        for (int axis = 3 - rank_; axis < 3; ++axis)
            shape = shape.followed_by(is_transposed_ ? axes[axis].input : axes[axis].output);
        return shape;
    }

    /// `options` with paddings that take each of the two images to the other's very shape, in both
    /// directions. Where the stride leaves input over, the padding at the end is negative.
    conv_options reversible(conv_options options) const {
        any_dims before;
        any_dims after;
        for (int i = 3 - rank_; i < 3; ++i) {
            before = before.followed_by(axes[i].padding);
            after = after.followed_by(overhang(axes[i]) - axes[i].padding);
        }
        options.padding = before;
        options.padding_end = after;
        options.output_padding = 0;
        options.auto_pad = auto_pad::none;
        return options;
    }

private:
    static constexpr index_t most = largest_image_extent;

    /// How much more than the input the windows cover.
    static index_t overhang(const conv_axis& axis) {
        return (axis.output - 1) * axis.stride + axis.window() - axis.input;
    }

    void check_options(const char* op, const conv_options& options) const {
        const auto check_range = [&](const char* name, const per_axis& given, index_t least,
                                     index_t top) {
            const any_dims& numbers = given.numbers();
            if (!given.fits(rank_))
                fail(op, name, " needs 1 number or ", rank_, ", one for each spatial axis, not ",
                     numbers);
            for (int i = 0; i < rank_; ++i) {
                if (given[i] < least || given[i] > top)
                    fail(op, name, " must lie in [", least, ", ", top, "], but is ", numbers);
            }
        };
        const index_t most_padding = options.auto_pad == auto_pad::none ? most : 0;
        check_range("stride", options.stride, 1, most);
        check_range("dilation", options.dilation, 1, most);
        check_range(most_padding > 0 ? "padding" : "with auto_pad, padding", options.padding, 0,
                    most_padding);
        if (options.padding_end) {
            check_range(most_padding > 0 ? "padding_end" : "with auto_pad, padding_end",
                        *options.padding_end, -most_padding, most_padding);
        }
        check_range(is_transposed_ ? "output_padding" : "unless it is transposed, output_padding",
                    options.output_padding, 0, is_transposed_ ? most : 0);
    }

    conv_axis resolve(const conv_options& options, int i, index_t extent, index_t taps) const {
        conv_axis axis{
            extent, extent, taps, options.stride[i], options.dilation[i], options.padding[i]};
        const index_t padding = axis.padding + options.padding_end.value_or(options.padding)[i];
        const bool is_same = options.auto_pad != auto_pad::none;
        if (is_transposed_) {
            axis.input = is_same ? extent * axis.stride
                                 : (extent - 1) * axis.stride + axis.window() - padding +
                                       options.output_padding[i];
        } else if (is_same) {
            axis.output = ceil_div(extent, axis.stride);
        } else {
            const index_t room = extent + padding - axis.window();
            axis.output = room < 0 ? 0 : room / axis.stride + 1;
        }
        if (is_same) {
            const index_t total = std::max<index_t>(overhang(axis) + options.output_padding[i], 0);
            axis.padding = (total + (options.auto_pad == auto_pad::same_lower ? 1 : 0)) / 2;
        }
        return axis;
    }

    int rank_; // the number of spatial axes
    bool is_transposed_;
};

/// Checks the epilogue's operands, which may be absent.
inline void check_conv_epilogue(const char* op, const any_dims& result, const spec& bias,
                                const spec& addend) {
    if (bias.present() && !bias.has_shape({result[1]}))
        fail(op, "the result ", result, " needs a bias of [", result[1], "], not ", bias.shape());
    if (addend.present()) check_broadcast(concat(op, ": the addend").c_str(), addend, result);
}

/// The part of a convolution that its weights tell.
inline conv_shape filter_shape(const char* op, const any_dims& w, index_t groups) {
    if (w.rank < 3 || w.rank > 5 || groups < 1 || w[0] % groups != 0) {
        fail(op, "w must be [out, in / groups, 1 to 3 spatial axes], and groups, which is ", groups,
             ", must divide out, but w is ", w);
    }
    return conv_geometry(op, {.groups = groups}, w.with(1, w[1] * groups), w, false);
}

} // namespace tessel::detail
