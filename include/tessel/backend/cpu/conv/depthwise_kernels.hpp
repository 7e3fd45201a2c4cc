// The inner loops of depthwise convolution, whose vectors run across the channels.
//
// A tile is a few adjacent pixels of one vector of channels. For the usual windows, it loads each
// pixel of a row of the source once, for all the taps that use it. Tiles that hang over an edge of
// the image take a second form of the same loop, which skips the missing pixels.
#pragma once

#include <tessel/backend/cpu/conv/pass.hpp>
#include <tessel/backend/cpu/simd/partial.hpp>

#include <cstdint>
#include <span>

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

/// Steps through evenly spaced elements, some of which may lie outside the array. Its address is
/// hidden from the compiler, which would otherwise work out all of a tile's addresses beforehand,
/// and keep them on the stack.
template <class T>
class strided_walk {
public:
    strided_walk(T* array, index_t first, index_t stride)
        : address_(reinterpret_cast<std::uintptr_t>(array) + bytes_of(first)),
          stride_(bytes_of(stride)) {}

    /// `i` must count up from 0. The address moves only once for every few elements.
    TESSEL_HOST_INLINE T* at(int i) {
        constexpr int reach = 3;
        if (i % reach == 0) {
            if (i > 0) address_ += reach * stride_;
            asm("" : "+r"(address_));
        }
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return reinterpret_cast<T*>(address_ + i % reach * stride_);
    }

private:
    static std::uintptr_t bytes_of(index_t count) {
        return static_cast<std::uintptr_t>(count) * sizeof(T);
    }

    std::uintptr_t address_;
    std::uintptr_t stride_;
};

/// The kernel for a common window, and at least a vector of channels. The last vector overlaps the
/// one before it, so no access needs a mask.
template <int Taps, int Stride>
struct line_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const line_job& job, const float* weights,
                                       const line_output& out) {
        const conv_axis width = job.width;
        for (index_t x = 0; x < width.output; x += tile_pixels) {
            const index_t first = x * Stride - width.padding;
            if (first >= 0 && first + span <= width.input && x + tile_pixels <= width.output) {
                run_tiles<Isa, true>(job, weights, out, x);
            } else {
                run_tiles<Isa, false>(job, weights, out, x);
            }
        }
    }

private:
    static constexpr int span = (tile_pixels - 1) * Stride + Taps; // the pixels under a tile

    /// All the channels of the pixels from `x` on.
    template <class Isa, bool IsWhole>
    TESSEL_HOST_INLINE static void run_tiles(const line_job& job, const float* weights,
                                             const line_output& out, index_t x) {
        constexpr int n = lanes<Isa, float>;
        const index_t channels = job.channels;
        const index_t first = x * Stride - job.width.padding;
        const index_t pixels = IsWhole ? tile_pixels : job.width.output - x;
        // Bit j says whether the rows have the pixel first + j.
        const inner_range inner(first, 1, 31, job.width.input);
        unsigned inside = IsWhole ? ~0U : (1U << inner.end) - (1U << inner.begin);
        for (index_t fresh = 0; fresh < channels; fresh += n) {
            const index_t c = std::min(fresh, channels - n);
            vec<Isa, float> bias{};
            if (out.bias != nullptr) load<Isa>(bias, out.bias + c);
            vec<Isa, float> sums[tile_pixels];
            TESSEL_UNROLL
            for (auto& sum : sums) sum = bias;
            for (const tap_row& row : std::span(job.rows, job.rows + job.row_count)) {
                // Otherwise GCC makes a variable of each bit, and runs out of registers.
                if constexpr (!IsWhole) asm("" : "+r"(inside));
                add_row<Isa>(sums, {row.pixels, first * channels + c, channels}, inside,
                             {weights, row.first_weight + c, job.tap_stride});
            }
            write<Isa>(sums, out, x * out.pixel_stride + c, pixels, fresh - c);
        }
    }

    template <class Isa>
    TESSEL_HOST_INLINE static void add_row(vec<Isa, float> (&sums)[tile_pixels],
                                           strided_walk<const float> row, unsigned inside,
                                           strided_walk<const float> weights) {
        vec<Isa, float> taps[Taps];
        TESSEL_UNROLL
        for (int t = 0; t < Taps; ++t) load<Isa>(taps[t], weights.at(t));
        TESSEL_UNROLL
        for (int m = 0; m < (span + Stride - 1) / Stride; ++m) {
            TESSEL_UNROLL
            for (int phase = 0; phase < Stride; ++phase) {
                const int j = m * Stride + phase;
                const float* const from = row.at(j);
                if (j >= span) break;
                if ((inside >> j & 1) == 0) [[unlikely]]
                    continue;
                vec<Isa, float> pixel;
                load<Isa>(pixel, from);
                Isa::keep_in_register(pixel);
                // A pixel meets only the taps that have its remainder by the stride.
                TESSEL_UNROLL
                for (int t = phase; t < Taps; t += Stride) {
                    const int i = m - t / Stride;
                    if (i >= 0 && i < tile_pixels) sums[i] += taps[t] * pixel;
                }
            }
        }
    }

    /// The first `overlap` lanes are stored already, and may have replaced their addend.
    template <class Isa>
    TESSEL_HOST_INLINE static void write(vec<Isa, float> (&sums)[tile_pixels],
                                         const line_output& out, index_t offset, index_t pixels,
                                         index_t overlap) {
        using V = vec<Isa, float>;
        const V floor = V{} + out.floor;
        if (out.addend != nullptr) {
            strided_walk<const float> addend(out.addend, offset, out.pixel_stride);
            TESSEL_UNROLL
            for (int i = 0; i < tile_pixels; ++i) {
                if (i >= pixels) break;
                V other;
                load<Isa>(other, addend.at(i));
                V sum = sums[i] + other;
                if (out.addend == out.sums && overlap != 0)
                    replace_first<Isa, float>(overlap, sum, other);
                sums[i] = sum;
            }
        }
        strided_walk<float> result(out.sums, offset, out.pixel_stride);
        TESSEL_UNROLL
        for (int i = 0; i < tile_pixels; ++i) {
            if (i >= pixels) break;
            V sum = sums[i];
            Isa::clamp_below(sum, floor);
            store<Isa>(result.at(i), sum);
        }
    }
};

