// The two tables through which the tiles of direct_tiles.hpp find the patches of a block of pixels.
//
// Floats with no padding are read where they lie. Otherwise the rows under each line are first
// copied, as floats and with their zeros, in the order [line][row of the window][pixel][channel].
#pragma once

#include <tessel/backend/cpu/conv/filters.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Whether the result fills a vector, and the rows that would be copied are not mostly gaps.
inline bool suits_direct_tiles(const conv_shape& shape) {
    const conv_axis& width = shape.axes[2];
    return shape.taps() > 0 && shape.out_channels >= panel_format::of<float>().lanes &&
           width.stride <= 4 * width.taps && width.window() <= 4 * width.taps * width.output;
}

template <class T>
class patch_table {
public:
    /// Adds its parts to each thread's scratch, for blocks of at most `pixels`.
    patch_table(const conv_shape& shape, index_t pixels, scratch_layout& layout)
        : shape_(shape), copies_(!std::same_as<T, float> || has_padding()),
          has_fixed_starts_(!copies_ && is_pointwise(shape)), most_pixels_(pixels),
          pixel_stride_(shape.in_channels * (copies_ ? 1 : shape.groups)),
          row_length_(span_of(std::min(pixels, shape.axes[2].output)) * shape.in_channels),
          starts_at_(layout.add<index_t>(pixels)),
          offsets_at_(layout.add<index_t>(patch_length(shape))),
          rows_at_(layout.add<float>(copies_ ? most_lines(pixels) * tap_rows(shape) * row_length_
                                             : 0)) {}

    index_t* starts(void* scratch) const { return part_at<index_t>(scratch, starts_at_); }
    index_t* offsets(void* scratch) const { return part_at<index_t>(scratch, offsets_at_); }

    /// What the block's tables count from.
    const float* elements(void* scratch, const T* source, const pixel_range& block,
                          index_t group) const {
        if (copies_) return part_at<float>(scratch, rows_at_);
        return reinterpret_cast<const float*>(source) + group * shape_.in_channels +
               (has_fixed_starts_ ? block.first * pixel_stride_ : 0);
    }

    /// Lists what is the same for every block.
    void initialize(void* scratch) const {
        if (has_fixed_starts_) {
            index_t* const start = starts(scratch);
            for (index_t i = 0, count = most_pixels_, step = pixel_stride_; i < count; ++i)
                start[i] = i * step;
        }
        const auto& [depth, height, width] = shape_.axes;
        index_t* next = offsets(scratch);
        for (index_t tap = 0; tap < width.taps; ++tap) {
            for (index_t row = 0; row < tap_rows(shape_); ++row, next += shape_.in_channels) {
                const index_t y = row / height.taps * depth.dilation * height.input +
                                  row % height.taps * height.dilation;
                const index_t first = copies_ ? row * row_length_ : y * width.input * pixel_stride_;
                std::iota(next, next + shape_.in_channels,
                          first + tap * width.dilation * pixel_stride_);
            }
        }
    }

    /// Lists the block's starts, and copies its rows if need be.
    void prepare(void* scratch, const T* source, const pixel_range& block, index_t group) const {
        if (has_fixed_starts_) return;
        const conv_axis& width = shape_.axes[2];
        const index_t step = width.stride * pixel_stride_;
        const index_t channel = group * shape_.in_channels;
        index_t* next = starts(scratch);
        line_position line(shape_, block.first / width.output);
        index_t column = block.first % width.output;
        for (index_t i = 0, left = block.count; left > 0; ++i, column = 0, line.advance(shape_)) {
            const index_t columns = std::min(left, width.output - column);
            const index_t x = column * width.stride - width.padding;
            index_t start = copies_ ? i * tap_rows(shape_) * row_length_
                                    : (line.source_pixel(shape_, 0, 0) + x) * pixel_stride_;
            if (copies_)
                copy_rows(part_at<float>(scratch, rows_at_) + start, source + channel, line, x,
                          span_of(columns));
            for (index_t j = 0; j < columns; ++j, start += step) *next++ = start;
            left -= columns;
        }
    }

private:
    /// The columns of the source under so many of the result.
    index_t span_of(index_t columns) const {
        return (columns - 1) * shape_.axes[2].stride + shape_.axes[2].window();
    }

    /// A block may start at the last pixel of a line.
    index_t most_lines(index_t pixels) const {
        return std::min(1 + ceil_div(pixels - 1, shape_.axes[2].output), line_count(shape_));
    }

    bool has_padding() const {
        return std::any_of(std::begin(shape_.axes), std::end(shape_.axes),
                           [](const conv_axis& axis) {
                               return axis.padding != 0 ||
                                      (axis.output - 1) * axis.stride + axis.window() > axis.input;
                           });
    }

    /// Copies `span` columns of each row, from the source's column `x` on.
    void copy_rows(float* to, const T* source, const line_position& line, index_t x,
                   index_t span) const {
        const inner_range inner(x, 1, span, shape_.axes[2].input);
        const index_t channels = shape_.in_channels;
        const index_t stride = shape_.groups * channels;
        const index_t count = inner.end - inner.begin;
        const index_t pieces = shape_.groups == 1 ? 1 : count; // of adjacent elements
        const index_t length = shape_.groups == 1 ? count * channels : channels;
        for (index_t z = 0; z < shape_.axes[0].taps; ++z) {
            for (index_t y = 0; y < shape_.axes[1].taps; ++y, to += row_length_) {
                const index_t pixel = line.source_pixel(shape_, z, y);
                if (pixel < 0 || count == 0) {
                    std::fill_n(to, span * channels, 0.0F);
                    continue;
                }
                const T* const from = source + (pixel + x + inner.begin) * stride;
                float* const first = to + inner.begin * channels;
                std::fill(to, first, 0.0F);
                if constexpr (std::same_as<T, float>) {
                    copy_pieces(first, channels, from, stride, pieces, length);
                } else {
                    best_kernel<copy_block_kernel<float, T>>()(first, channels,
                                                               {from, stride, 1, pieces, length});
                }
                std::fill(to + inner.end * channels, to + span * channels, 0.0F);
            }
        }
    }

    conv_shape shape_;
    bool copies_;
    bool has_fixed_starts_;
    index_t most_pixels_;
    index_t pixel_stride_;
    index_t row_length_; // of a copied row
    index_t starts_at_;
    index_t offsets_at_;
    index_t rows_at_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
