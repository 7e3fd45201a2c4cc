// The inner loops of depthwise convolution, whose vectors run across the channels.
//
// They read strips. A strip is a run of pixels of one row of an image, converted to float and laid
// out [vector of channels][pixel][lane], with zeros for the padding and for the lanes beyond the
// last channel. The loops thus have no edges, and their loads are aligned and hit L1.
#pragma once

#include <tessel/backend/cpu/conv/pass.hpp>
#include <tessel/backend/cpu/simd/partial.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::depthwise {

/// The pixels that are summed at once. The usual widths, from 7 to 224, are multiples of it.
inline constexpr int tile_pixels = 7;

inline constexpr index_t most_tap_rows = 64;

/// Loads `count` channels, which may be fewer than a vector.
template <class Isa, class T>
TESSEL_HOST_INLINE void load_channels(vec<Isa, float>& to, const T* from, index_t count) {
    if (count >= lanes<Isa, float>) {
        load<Isa>(to, from);
    } else if constexpr (std::same_as<T, float>) {
        first_bytes<Isa>(count * index_t{sizeof(T)}).load(to, from);
    } else {
        T padded[lanes<Isa, float>] = {};
        std::copy_n(from, count, padded);
        load<Isa>(to, padded);
    }
}

/// Fills the pixels `inner` of a strip of `length`. `from` is the first of them.
template <class T>
struct fill_strip_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(float* strip, index_t length, inner_range inner,
                                       const T* from, index_t pixel_stride, index_t channels) {
        constexpr int n = lanes<Isa, float>;
        for (index_t c = 0; c < channels; c += n, strip += length * n) {
            const auto copy = [&](index_t count) {
                for (index_t x = inner.begin; x < inner.end; ++x) {
                    vec<Isa, float> pixel;
                    load_channels<Isa>(pixel, from + (x - inner.begin) * pixel_stride + c, count);
                    store<Isa>(strip + x * n, pixel);
                }
            };
            channels - c >= n ? copy(n) : copy(channels - c);
        }
    }
};

/// A row of the source under a line of the result, and the offset of the weights of its taps.
struct tap_row {
    const float* strip;
    index_t first_weight;
};

/// One run of pixels of a line of the result, in some of the channels.
struct line_job {
    tap_row rows[most_tap_rows];
    index_t row_count;
    index_t strip_length;
    conv_axis width;
    index_t columns;
    index_t channels;
    float* weights; // [tap][channel], or their gradients
    index_t weight_stride;
};

/// Where a line's sums go. The addend is laid out as they are, and it and the bias may be null.
struct line_output {
    float* sums;
    index_t pixel_stride;
    const float* bias;
    const float* addend;
    float floor;
};

