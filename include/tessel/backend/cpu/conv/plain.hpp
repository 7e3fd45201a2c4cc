// Convolution in double, as plain loops. It is there for checking gradients, and is not tuned.
#pragma once

#include <tessel/backend/cpu/conv/pass.hpp>
#include <tessel/backend/cpu/system/queue.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Calls `body(tap, pixel)` for each tap of a window that does not lie on the padding.
template <class Body>
void for_each_tap(const conv_shape& shape, const line_position& line, index_t column,
                  const Body& body) {
    const auto& [depth, height, width] = shape.axes;
    for (index_t row = 0; row < tap_rows(shape); ++row) {
        const index_t first = line.source_pixel(shape, row / height.taps, row % height.taps);
        for (index_t tap = 0; first >= 0 && tap < width.taps; ++tap) {
            const index_t x = column * width.stride + tap * width.dilation - width.padding;
            if (x >= 0 && x < width.input) body(row * width.taps + tap, first + x);
        }
    }
}

template <class T>
void convolve_plainly(const conv_pass<T>& p) {
    const auto sum_at = [&](const line_position& line, index_t column, index_t channel) {
        const index_t group = channel / p.out_channels;
        T sum = p.bias != nullptr ? p.bias[channel] : 0;
        for_each_tap(p, line, column, [&](index_t tap, index_t pixel) {
            const T* const x = p.source + (pixel * p.groups + group) * p.in_channels;
            const T* const w =
                p.weights.at(p, group, tap) + channel % p.out_channels * p.weights.out_stride;
            for (index_t in = 0; in < p.in_channels; ++in)
                sum += x[in] * w[in * p.weights.in_stride];
        });
        return sum;
    };
    parallel_tasks(line_count(p), max_threads, [&](index_t number, int) {
        const line_position line(p, number);
        for (index_t column = 0; column < p.axes[2].output; ++column) {
            for (index_t channel = 0; channel < p.groups * p.out_channels; ++channel) {
                const index_t offset = p.result_offset(line, column) + channel;
                p.result[offset] = p.activation(sum_at(line, column, channel) +
                                                (p.addend != nullptr ? p.addend[offset] : 0));
            }
        }
    });
}

template <class T>
void correlate_plainly(const filter_gradient_problem<T>& p) {
    const index_t channels = p.groups * p.out_channels;
    parallel_tasks(channels, max_threads, [&](index_t out, int) {
        for (index_t tap = 0; !p.accumulates && tap < p.taps(); ++tap) {
            for (index_t in = 0; in < p.in_channels; ++in) *p.dw.at(out, in, tap) = 0;
        }
        const index_t width = p.axes[2].output;
        for (index_t i = 0; i < p.batch * p.out_pixels(); ++i) {
            for_each_tap(p, {p, i / width}, i % width, [&](index_t tap, index_t pixel) {
                const T* const x = p.x + (pixel * p.groups + out / p.out_channels) * p.in_channels;
                for (index_t in = 0; in < p.in_channels; ++in)
                    *p.dw.at(out, in, tap) += p.dy[i * channels + out] * x[in];
            });
        }
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
