// Depthwise convolution, in which each channel has a kernel of its own. It has too little
// arithmetic for a GEMM, and is limited by its loads.
//
// A task takes a slab of the channels and a run of the columns, and walks down some lines. It keeps
// one strip for each row of the window (see depthwise_kernels.hpp), and replaces only those that
// the window has left, so it reads each input once. The slab is as wide as L1 allows.
#pragma once

#include <tessel/backend/cpu/conv/depthwise_kernels.hpp>
#include <tessel/backend/cpu/conv/implicit_gemm.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::depthwise {

inline bool is_depthwise(const conv_shape& shape) {
    return shape.groups > 1 && shape.in_channels == 1 && shape.out_channels == 1;
}

/// A window that is very large, or mostly gaps, is left to the implicit GEMM.
inline bool suits(const conv_shape& shape) {
    constexpr index_t longest_strip = 4096;
    const conv_axis& width = shape.axes[2];
    return is_depthwise(shape) && shape.taps() > 0 && tap_rows(shape) <= most_tap_rows &&
           tile_pixels * width.stride + width.window() <= longest_strip;
}

/// How the channels and the columns are cut.
struct slab_plan {
    index_t columns;
    index_t channels; // a multiple of the vector's length
    index_t runs;     // of columns
    index_t slabs;
    index_t strip_length;

    explicit slab_plan(const conv_shape& shape) {
        constexpr index_t floats_in_l1 = 6 << 10;
        const conv_axis& width = shape.axes[2];
        const index_t lanes = panel_format::of<float>().lanes;
        const index_t room = floats_in_l1 / tap_rows(shape);
        const index_t fitting = room / round_up(shape.groups, lanes) / width.stride;
        columns = even_part(width.output, std::max<index_t>(fitting, 4 * tile_pixels), tile_pixels);
        strip_length = (columns - 1) * width.stride + width.window();
        channels = even_part(shape.groups,
                             std::max(room / strip_length / lanes, index_t{1}) * lanes, lanes);
        runs = ceil_div(width.output, columns);
        slabs = ceil_div(shape.groups, channels);
    }

    index_t strip_size() const { return strip_length * channels; }
};

/// The strips under a window that slides down one run of columns.
template <class T>
class sliding_window {
public:
    sliding_window(const conv_shape& shape, const slab_plan& plan, const T* source, index_t channel,
                   index_t column, float* strips, float* weights)
        : shape_(shape), source_(source + channel), strips_(strips), strip_size_(plan.strip_size()),
          first_(column * shape.axes[2].stride - shape.axes[2].padding),
          inner_(first_, 1, plan.strip_length, shape.axes[2].input) {
        job_.strip_length = plan.strip_length;
        job_.width = shape.axes[2];
        job_.columns = std::min(plan.columns, shape.axes[2].output - column);
        job_.channels = std::min(plan.channels, shape.groups - channel);
        job_.weights = weights;
        job_.weight_stride = plan.channels;
        std::fill_n(held_, tap_rows(shape), -1);
        if (inner_.end - inner_.begin < plan.strip_length)
            std::fill_n(strips, tap_rows(shape) * strip_size_, 0.0F);
    }

