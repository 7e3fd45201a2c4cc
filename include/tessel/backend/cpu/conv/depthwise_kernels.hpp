// The inner loops of depthwise convolution, whose vectors run across the channels.
//
// A tile is a few adjacent pixels of one vector of channels. It loads each pixel of a row of the
// source once, for all the taps that use it. Tiles that hang over an edge of the image or of the
// channels take a second form of the same loop, which checks each load.
#pragma once

#include <tessel/backend/cpu/conv/pass.hpp>
#include <tessel/backend/cpu/simd/partial.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::depthwise {

/// The usual widths, from 7 to 224, are multiples of this.
inline constexpr int tile_pixels = 7;

inline constexpr index_t most_tap_rows = 64;

/// A row of the source under a line of the result, and the offset of the weights of its taps.
struct tap_row {
    const float* pixels;
    index_t first_weight;
};

/// A run of pixels of one line of the result. `width` describes just that run, and the parts of the
/// rows that it reads. Pixels are `channels` apart.
struct line_job {
    tap_row rows[most_tap_rows];
    index_t row_count;
    conv_axis width;
    index_t channels;
    index_t tap_stride; // of the weights along a row; their channels are adjacent
};

/// Where a line's sums go. The addend is laid out as they are, and it and the bias may be null.
struct line_output {
    float* sums;
    index_t pixel_stride;
    const float* bias;
    const float* addend;
    float floor;
};

/// With zeros for `Taps` and `Stride`, the kernel takes any window.
template <int Taps, int Stride>
struct line_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const line_job& job, const float* weights,
                                       const line_output& output) {
        constexpr int n = lanes<Isa, float>;
        const line_output out = output; // a local copy, so that the stores cannot alias it
        const conv_axis width = job.width;
        const index_t channels = job.channels;
        for (index_t x = 0; x < width.output; x += tile_pixels) {
            const index_t first = x * width.stride - width.padding;
            const bool is_whole =
                first >= 0 && first + span <= width.input && x + tile_pixels <= width.output;
            index_t c = 0;
            if constexpr (Taps != 0) {
                for (; is_whole && c + n <= channels; c += n)
                    run_tile<Isa, true>(job, weights, out, x, c);
            }
            for (; c < channels; c += n) run_tile<Isa, false>(job, weights, out, x, c);
        }
    }

