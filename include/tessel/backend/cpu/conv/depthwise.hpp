// Depthwise convolution, in which each channel has a kernel of its own. It has too little
// arithmetic for a GEMM, and is limited by its loads.
//
// A task takes a run of the columns and walks down some lines, so the rows under the window are
// still in cache for the next line. Float is read where it lies. A row of 16-bit floats is
// converted once, as the window reaches it, into a ring that has a place for each row of the
// window.
#pragma once

#include <tessel/backend/cpu/conv/depthwise_kernels.hpp>
#include <tessel/backend/cpu/conv/filters.hpp>
#include <tessel/backend/cpu/conv/lookahead.hpp>
#include <tessel/backend/cpu/gemm/shared_kernels.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::depthwise {

inline bool is_depthwise(const conv_shape& shape) {
    return shape.groups > 1 && shape.in_channels == 1 && shape.out_channels == 1;
}

inline bool suits(const conv_shape& shape) {
    return is_depthwise(shape) && shape.taps() > 0 && tap_rows(shape) <= most_tap_rows;
}

/// The length of a run of columns, such that the rows under it stay in L2. Runs that fit L1 were
/// slower, as they break up the streams that the hardware prefetches.
inline index_t run_length(const conv_shape& shape) {
    constexpr index_t most_floats = 32 << 10;
    const conv_axis& width = shape.axes[2];
    const index_t fitting = most_floats / tap_rows(shape) / shape.groups / width.stride;
    return even_part(width.output, std::max<index_t>(fitting, 2 * tile_pixels), tile_pixels);
}

/// The floats that `sliding_window` needs for each row of the window.
template <class T>
index_t converted_row_length(const conv_shape& shape) {
    const conv_axis& width = shape.axes[2];
    const index_t span = (run_length(shape) - 1) * width.stride + width.window();
    return std::same_as<T, float> ? 0 : std::min(span, width.input) * shape.groups;
}

/// `from` itself if it is float, and otherwise a copy in `spare`.
template <class T>
const float* as_floats(const T* from, index_t count, float* spare) {
    if constexpr (std::same_as<T, float>) {
        return from;
    } else {
        best_kernel<copy_block_kernel<float, T>>()(spare, 0, {from, 0, 1, 1, count});
        return spare;
    }
}

/// The rows under a window that slides down one run of columns.
template <class T>
class sliding_window {
public:
    sliding_window(const conv_shape& shape, const T* source, index_t column, float* ring,
                   const index_t (&tap_strides)[3])
        : shape_(shape), ring_(ring), ring_stride_(converted_row_length<T>(shape)),
          tap_strides_(tap_strides) {
        conv_axis& run = job_.width = shape.axes[2];
        const index_t first = column * run.stride - run.padding;
        run.output = std::min(run_length(shape), run.output - column);
        const inner_range inner(first, 1, (run.output - 1) * run.stride + run.window(), run.input);
        run.input = inner.end - inner.begin;
        run.padding = inner.begin;
        source_ = source + (run.input > 0 ? first + inner.begin : 0) * shape.groups;
        job_.channels = shape.groups;
        job_.tap_stride = tap_strides[2];
        std::fill_n(held_, tap_rows(shape), -1);
    }

    /// Moves the window over a line. Rows that are padding are left out of the job.
    const line_job& at(const line_position& line) {
        const conv_axis& height = shape_.axes[1];
        job_.row_count = 0;
        for (index_t z = 0; z < shape_.axes[0].taps; ++z) {
            for (index_t y = 0; y < height.taps; ++y) {
                const index_t pixel = line.source_pixel(shape_, z, y);
                if (pixel < 0) continue;
                const float* row = nullptr;
                if constexpr (std::same_as<T, float>) {
                    row = source_ + pixel * job_.channels;
                } else {
                    // A row keeps its place for as long as the window covers it.
                    const index_t place =
                        (line.row * height.stride / height.dilation + y) % height.taps;
                    row = converted(z * height.taps + place, pixel);
                }
                job_.rows[job_.row_count++] = {row, z * tap_strides_[0] + y * tap_strides_[1]};
            }
        }
        return job_;
    }

private:
    const float* converted(index_t place, index_t pixel) {
        float* const row = ring_ + place * ring_stride_;
        if (std::exchange(held_[place], pixel) == pixel) return row;
        return as_floats(source_ + pixel * job_.channels, job_.width.input * job_.channels, row);
    }