    /// Moves the window over a line. Rows that are padding are left out of the job.
    const line_job& at(const line_position& line) {
        const conv_axis& height = shape_.axes[1];
        // A row keeps its place in the ring for as long as the window covers it.
        index_t place = line.row * height.stride / height.dilation % height.taps;
        job_.row_count = 0;
        for (index_t z = 0; z < shape_.axes[0].taps; ++z) {
            for (index_t y = 0; y < height.taps; ++y) {
                const index_t slot = z * height.taps + place;
                place = place + 1 == height.taps ? 0 : place + 1;
                const index_t pixel = line.source_pixel(shape_, z, y);
                if (pixel < 0 || inner_.begin == inner_.end) continue;
                float* const strip = strips_ + slot * strip_size_;
                if (std::exchange(held_[slot], pixel) != pixel) {
                    fill_(strip, job_.strip_length, inner_,
                          source_ + (pixel + first_ + inner_.begin) * shape_.groups, shape_.groups,
                          job_.channels);
                }
                job_.rows[job_.row_count++] = {strip, (z * height.taps + y) * job_.width.taps *
                                                          job_.weight_stride};
            }
        }
        return job_;
    }

private:
    const conv_shape& shape_;
    const T* source_;
    float* strips_;
    index_t strip_size_;
    index_t first_; // the source's column at which the strips start
    inner_range inner_;
    decltype(best_kernel<fill_strip_kernel<T>>()) fill_ = best_kernel<fill_strip_kernel<T>>();
    index_t held_[most_tap_rows]; // the first pixel of the row in each strip
    line_job job_;
};

template <class T>
class convolution {
public:
    explicit convolution(const conv_pass<T>& p)
        : p_(p), plan_(p), threads_(threads_for(2 * multiply_adds_of(p))),
          bands_(std::min(line_count(p), index_t{threads_})) {
        scratch_layout layout;
        strips_at_ = layout.add<float>(tap_rows(p) * plan_.strip_size());
        weights_at_ = layout.add<float>(p.taps() * plan_.channels);
        sums_at_ = layout.add<float>(plan_.columns * plan_.channels);
        thread_bytes_ = layout.bytes();
        // Short bands keep the rows in L2 from one slab to the next. Each repeats a few rows.
        const index_t line_bytes =
            p.axes[1].stride * p.axes[2].input * p.groups * index_t{sizeof(T)};
        const index_t most_lines = std::max<index_t>(l2_cache_bytes() / 4 / line_bytes, 16);
        bands_ *= ceil_div(line_count(p), bands_ * most_lines);
    }

    index_t scratch_bytes() const { return threads_ * thread_bytes_; }

    void run(void* scratch) const {
        parallel_tasks(bands_ * plan_.runs * plan_.slabs, threads_, [&](index_t task, int thread) {
            run_task(task / plan_.slabs / plan_.runs,
                     task / plan_.slabs % plan_.runs * plan_.columns,
                     task % plan_.slabs * plan_.channels,
                     part_at<std::byte>(scratch, thread * thread_bytes_));
        });
    }

private:
    void convert_weights(float* to, index_t channel) const {
        const auto convert = best_kernel<copy_block_kernel<float, T>>();
        const filter_view<const T>& w = p_.weights;
        const index_t taps = p_.axes[2].taps;
        for (index_t row = 0; row < tap_rows(p_); ++row) {
            copy_padded(convert, to + row * taps * plan_.channels, plan_.channels,
                        {w.at(p_, channel, row * taps), w.tap_strides[2], w.group_stride, taps,
                         std::min(plan_.channels, p_.groups - channel)});
        }
    }

    void run_task(index_t band, index_t column, index_t channel, void* scratch) const {
        auto* const weights = part_at<float>(scratch, weights_at_);
        convert_weights(weights, channel);
        sliding_window<T> window(p_, plan_, p_.source, channel, column,
                                 part_at<float>(scratch, strips_at_), weights);
        const auto kernel = line_kernel_for(p_.axes[2]);
        const finish_fn finish = finish_for<float, T>(p_.activation);
        const bool in_place = finishing_for<float, T>(p_.activation) == finishing::nothing;
        const index_t stride = p_.result_strides[3];
        line_output out{part_at<float>(scratch, sums_at_), in_place ? stride : plan_.channels,
                        p_.bias != nullptr ? p_.bias + channel : nullptr, nullptr,
                        is_activation<relu>(p_.activation) ? 0 : -infinity<float>};
        const index_t first = line_count(p_) * band / bands_;
        line_position line(p_, first);
        for (index_t left = line_count(p_) * (band + 1) / bands_ - first; left > 0;
             --left, line.advance(p_)) {
            const line_job& job = window.at(line);
            const index_t offset = p_.result_offset(line, column) + channel;
            if (in_place) {
                out.sums = reinterpret_cast<float*>(p_.result + offset);
                if (p_.addend != nullptr)
                    out.addend = reinterpret_cast<const float*>(p_.addend + offset);
            } else if (p_.addend != nullptr) {
                best_kernel<copy_block_kernel<float, T>>()(
                    out.sums, out.pixel_stride,
                    {p_.addend + offset, stride, 1, job.columns, job.channels});
                out.addend = out.sums;
            }
            kernel(job, out);
            if (in_place) continue;
            finish(&p_.activation, in_bytes(matrix<T>{p_.result + offset, stride, 1, 0}),
                   {out.sums, out.pixel_stride, 1, job.columns, job.channels});
        }
    }

