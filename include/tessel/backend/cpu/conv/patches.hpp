// The left-hand matrix of a convolution's GEMM, which has a row for each pixel of the result: the
// patch of the source under its window. Only one cache-sized block of it exists at a time.
//
// A patch is ordered [width tap][depth tap][height tap][channel], so it is a run of the window's
// columns. Neighbouring patches have most of those in common, so the rows of the matrix can overlap
// in memory, and a 3x3 kernel copies each input 3 times, where im2col would copy it 9 times. This
// is Cho and Brand's memory-efficient convolution. Its price is a few unused rows between two
// lines.
#pragma once

#include <tessel/backend/cpu/conv/pass.hpp>
#include <tessel/backend/cpu/gemm/blocking.hpp>

#include <cstddef>
#include <cstring>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Consecutive pixels of the result, which are numbered across the whole batch.
struct pixel_range {
    index_t first;
    index_t count;
};

/// Some whole lines of the result, or a part of one line.
struct pixel_block {
    index_t line;
    index_t lines;
    index_t column;
    index_t columns;

    pixel_range pixels(const conv_shape& shape) const {
        return {line * shape.axes[2].output + column, lines * columns};
    }
};

/// Cuts the result into blocks of about `pixels`. All but the last have the shape of the first or,
/// where lines are cut, of the last.
class block_grid {
public:
    block_grid(const conv_shape& shape, index_t pixels)
        : all_lines_(line_count(shape)), width_(shape.axes[2].output),
          lines_(even_part(all_lines_, std::max<index_t>(pixels / width_, 1), 1)),
          columns_(width_ <= 2 * pixels ? width_ : even_part(width_, pixels, 1)),
          per_line_(ceil_div(width_, columns_)) {}

    index_t count() const { return ceil_div(all_lines_, lines_) * per_line_; }
    pixel_block first() const { return (*this)[0]; }
    pixel_block last() const { return (*this)[count() - 1]; }

    pixel_block operator[](index_t index) const {
        const index_t line = index / per_line_ * lines_;
        const index_t column = index % per_line_ * columns_;
        return {line, std::min(lines_, all_lines_ - line), column,
                std::min(columns_, width_ - column)};
    }

private:
    index_t all_lines_;
    index_t width_;
    index_t lines_;
    index_t columns_;
    index_t per_line_;
};

/// Copies `count` pieces of `bytes` each. Steps are in bytes.
struct copy_pieces_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(std::byte* to, index_t to_step, const std::byte* from,
                                       index_t from_step, index_t count, index_t bytes) {
        in_units<Isa::vector_bytes>(to, to_step, from, from_step, count, bytes);
    }

private:
    /// Moves the widest unit that fits a piece. The last unit overlaps the one before it.
    template <int Unit>
    TESSEL_HOST_INLINE static void in_units(std::byte* to, index_t to_step, const std::byte* from,
                                            index_t from_step, index_t count, index_t bytes) {
        if constexpr (Unit > 2) {
            if (bytes < Unit) return in_units<Unit / 2>(to, to_step, from, from_step, count, bytes);
        }
        using unit = typename vector_of<std::uint16_t, Unit / 2>::stored;
        const auto move = [=](index_t piece, index_t byte) {
            reinterpret_cast<unit*>(to + piece * to_step + byte)->value =
                reinterpret_cast<const unit*>(from + piece * from_step + byte)->value;
        };
        if (bytes == Unit) {
            for (index_t piece = 0; piece < count; ++piece) move(piece, 0);
        } else if (bytes <= index_t{2} * Unit) {
            for (index_t piece = 0; piece < count; ++piece) {
                move(piece, 0);
                move(piece, bytes - Unit);
            }
        } else {
            for (index_t piece = 0; piece < count; ++piece) {
                for (index_t byte = 0; byte < bytes - Unit; byte += Unit) move(piece, byte);
                move(piece, bytes - Unit);
            }
        }
    }
};

/// The same for elements, with strides in elements.
template <class T>
void copy_pieces(T* to, index_t to_stride, const T* from, index_t from_stride, index_t count,
                 index_t length) {
    constexpr index_t size = sizeof(T);
    best_kernel<copy_pieces_kernel>()(reinterpret_cast<std::byte*>(to), to_stride * size,
                                      reinterpret_cast<const std::byte*>(from), from_stride * size,
                                      count, length * size);
}

/// The length of a patch of one group.
inline index_t patch_length(const conv_shape& shape) { return shape.taps() * shape.in_channels; }