/// With constant `Taps` and `Stride`, each input is loaded once for all the taps of its row. With
/// zeros, the kernel takes any.
template <int Taps, int Stride>
struct line_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const line_job& job, const line_output& output) {
        using V = vec<Isa, float>;
        constexpr int n = lanes<Isa, float>;
        const line_output out = output; // a local copy, so that the stores cannot alias it
        const index_t stride = Stride != 0 ? Stride : job.width.stride;
        const index_t channels = job.channels;
        const index_t columns = job.columns;
        for (index_t c = 0; c < channels; c += n) {
            V bias{};
            if (out.bias != nullptr) load_channels<Isa>(bias, out.bias + c, channels - c);
            for (index_t x = 0; x < columns; x += tile_pixels) {
                V sums[tile_pixels];
                TESSEL_UNROLL
                for (int i = 0; i < tile_pixels; ++i) sums[i] = bias;
                for (index_t r = 0; r < job.row_count; ++r) {
                    add_row<Isa>(sums, job,
                                 job.rows[r].strip + c * job.strip_length + x * stride * n,
                                 job.weights + job.rows[r].first_weight + c);
                }
                const index_t offset = x * out.pixel_stride + c;
                if (channels - c >= n && columns - x >= tile_pixels) {
                    write<Isa>(sums, out, offset, tile_pixels, n);
                } else {
                    write<Isa>(sums, out, offset, columns - x, channels - c);
                }
            }
        }
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static void add_row(vec<Isa, float> (&sums)[tile_pixels],
                                           const line_job& job, const float* pixels,
                                           const float* weights) {
        constexpr int n = lanes<Isa, float>;
        vec<Isa, float> pixel;
        if constexpr (Taps == 0) {
            for (index_t tap = 0; tap < job.width.taps; ++tap, pixels += job.width.dilation * n) {
                vec<Isa, float> weight;
                load<Isa>(weight, weights + tap * job.weight_stride);
                TESSEL_UNROLL
                for (int i = 0; i < tile_pixels; ++i) {
                    load<Isa>(pixel, pixels + i * job.width.stride * n);
                    sums[i] += weight * pixel;
                }
            }
        } else {
            vec<Isa, float> row[Taps];
            TESSEL_UNROLL
            for (int tap = 0; tap < Taps; ++tap)
                load<Isa>(row[tap], weights + tap * job.weight_stride);
            TESSEL_UNROLL
            for (int tap = 0; tap < Taps; ++tap) {
                TESSEL_UNROLL
                for (int i = 0; i < tile_pixels; ++i) {
                    load<Isa>(pixel, pixels + (i * Stride + tap) * n);
                    sums[i] += row[tap] * pixel;
                }
            }
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void write(vec<Isa, float> (&sums)[tile_pixels],
                                         const line_output& out, index_t offset, index_t pixels,
                                         index_t channels) {
        const first_bytes<Isa> part(channels * index_t{sizeof(float)});
        TESSEL_UNROLL
        for (int i = 0; i < tile_pixels; ++i, offset += out.pixel_stride) {
            if (i >= pixels) break;
            if (out.addend != nullptr) {
                vec<Isa, float> addend;
                load_channels<Isa>(addend, out.addend + offset, channels);
                sums[i] += addend;
            }
            Isa::clamp_below(sums[i], vec<Isa, float>{} + out.floor);
            if (channels >= lanes<Isa, float>) {
                store<Isa>(out.sums + offset, sums[i]);
            } else {
                part.store(out.sums + offset, sums[i]);
            }
        }
    }
};

inline auto line_kernel_for(const conv_axis& width) {
    const auto is = [&](index_t taps, index_t stride) {
        return width.taps == taps && width.stride == stride && width.dilation == 1;
    };
    return is(3, 1)   ? best_kernel<line_kernel<3, 1>>()
           : is(5, 1) ? best_kernel<line_kernel<5, 1>>()
           : is(3, 2) ? best_kernel<line_kernel<3, 2>>()
           : is(5, 2) ? best_kernel<line_kernel<5, 2>>()
                      : best_kernel<line_kernel<0, 0>>();
}

/// Adds a line's share to the gradients of the weights. `dy` is a strip of `job.columns`.
struct line_gradient_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const line_job& job, const float* dy) {
        using V = vec<Isa, float>;
        constexpr int n = lanes<Isa, float>;
        const index_t step = job.width.stride * n;
        const index_t columns = job.columns;
        for (index_t c = 0; c < job.channels; c += n, dy += columns * n) {
            for (index_t r = 0; r < job.row_count; ++r) {
                for (index_t tap = 0; tap < job.width.taps; ++tap) {
                    const float* const pixels =
                        job.rows[r].strip + c * job.strip_length + tap * job.width.dilation * n;
                    float* const total =
                        job.weights + job.rows[r].first_weight + tap * job.weight_stride + c;
                    V sums[2] = {};
                    const auto add = [&](V& sum, index_t x) {
                        V pixel, slope;
                        load<Isa>(pixel, pixels + x * step);
                        load<Isa>(slope, dy + x * n);
                        sum += pixel * slope;
                    };
                    for (index_t x = 1; x < columns; x += 2) {
                        add(sums[0], x - 1);
                        add(sums[1], x);
                    }
                    if (columns % 2 != 0) add(sums[0], columns - 1);
                    V before;
                    load<Isa>(before, total);
                    store<Isa>(total, before + (sums[0] + sums[1]));
                }
            }
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::depthwise