    conv_pass<T> p_;
    slab_plan plan_;
    int threads_;
    index_t bands_; // of lines
    // The offsets of the parts of each thread's scratch, and its size.
    index_t strips_at_;
    index_t weights_at_;
    index_t sums_at_;
    index_t thread_bytes_;
};

/// The gradient of the weights. A task sums one slab over a share of the lines.
template <class T>
class gradient {
public:
    explicit gradient(const filter_gradient_problem<T>& p)
        : p_(p), plan_(p), shares_(gradient_shares(p, ceil_div(line_count(p), 16))),
          threads_(threads_for(2 * multiply_adds_of(p))) {
        scratch_layout layout;
        strips_at_ = layout.add<float>(tap_rows(p) * plan_.strip_size());
        totals_at_ = layout.add<float>(p.taps() * plan_.channels);
        dy_at_ = layout.add<float>(plan_.columns * plan_.channels);
        thread_bytes_ = layout.bytes();
    }

    index_t scratch_bytes() const {
        return threads_ * thread_bytes_ + shares_ * filter_size(p_) * index_t{sizeof(float)};
    }

    void run(void* scratch) const {
        auto* const sums = part_at<float>(scratch, threads_ * thread_bytes_);
        parallel_tasks(shares_ * plan_.slabs, threads_, [&](index_t task, int thread) {
            const index_t share = task / plan_.slabs;
            run_task(share, task % plan_.slabs * plan_.channels, sums + share * filter_size(p_),
                     part_at<std::byte>(scratch, thread * thread_bytes_));
        });
        store_gradient(p_, view_of(p_, filter<float>{sums, 1, 0, p_.groups}), shares_);
    }

private:
    void run_task(index_t share, index_t channel, float* sums, void* scratch) const {
        auto* const totals = part_at<float>(scratch, totals_at_);
        auto* const dy = part_at<float>(scratch, dy_at_);
        std::fill_n(totals, p_.taps() * plan_.channels, 0.0F);
        const index_t width = p_.axes[2].output;
        const index_t first = line_count(p_) * share / shares_;
        for (index_t column = 0; column < width; column += plan_.columns) {
            sliding_window<T> window(p_, plan_, p_.x, channel, column,
                                     part_at<float>(scratch, strips_at_), totals);
            line_position line(p_, first);
            for (index_t i = first; i < line_count(p_) * (share + 1) / shares_;
                 ++i, line.advance(p_)) {
                const line_job& job = window.at(line);
                best_kernel<fill_strip_kernel<T>>()(
                    dy, job.columns, {0, 1, job.columns, job.columns},
                    p_.dy + (i * width + column) * p_.groups + channel, p_.groups, job.channels);
                best_kernel<line_gradient_kernel>()(job, dy);
            }
        }
        copy_pieces(sums + channel, p_.groups, totals, plan_.channels, p_.taps(),
                    std::min(plan_.channels, p_.groups - channel));
    }

    filter_gradient_problem<T> p_;
    slab_plan plan_;
    index_t shares_;
    int threads_;
    index_t strips_at_;
    index_t totals_at_;
    index_t dy_at_;
    index_t thread_bytes_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::depthwise