/// The kernel for any window, and any number of channels.
struct any_line_kernel {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const line_job& job, const float* weights,
                                       const line_output& out) {
        using V = vec<Isa, float>;
        for (index_t x = 0; x < job.width.output; x += tile_pixels) {
            for (index_t c = 0; c < job.channels; c += lanes<Isa, float>) {
                const first_bytes<Isa> part((job.channels - c) * 4);
                V other{};
                if (out.bias != nullptr) part.load(other, out.bias + c);
                V sums[tile_pixels];
                TESSEL_UNROLL
                for (auto& sum : sums) sum = other;
                for (const tap_row& row : std::span(job.rows, job.rows + job.row_count))
                    add_row(sums, part, job, row.pixels + c, x, weights + row.first_weight + c);
                TESSEL_UNROLL
                for (int i = 0; i < tile_pixels; ++i) {
                    if (x + i >= job.width.output) break;
                    const index_t offset = (x + i) * out.pixel_stride + c;
                    other = V{};
                    if (out.addend != nullptr) part.load(other, out.addend + offset);
                    other += sums[i];
                    Isa::clamp_below(other, V{} + out.floor);
                    part.store(out.sums + offset, other);
                }
            }
        }
    }

private:
    template <class Isa>
    TESSEL_HOST_INLINE static void add_row(vec<Isa, float> (&sums)[tile_pixels],
                                           const first_bytes<Isa>& part, const line_job& job,
                                           const float* row, index_t x, const float* weights) {
        const conv_axis& width = job.width;
        for (index_t tap = 0; tap < width.taps; ++tap) {
            vec<Isa, float> weight;
            part.load(weight, weights + tap * job.tap_stride);
            TESSEL_UNROLL
            for (int i = 0; i < tile_pixels; ++i) {
                const index_t column =
                    (x + i) * width.stride + tap * width.dilation - width.padding;
                vec<Isa, float> pixel{};
                if (column >= 0 && column < width.input)
                    part.load(pixel, row + column * job.channels);
                sums[i] += weight * pixel;
            }
        }
    }
};

inline auto line_kernel_for(const conv_axis& width, index_t channels) {
    return for_active_isa([&]<class Isa>(Isa) {
        if constexpr (Isa::vector_bytes * Isa::registers > 256) { // SSE2 is not worth the code
            const auto is = [&](index_t taps, index_t stride) {
                return width.taps == taps && width.stride == stride && width.dilation == 1 &&
                       channels >= lanes<Isa, float>;
            };
            if (is(3, 1)) return kernel_for<line_kernel<3, 1>, Isa>();
            if (is(5, 1)) return kernel_for<line_kernel<5, 1>, Isa>();
            if (is(7, 1)) return kernel_for<line_kernel<7, 1>, Isa>();
            if (is(3, 2)) return kernel_for<line_kernel<3, 2>, Isa>();
            if (is(5, 2)) return kernel_for<line_kernel<5, 2>, Isa>();
        }
        return kernel_for<any_line_kernel, Isa>();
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
