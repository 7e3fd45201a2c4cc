// 3x3 convolutions of stride 1 in float by Winograd's F(4x4, 3x3), with a quarter of the
// multiplies.
//
// A task transforms a block of tiles into 36 matrices of [tile][channel], multiplies each by the
// matching matrix of the transformed filter on GEMM's microkernel, and transforms the products
// back. All of that stays in L2. The transformed filter is four times the size of the packed one,
// and reading it from memory would take longer than computing it. It is therefore never kept: a
// small one is made once for each call, and a large one in parts, by the task that is about to use
// them.
#pragma once

#include <tessel/backend/cpu/conv/filters.hpp>
#include <tessel/backend/cpu/conv/lookahead.hpp>
#include <tessel/backend/cpu/conv/winograd_transforms.hpp>
#include <tessel/backend/cpu/gemm/shared_kernels.hpp>

#include <array>
#include <bit>

namespace tessel::detail::host::inline TESSEL_BUILD::winograd {

inline constexpr index_t points = 36;

/// The channels of a part of the filter along each axis. Panels are at most this wide.
inline constexpr index_t part_channels = 64;

inline index_t tile_count(const conv_shape& shape) {
    return shape.batch * ceil_div(shape.axes[1].output, 4) * ceil_div(shape.axes[2].output, 4);
}

/// Whether the algorithm can take the shape, and is expected to beat the implicit GEMM by a fifth.
inline bool suits(const conv_shape& shape) {
    const auto& [depth, height, width] = shape.axes;
    const auto fits = [](const conv_axis& axis) {
        return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    if (!fits(height) || !fits(width) || depth.taps != 1 || depth.input != 1 || depth.output != 1 ||
        depth.padding != 0 || shape.groups != 1 || shape.in_channels % 16 != 0 ||
        shape.out_channels % 16 != 0)
        return false;
    // Costs are in multiply-adds for each pair of channels. A transform takes about 300 of them.
    constexpr index_t transform_cost = 300;
    const index_t tile_cost =
        points + transform_cost / shape.in_channels + transform_cost / shape.out_channels;
    return tile_count(shape) * tile_cost + transform_cost < 7 * shape.batch * shape.out_pixels();
}

/// 36 row-major matrices in scratch, one for each point of a transformed tile.
struct matrices {
    float* data;
    index_t rows;
    index_t columns;

    /// The extra cache line keeps the 36 stores of a transform out of each other's cache sets.
    index_t stride() const { return rows * columns + cache_line / index_t{sizeof(float)}; }
    index_t elements() const { return points * stride(); }
    float* operator[](index_t point) const { return data + point * stride(); }

    template <class T = float>
    square<T> row(index_t i) const {
        return {data, 6 * stride(), stride(), i * columns};
    }
};

/// The square of `side` pixels of an image that belongs to a tile. `strides` are those of the
/// batch, the rows and the columns.
template <class T>
square<T> tile_in(T* image, const conv_shape& shape, index_t tile, int side,
                  const std::array<index_t, 3>& strides) {
    const conv_axis& height = shape.axes[1];
    const conv_axis& width = shape.axes[2];
    const bool is_source = side == 6;
    const index_t across = ceil_div(width.output, 4);
    const index_t down = ceil_div(height.output, 4);
    const index_t y = tile / across % down * 4 - (is_source ? height.padding : 0);
    const index_t x = tile % across * 4 - (is_source ? width.padding : 0);
    const inner_range rows(y, 1, side, is_source ? height.input : height.output);
    const inner_range columns(x, 1, side, is_source ? width.input : width.output);
    const auto bits = [](index_t begin, index_t end) {
        return (std::uint64_t{1} << end) - (std::uint64_t{1} << begin);
    };
    constexpr std::uint64_t each_row = 0x010101010101;
    return {image, strides[1], strides[2],
            tile / across / down * strides[0] + y * strides[1] + x * strides[2],
            bits(8 * rows.begin, 8 * rows.end) & bits(columns.begin, columns.end) * each_row};
}

/// Transforms the source's tiles from `first` on, in the channels that start at `source`.
inline void transform_source(const matrices& to, const float* source, const conv_shape& shape,
                             index_t first) {
    const index_t pixel = shape.in_channels;
    const std::array strides{shape.in_pixels() * pixel, shape.axes[2].input * pixel, pixel};
    for (index_t i = 0; i < to.rows; ++i)
        transform<source_transform>(to.row(i), tile_in(source, shape, first + i, 6, strides),
                                    to.columns);
}

/// The rows of an image that tiles [first, end) are the first to reach.
inline lookahead rows_of_tiles(const float* image, const conv_shape& shape, bool is_source,
                               index_t first, index_t end, index_t steps) {
    const conv_axis& height = shape.axes[1];
    const index_t rows = is_source ? height.input : height.output;
    const index_t row_bytes = 4 * (is_source ? shape.axes[2].input * shape.in_channels
                                             : shape.axes[2].output * shape.out_channels);
    const auto reached = [&](index_t tiles) {
        const index_t bands = ceil_div(tiles, ceil_div(shape.axes[2].output, 4));
        const index_t down = ceil_div(height.output, 4);
        return (bands / down * rows + std::min(bands % down * 4 + (is_source ? 1 : 0), rows)) *
               row_bytes;
    };
    return {image, reached(first), reached(end), steps};
}

/// c = a b, or c += a b, at each point. b and c are at most one panel wide. `a` starts at this
/// offset in its matrices, and is read with these strides.
inline void multiply(const tile_table<float>& tiles, const matrices& c, const matrices& a,
                     const matrix<const float>& part, const matrices& b, bool accumulates,
                     image_lookahead& ahead) {
    const index_t vectors = panel_format::of<float>().vectors_in(c.columns);
    tile<float> t{};
    t.alpha = 1;
    t.beta = accumulates ? 1 : 0;
    t.depth = b.rows;
    t.b_step = b.columns;
    for (index_t point = 0; point < points; ++point) {
        ahead.step();
        t.b = b[point];
        for (index_t row = 0; row < c.rows; row += t.rows * t.repeats) {
            t.rows = tiles.height(c.rows - row);
            t.repeats = t.rows == tiles.most_rows ? tiles.full_height_tiles(c.rows - row) : 1;
            t.set_a(part.at(0, row, 0) + point * a.stride(), part.row_stride, part.column_stride);
            t.set_c(c[point] + row * c.columns, c.columns);
            tiles.sized(t.rows, vectors)(t);
        }
    }
}

template <class T>
class convolution {
public:
    /// `filter` is the packed weights.
    convolution(const conv_pass<T>& p, const T* filter)
        : p_(p), filter_(filter), width_(panel_format::of<T>().width), tiles_(tile_count(p)),
          panels_(ceil_div(p.out_channels, width_)), parts_(ceil_div(p.in_channels, part_channels)),
          threads_(threads_for(work_of(p) / 4)) {
        const index_t l2 = l2_cache_bytes();
        const index_t channel_bytes = points * index_t{sizeof(T)};
        keeps_filter_ = channel_bytes * p.in_channels * p.out_channels <= l2 * 5 / 8;
        // A task that transforms the filter takes all the tiles that fit, to spread that cost.
        const index_t room = (keeps_filter_ ? l2 / 6 : l2 * 3 / 4) / channel_bytes;
        const index_t most =
            std::max<index_t>(room / (p.in_channels + width_), keeps_filter_ ? 12 : 18);
        blocks_ = ceil_div(tiles_, most);
        if (keeps_filter_ || blocks_ >= threads_)
            blocks_ = std::min(round_up(blocks_, threads_), tiles_);
        shares_ = std::min(ceil_div(threads_, blocks_), panels_);

        const index_t rows = ceil_div(tiles_, blocks_);
        part_size_ = matrices{nullptr, std::min(p.in_channels, part_channels),
                              std::min(p.out_channels, width_)}
                         .elements();
        scratch_layout layout;
        source_at_ = layout.add<T>(matrices{nullptr, rows, p.in_channels}.elements());
        products_at_ = layout.add<T>(matrices{nullptr, rows, width_}.elements());
        filter_at_ = layout.add<T>(keeps_filter_ ? 0 : part_size_);
        thread_bytes_ = layout.bytes();
    }

    index_t scratch_bytes() const {
        const index_t kept = keeps_filter_ ? panels_ * parts_ * part_size_ : 0;
        return threads_ * thread_bytes_ + kept * index_t{sizeof(T)};
    }

    void run(void* scratch) const {
        T* const kept = part_at<T>(scratch, threads_ * thread_bytes_);
        parallel_tasks(keeps_filter_ ? panels_ * parts_ : 0, threads_, [&](index_t task, int) {
            transform_filter(kept + task * part_size_, task / parts_, task % parts_);
        });
        parallel_tasks(blocks_ * shares_, threads_, [&](index_t task, int thread) {
            run_task(task / shares_, task % shares_, kept,
                     part_at<std::byte>(scratch, thread * thread_bytes_));
        });
    }

private:
    matrices filter_part(T* data, index_t panel, index_t part) const {
        return {data, std::min(part_channels, p_.in_channels - part * part_channels),
                std::min(width_, p_.out_channels - panel * width_)};
    }

    void transform_filter(T* data, index_t panel, index_t part) const {
        const matrices to = filter_part(data, panel, part);
        const index_t tap = p_.in_channels * to.columns;
        const index_t first = panel * width_ * patch_length(p_) + part * part_channels * to.columns;
        transform<filter_transform>(to.row(0), {filter_, tap, 3 * tap, first},
                                    to.rows * to.columns);
    }

    void run_task(index_t block, index_t share, T* kept, void* scratch) const {
        const index_t first = tiles_ * block / blocks_;
        const index_t rows = tiles_ * (block + 1) / blocks_ - first;
        const matrices source{part_at<T>(scratch, source_at_), rows, p_.in_channels};
        transform_source(source, p_.source, p_, first);
        image_lookahead ahead;
        if (keeps_filter_ && p_.has_even_result() && !stays_in_l2(p_, sizeof(T), threads_)) {
            const index_t steps = parts_ * points;
            ahead = {
                rows_of_tiles(p_.source, p_, true, first + rows, first + 2 * rows, panels_ * steps),
                rows_of_tiles(p_.result, p_, false, first, first + rows, panels_ * steps)};
        }
        for (index_t panel = panels_ * share / shares_; panel < panels_ * (share + 1) / shares_;
             ++panel) {
            const matrices products{part_at<T>(scratch, products_at_), rows,
                                    std::min(width_, p_.out_channels - panel * width_)};
            for (index_t part = 0; part < parts_; ++part) {
                T* const transformed = keeps_filter_ ? kept + (panel * parts_ + part) * part_size_
                                                     : part_at<T>(scratch, filter_at_);
                if (!keeps_filter_) transform_filter(transformed, panel, part);
                multiply(*multiply_add_microkernel<T>().tiles, products, source,
                         {source.data + part * part_channels, source.columns, 1, 0},
                         filter_part(transformed, panel, part), part > 0, ahead);
            }
            store_results(products, first, panel * width_);
        }
    }

    void store_results(const matrices& products, index_t first, index_t channel) const {
        const result_epilogue last{p_.bias != nullptr ? p_.bias + channel : nullptr,
                                   p_.addend != nullptr ? p_.addend + channel : nullptr,
                                   is_activation<relu>(p_.activation) ? 0 : -infinity<T>};
        const std::array strides{p_.result_strides[0], p_.result_strides[2], p_.result_strides[3]};
        const bool needs_more = finishing_for<T, T>(p_.activation) == finishing::more;
        for (index_t i = 0; i < products.rows; ++i) {
            const square<T> to = tile_in(p_.result + channel, p_, first + i, 4, strides);
            transform<result_transform>(to, products.row<const T>(i), products.columns, last);
            for (int y = 0; needs_more && to.has(y, 0); ++y) {
                const matrix<T> line{to.data + to.offset(y, 0), to.column_stride, 1, 0};
                finish_for<T, T>(p_.activation)(&p_.activation, in_bytes(line),
                                                {line.data, line.row_stride, 1,
                                                 std::popcount(to.inside & 0xff),
                                                 products.columns});
            }
        }
    }

    conv_pass<T> p_;
    const T* filter_;
    index_t width_; // of a panel
    index_t tiles_;
    index_t panels_; // of the filter's output channels
    index_t parts_;  // of its input channels
    int threads_;
    bool keeps_filter_;
    index_t blocks_; // of tiles
    index_t shares_; // of panels, if the blocks are fewer than the threads
    index_t part_size_;
    // The offsets of the parts of each thread's scratch, and its size.
    index_t source_at_;
    index_t products_at_;
    index_t filter_at_;
    index_t thread_bytes_;
};

/// The gradient of the weights. A task sums one part of the filter over a share of the tiles.
template <class T>
class gradient {
public:
    explicit gradient(const filter_gradient_problem<T>& p)
        : p_(p), width_(panel_format::of<T>().width), tiles_(tile_count(p)),
          panels_(ceil_div(p.out_channels, width_)), parts_(ceil_div(p.in_channels, part_channels)),
          shares_(gradient_shares(p, ceil_div(tiles_, 2 * block_tiles))),
          threads_(threads_for(work_of(p) / 4)) {
        scratch_layout layout;
        source_at_ = layout.add<T>(matrices{nullptr, block_tiles, part_channels}.elements());
        dy_at_ = layout.add<T>(matrices{nullptr, block_tiles, width_}.elements());
        products_at_ = layout.add<T>(matrices{nullptr, part_channels, width_}.elements());
        thread_bytes_ = layout.bytes();
    }

    index_t scratch_bytes() const {
        return threads_ * thread_bytes_ + shares_ * filter_size(p_) * index_t{sizeof(T)};
    }

    void run(void* scratch) const {
        T* const sums = part_at<T>(scratch, threads_ * thread_bytes_);
        parallel_tasks(shares_ * parts_ * panels_, threads_, [&](index_t task, int thread) {
            const index_t share = task / panels_ / parts_;
            run_task(share, task / panels_ % parts_ * part_channels, task % panels_ * width_,
                     sums + share * filter_size(p_),
                     part_at<std::byte>(scratch, thread * thread_bytes_));
        });
        store_gradient(p_, in_patch_order(p_, sums, 1, p_.out_channels), shares_);
    }

private:
    static constexpr index_t block_tiles = 48;

    void run_task(index_t share, index_t in, index_t out, T* sums, void* scratch) const {
        const index_t outs = p_.out_channels;
        const matrices products{part_at<T>(scratch, products_at_),
                                std::min(part_channels, p_.in_channels - in),
                                std::min(width_, outs - out)};
        const std::array strides{p_.out_pixels() * outs, p_.axes[2].output * outs, outs};
        const index_t begin = tiles_ * share / shares_;
        const index_t end = tiles_ * (share + 1) / shares_;
        const index_t step = even_part(end - begin, block_tiles, 1);
        for (index_t first = begin; first < end; first += step) {
            const index_t rows = std::min(step, end - first);
            const matrices source{part_at<T>(scratch, source_at_), rows, products.rows};
            const matrices dy{part_at<T>(scratch, dy_at_), rows, products.columns};
            transform_source(source, p_.x + in, p_, first);
            for (index_t i = 0; i < rows; ++i) {
                transform<result_gradient_transform>(
                    dy.row(i), tile_in(p_.dy + out, p_, first + i, 4, strides), dy.columns);
            }
            image_lookahead ahead;
            if (parts_ * panels_ == 1) { // or most of each row would belong to other tasks
                ahead = {rows_of_tiles(p_.x, p_, true, first + rows, first + 2 * rows, points),
                         rows_of_tiles(p_.dy, p_, false, first + rows, first + 2 * rows, points)};
            }
            multiply(*multiply_add_microkernel<T>().tiles, products, source,
                     {source.data, 1, source.columns, 0}, dy, first > begin, ahead);
        }
        const index_t tap = p_.in_channels * outs;
        for (index_t i = 0; i < products.rows; ++i) {
            transform<filter_gradient_transform>({sums, tap, 3 * tap, (in + i) * outs + out},
                                                 products.row<const T>(i), products.columns);
        }
    }

    filter_gradient_problem<T> p_;
    index_t width_;
    index_t tiles_;
    index_t panels_;
    index_t parts_;
    index_t shares_;
    int threads_;
    index_t source_at_;
    index_t dy_at_;
    index_t products_at_;
    index_t thread_bytes_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::winograd