    const conv_shape& shape_;
    const T* source_;
    float* ring_;
    index_t ring_stride_;
    const index_t* tap_strides_;
    index_t held_[most_tap_rows]; // the first pixel of the row in each place
    line_job job_;
};

/// Floats of [tap][channel].
inline filter_view<float> by_taps(const conv_shape& shape, float* data) {
    return view_of(shape, conv_filter<float>{data, 1, 0, shape.groups});
}

template <class T>
class convolution {
public:
    explicit convolution(const conv_pass<T>& p)
        : p_(p), threads_(threads_for(2 * work_of(p))), run_(run_length(p)),
          runs_(ceil_div(p.axes[2].output, run_)),
          prefetches_(should_prefetch(p, sizeof(T), threads_)),
          // Images that are in the threads' caches are best left there, so then no task is stolen.
          bands_(std::min<index_t>(line_count(p), (stays_in_l2(p, sizeof(T), threads_) ? 1 : 8) *
                                                      index_t{threads_})) {
        scratch_layout layout;
        ring_at_ = layout.add<float>(tap_rows(p) * converted_row_length<T>(p));
        sums_at_ = layout.add<float>(writes_in_place() ? 0 : run_ * p.groups);
        thread_bytes_ = layout.bytes();
    }

    index_t scratch_bytes() const {
        return threads_ * thread_bytes_ + filter_size(p_) * index_t{sizeof(float)};
    }

    void run(void* scratch) const {
        const filter_view<const float> w =
            float_weights(part_at<float>(scratch, threads_ * thread_bytes_));
        parallel_tasks(bands_ * runs_, threads_, [&](index_t task, int thread) {
            run_task(task / runs_, task % runs_ * run_, w,
                     part_at<void>(scratch, thread * thread_bytes_));
        });
    }

private:
    bool writes_in_place() const {
        return finishing_for<float, T>(p_.activation) == finishing::nothing;
    }

    /// The weights as floats whose channels are adjacent.
    filter_view<const float> float_weights(float* spare) const {
        const filter_view<const T>& w = p_.weights;
        if constexpr (std::same_as<T, float>) {
            if (w.group_stride == 1) return w;
        }
        const index_t taps = p_.axes[2].taps;
        for (index_t tap = 0; tap < p_.taps(); tap += taps) {
            best_kernel<copy_block_kernel<float, T>>()(
                spare + tap * p_.groups, p_.groups,
                {w.at(p_, 0, tap), w.tap_strides[2], w.group_stride, taps, p_.groups});
        }
        return view_of(p_, conv_filter<const float>{spare, 1, 0, p_.groups});
    }