/// In multiply-adds, with 8 more for storing each result.
inline double work_of(const conv_shape& shape) {
    return static_cast<double>(shape.batch * shape.out_pixels() * shape.groups *
                               shape.out_channels) *
           static_cast<double>(patch_length(shape) + 8);
}

/// Whether each patch is just the source's pixel of the same number.
inline bool is_pointwise(const conv_shape& shape) {
    return std::all_of(std::begin(shape.axes), std::end(shape.axes), [](const conv_axis& axis) {
        return axis.taps == 1 && axis.padding == 0 && axis.input == axis.output &&
               (axis.stride == 1 || axis.input == 1);
    });
}

/// The strides of weights that are stored as one matrix for each group, with patches along one
/// axis.
template <class T>
filter_view<T> in_patch_order(const conv_shape& shape, T* data, index_t out_stride,
                              index_t in_stride) {
    const index_t tap = shape.in_channels * in_stride;
    return {data,
            patch_length(shape) * shape.out_channels,
            out_stride,
            in_stride,
            {shape.axes[1].taps * tap, tap, tap_rows(shape) * tap}};
}

class patch_matrix {
public:
    static bool can_overlap(const conv_axis& width) {
        return width.dilation == 1 && width.taps > width.stride;
    }

    /// The unused rows between two lines if patches overlap.
    static index_t gap_of(const conv_axis& width) { return (width.taps - 1) / width.stride; }

    patch_matrix(const conv_shape& shape, bool overlaps)
        : shape_(shape), overlaps_(overlaps), gap_(overlaps ? gap_of(shape.axes[2]) : 0),
          column_length_(tap_rows(shape) * shape.in_channels),
          row_stride_(column_length_ * (overlaps ? shape.axes[2].stride : shape.axes[2].taps)) {}

    index_t row_stride() const { return row_stride_; }
    index_t rows_per_line(const pixel_block& block) const { return block.columns + gap_; }
    index_t rows(const pixel_block& block) const {
        return block.lines * rows_per_line(block) - gap_;
    }
    index_t elements(const pixel_block& block) const { return (rows(block) + gap_) * row_stride_; }

    /// Writes lines [begin, end) of the block. `source` starts at the group's first channel.
    template <class T>
    void gather(T* matrix, const T* source, const pixel_block& block, index_t begin,
                index_t end) const {
        const conv_axis& width = shape_.axes[2];
        const index_t channels = shape_.in_channels;
        const index_t pixel_stride = shape_.groups * channels;
        const index_t count = overlaps_ ? rows_per_line(block) * width.stride : block.columns;
        const index_t step = overlaps_ ? 1 : width.stride;
        const index_t to_stride = overlaps_ ? column_length_ : row_stride_;
        const auto zero = [=](T* to, index_t first, index_t last) {
            for (index_t i = first; i < last; ++i) std::fill_n(to + i * to_stride, channels, T{});
        };
        for (index_t tap = 0; tap < (overlaps_ ? 1 : width.taps); ++tap) {
            const index_t x = block.column * width.stride + tap * width.dilation - width.padding;
            const inner_range inner(x, step, count, width.input);
            line_position line(shape_, block.line + begin);
            for (index_t i = begin; i < end; ++i, line.advance(shape_)) {
                T* to = matrix + i * rows_per_line(block) * row_stride_ + tap * column_length_;
                for (index_t z = 0; z < shape_.axes[0].taps; ++z) {
                    for (index_t y = 0; y < shape_.axes[1].taps; ++y, to += channels) {
                        const index_t pixel = line.source_pixel(shape_, z, y);
                        if (pixel < 0 || inner.begin == inner.end) {
                            zero(to, 0, count);
                            continue;
                        }
                        zero(to, 0, inner.begin);
                        copy_pieces(to + inner.begin * to_stride, to_stride,
                                    source + (pixel + x + inner.begin * step) * pixel_stride,
                                    step * pixel_stride, inner.end - inner.begin, channels);
                        zero(to, inner.end, count);
                    }
                }
            }
        }
    }

    /// The same for the whole block, on the threads that are idle.
    template <class T>
    void gather(T* matrix, const T* source, const pixel_block& block) const {
        const index_t line_length = std::max<index_t>(rows_per_line(block) * row_stride_, 1);
        parallel_ranges(
            block.lines, ceil_div(2 * task_elements, line_length),
            [&](index_t begin, index_t end) { gather(matrix, source, block, begin, end); });
    }

private:
    conv_shape shape_;
    bool overlaps_;
    index_t gap_;
    index_t column_length_;
    index_t row_stride_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