private:
    /// The pixels of a row that a tile reads.
    static constexpr int span = (tile_pixels - 1) * Stride + Taps;

    template <class Isa, bool IsWhole>
    struct channel_access {
        first_bytes<Isa> part;

        TESSEL_HOST_INLINE void read(vec<Isa, float>& to, const float* from) const {
            vec<Isa, float> loaded;
            IsWhole ? load<Isa>(loaded, from) : part.load(loaded, from);
            Isa::keep_in_register(loaded);
            to = loaded;
        }
        TESSEL_HOST_INLINE void write(float* to, const vec<Isa, float>& from) const {
            const vec<Isa, float> stored = from;
            IsWhole ? store<Isa>(to, stored) : part.store(to, stored);
        }
    };

    template <class Isa, bool IsWhole>
    TESSEL_HOST_INLINE static void run_tile(const line_job& job, const float* weights,
                                            const line_output& out, index_t x, index_t c) {
        using V = vec<Isa, float>;
        const channel_access<Isa, IsWhole> access{first_bytes<Isa>((job.channels - c) * 4)};
        V other{};
        if (out.bias != nullptr) access.read(other, out.bias + c);
        V sums[tile_pixels];
        TESSEL_UNROLL
        for (int i = 0; i < tile_pixels; ++i) sums[i] = other;
        const index_t first = x * job.width.stride - job.width.padding;
        for (index_t r = 0; r < job.row_count; ++r)
            add_row(sums, access, job, job.rows[r].pixels + c, first,
                    weights + job.rows[r].first_weight + c);
        const index_t pixels = IsWhole ? tile_pixels : job.width.output - x;
        index_t offset = x * out.pixel_stride + c;
        TESSEL_UNROLL
        for (int i = 0; i < tile_pixels; ++i, offset += out.pixel_stride) {
            if (i >= pixels) break;
            if (out.addend != nullptr) {
                access.read(other, out.addend + offset);
                sums[i] += other;
            }
            Isa::clamp_below(sums[i], V{} + out.floor);
            access.write(out.sums + offset, sums[i]);
        }
    }

    /// Adds the row's pixels from `first` on.
    template <class Isa, bool IsWhole>
    TESSEL_HOST_INLINE static void
    add_row(vec<Isa, float> (&sums)[tile_pixels], const channel_access<Isa, IsWhole>& access,
            const line_job& job, const float* row, index_t first, const float* weights) {
        const auto exists = [&](index_t x) {
            return IsWhole ||
                   static_cast<std::size_t>(x) < static_cast<std::size_t>(job.width.input);
        };
        vec<Isa, float> pixel;
        if constexpr (Taps == 0) {
            for (index_t tap = 0; tap < job.width.taps; ++tap, first += job.width.dilation) {
                vec<Isa, float> weight;
                access.read(weight, weights + tap * job.tap_stride);
                TESSEL_UNROLL
                for (int i = 0; i < tile_pixels; ++i) {
                    const index_t x = first + i * job.width.stride;
                    if (!exists(x)) continue;
                    access.read(pixel, row + x * job.channels);
                    sums[i] += weight * pixel;
                }
            }
        } else {
            vec<Isa, float> taps[Taps];
            TESSEL_UNROLL
            for (int tap = 0; tap < Taps; ++tap)
                access.read(taps[tap], weights + tap * job.tap_stride);
            const auto add_pixel = [&]<int J>(std::integral_constant<int, J>) {
                if (!exists(first + J)) return;
                access.read(pixel, row + (first + J) * job.channels);
                TESSEL_UNROLL
                for (int i = 0; i < tile_pixels; ++i) {
                    if (J >= i * Stride && J < i * Stride + Taps)
                        sums[i] += taps[J - i * Stride] * pixel;
                }
            };
            [&]<int... J>(std::integer_sequence<int, J...>) {
                (add_pixel(std::integral_constant<int, J>{}), ...);
            }(std::make_integer_sequence<int, span>{});
        }
    }
};

inline auto line_kernel_for(const conv_axis& width) {
    const auto is = [&](index_t taps, index_t stride) {
        return width.taps == taps && width.stride == stride && width.dilation == 1;
    };
    return for_active_isa([&]<class Isa>(Isa) {
        if constexpr (Isa::vector_bytes * Isa::registers > 256) { // SSE2 is not worth the code
            if (is(3, 1)) return kernel_for<line_kernel<3, 1>, Isa>();
            if (is(5, 1)) return kernel_for<line_kernel<5, 1>, Isa>();
            if (is(3, 2)) return kernel_for<line_kernel<3, 2>, Isa>();
            if (is(5, 2)) return kernel_for<line_kernel<5, 2>, Isa>();
        }
        return kernel_for<line_kernel<0, 0>, Isa>();
    });
}

/// Adds a run's share to the gradients of the weights.
struct line_gradient_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const line_job& job, float* totals, const float* dy) {
        using V = vec<Isa, float>;
        const conv_axis width = job.width;
        const index_t channels = job.channels;
        for (index_t tap = 0; tap < width.taps; ++tap) {
            const index_t first = tap * width.dilation - width.padding;
            const inner_range inner(first, width.stride, width.output, width.input);
            for (index_t c = 0; c < channels; c += lanes<Isa, float>) {
                const first_bytes<Isa> part((channels - c) * 4);
                for (index_t r = 0; r < job.row_count; ++r) {
                    V sums[2] = {};
                    const auto add = [&](V& sum, index_t x) {
                        V pixel, slope;
                        part.load(pixel,
                                  job.rows[r].pixels + (first + x * width.stride) * channels + c);
                        part.load(slope, dy + x * channels + c);
                        sum += pixel * slope;
                    };
                    for (index_t x = inner.begin + 1; x < inner.end; x += 2) {
                        add(sums[0], x - 1);
                        add(sums[1], x);
                    }
                    if ((inner.end - inner.begin) % 2 != 0) add(sums[0], inner.end - 1);
                    float* const total =
                        totals + job.rows[r].first_weight + tap * job.tap_stride + c;
                    V before;
                    part.load(before, total);
                    part.store(total, before + (sums[0] + sums[1]));
                }
            }
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::depthwise