    void run_task(index_t band, index_t column, const filter_view<const float>& w,
                  void* scratch) const {
        sliding_window<T> window(p_, p_.source, column, part_at<float>(scratch, ring_at_),
                                 w.tap_strides);
        const auto kernel = line_kernel_for(p_.axes[2], p_.groups);
        const finish_fn finish = writes_in_place() ? nullptr : finish_for<float, T>(p_.activation);
        const index_t stride = p_.result_strides[3];
        line_output out{part_at<float>(scratch, sums_at_), finish == nullptr ? stride : p_.groups,
                        p_.bias, nullptr,
                        is_activation<relu>(p_.activation) ? 0 : -infinity<float>};
        const index_t first = line_count(p_) * band / bands_;
        const index_t end = line_count(p_) * (band + 1) / bands_;
        line_position line(p_, first);
        image_lookahead ahead; // stays two lines ahead
        if (prefetches_ && runs_ == 1 && p_.has_even_result()) {
            const pixel_block before{2 * first + 2 - end, end - first, 0, p_.axes[2].output};
            ahead = {p_, p_.source, p_.result, before.pixels(p_), end - first};
        }
        for (index_t i = first; i < end; ++i, line.advance(p_)) {
            ahead.step();
            const line_job& job = window.at(line);
            const index_t offset = p_.result_offset(line, column);
            if (finish == nullptr) {
                out.sums = reinterpret_cast<float*>(p_.result + offset);
                if (p_.addend != nullptr)
                    out.addend = reinterpret_cast<const float*>(p_.addend + offset);
                kernel(job, w.data, out);
                continue;
            }
            // Adjacent pixels are converted as one row, which has only one partial vector.
            const index_t rows = stride == p_.groups ? 1 : job.width.output;
            const index_t columns = job.width.output / rows * p_.groups;
            if (p_.addend != nullptr) {
                best_kernel<copy_block_kernel<float, T>>()(
                    out.sums, columns, {p_.addend + offset, stride, 1, rows, columns});
                out.addend = out.sums;
            }
            kernel(job, w.data, out);
            finish(&p_.activation, in_bytes(matrix<T>{p_.result + offset, stride, 1, 0}),
                   {out.sums, columns, 1, rows, columns});
        }
    }

    conv_pass<T> p_;
    int threads_;
    index_t run_;
    index_t runs_;
    bool prefetches_;
    index_t bands_; // of lines
    // The offsets of the parts of each thread's scratch, and its size.
    index_t ring_at_;
    index_t sums_at_;
    index_t thread_bytes_;
};

/// The gradient of the weights. A task sums it over a share of the lines.
template <class T>
class gradient {
public:
    explicit gradient(const filter_gradient_problem<T>& p)
        : p_(p), threads_(threads_for(2 * work_of(p))), shares_(gradient_shares(p, line_count(p))) {
        scratch_layout layout;
        ring_at_ = layout.add<float>(tap_rows(p) * converted_row_length<T>(p));
        dy_at_ = layout.add<float>(run_length(p) * p.groups);
        thread_bytes_ = layout.bytes();
    }

    index_t scratch_bytes() const {
        return threads_ * thread_bytes_ + shares_ * filter_size(p_) * index_t{sizeof(float)};
    }

    void run(void* scratch) const {
        auto* const sums = part_at<float>(scratch, threads_ * thread_bytes_);
        parallel_tasks(shares_, threads_, [&](index_t share, int thread) {
            run_share(share, by_taps(p_, sums + share * filter_size(p_)),
                      part_at<void>(scratch, thread * thread_bytes_));
        });
        store_gradient(p_, by_taps(p_, sums), shares_);
    }

private:
    void run_share(index_t share, const filter_view<float>& sums, void* scratch) const {
        std::fill_n(sums.data, filter_size(p_), 0.0F);
        const index_t width = p_.axes[2].output;
        const index_t first = line_count(p_) * share / shares_;
        const index_t end = line_count(p_) * (share + 1) / shares_;
        for (index_t column = 0; column < width; column += run_length(p_)) {
            sliding_window<T> window(p_, p_.x, column, part_at<float>(scratch, ring_at_),
                                     sums.tap_strides);
            line_position line(p_, first);
            for (index_t i = first; i < end; ++i, line.advance(p_)) {
                const line_job& job = window.at(line);
                const float* const dy =
                    as_floats(p_.dy + (i * width + column) * p_.groups,
                              job.width.output * p_.groups, part_at<float>(scratch, dy_at_));
                best_kernel<line_gradient_kernel>()(job, sums.data, dy);
            }
        }
    }

    filter_gradient_problem<T> p_;
    int threads_;
    index_t shares_;
    index_t ring_at_;
    index_t dy_at_;
    index_t thread_bytes_;
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::depthwise
