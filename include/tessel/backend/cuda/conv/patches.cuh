// Every convolution on the GPU is a product with a matrix of patches. That matrix has a row for
// each pixel of the result, and a column for each tap and channel. A `patch_map` says which pixel
// of the source each entry comes from, so a kernel can read the matrix without anyone storing it.
//
// A transposed convolution is split into phases, one for each remainder of the result's position
// modulo the stride. Only some of the taps reach a phase, and with those it is an ordinary
// convolution of stride 1. No product with an inserted zero is computed, and no two threads add to
// one element.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/conv.hpp>

#include <bit>
#include <cstdint>
#include <numeric>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// A `divisor` for numbers below 2^31, which takes three instructions.
class narrow_divisor {
public:
    narrow_divisor() = default;

    explicit narrow_divisor(index_t value)
        : value_(static_cast<unsigned>(value)), shift_(std::bit_width(value_ - 1)),
          multiplier_(
              static_cast<unsigned>((((std::uint64_t{1} << shift_) - value_) << 32) / value_ + 1)) {
    }

    /// Divides `n`, and gives the remainder.
    __device__ unsigned divide(unsigned& n) const {
        const unsigned dividend = n;
        n = (__umulhi(dividend, multiplier_) + dividend) >> shift_;
        return dividend - n * value_;
    }

private:
    unsigned value_ = 1;
    unsigned shift_ = 0;
    unsigned multiplier_ = 1;
};

/// The kernels count pixels and channels in 32 bits. Only addresses take 64.
inline void check_conv_limits(const conv_shape& s) {
    constexpr index_t most_count = INT_MAX - 1024; // leaves room to round up to whole tiles
    constexpr index_t most_extent = index_t{1} << 29;
    const index_t pixels = s.batch * std::max(s.in_pixels(), s.out_pixels());
    const index_t columns =
        s.groups * s.taps() * round_up(std::max(s.in_channels, s.out_channels), 8);
    if (std::max(pixels, columns) > most_count) {
        fail("conv", "a GPU takes fewer than 2^31 pixels in a batch, and taps times channels, not ",
             pixels, " and ", columns);
    }
    for (const conv_axis& a : s.axes) {
        const index_t span =
            std::max({a.input, a.output * a.stride, a.taps * a.dilation, std::abs(a.padding)});
        if (span > most_extent)
            fail("conv", "on a GPU an axis spans at most 2^29 positions, not ", span);
    }
}

/// One axis of a convolution or of a phase. Tap t of position o reads the source at
/// `first + o * step + t * tap_step`.
struct patch_axis {
    index_t source_extent, positions, taps;
    index_t first, step, tap_step;
    index_t result_extent, result_first, result_step; // where the positions lie in the result
    index_t filter_extent, filter_first, filter_step; // where the taps lie in the filter

    static patch_axis forward(const conv_axis& a) {
        return {a.input,  a.output, a.taps, -a.padding, a.stride, a.dilation,
                a.output, 0,        1,      a.taps,     0,        1};
    }

    static patch_axis transposed(const conv_axis& a, index_t phase) {
        const index_t common = std::gcd(a.stride, a.dilation);
        const auto reach = [&](index_t tap) { return phase + a.padding - tap * a.dilation; };
        index_t tap = 0;
        while (tap < a.taps && reach(tap) % a.stride != 0) ++tap;
        return {.source_extent = a.output,
                .positions = ceil_div(a.input - phase, a.stride),
                .taps = ceil_div(a.taps - tap, a.stride / common),
                .first = reach(tap) / a.stride,
                .step = 1,
                .tap_step = -a.dilation / common,
                .result_extent = a.input,
                .result_first = phase,
                .result_step = a.stride,
                .filter_extent = a.taps,
                .filter_first = tap,
                .filter_step = a.stride / common};
    }
};

/// A pixel of the source, or the distance between two. The numbers wrap around, so one unsigned
/// comparison finds the padding on both sides of an axis.
struct source_place {
    unsigned at[3];
    unsigned pixel; // counted through the whole batch
};

class patch_map {
public:
    unsigned rows = 0;
    unsigned taps = 1;
    bool is_source = true; // whether the matrix of patches is the source itself
    bool is_result = true; // whether row r is pixel r of the result
    bool has_all_taps = true;

    patch_map(index_t batch, const patch_axis (&axes)[3]) : rows(static_cast<unsigned>(batch)) {
        for (int i = 0; i < 3; ++i) {
            const patch_axis& a = axes[i];
            const auto narrow = [](index_t value) { return static_cast<unsigned>(value); };
            rows *= narrow(a.positions);
            taps *= narrow(a.taps);
            is_source &=
                a.taps == 1 && a.first == 0 && a.step == 1 && a.positions == a.source_extent;
            is_result &= a.positions == a.result_extent;
            has_all_taps &= a.taps == a.filter_extent;
            positions_[i] = narrow_divisor(a.positions);
            taps_[i] = narrow_divisor(std::max<index_t>(a.taps, 1));
            source_[i] = {narrow(a.source_extent), narrow(a.first), narrow(a.step)};
            shifts_[i] = {narrow(a.source_extent), 0, narrow(a.tap_step)};
            result_[i] = {narrow(a.result_extent), narrow(a.result_first), narrow(a.result_step)};
            filter_[i] = {narrow(a.filter_extent), narrow(a.filter_first), narrow(a.filter_step)};
        }
    }

    explicit patch_map(const conv_shape& s)
        : patch_map(s.batch, {patch_axis::forward(s.axes[0]), patch_axis::forward(s.axes[1]),
                              patch_axis::forward(s.axes[2])}) {}

    /// Where the first tap of a row reads. A row past the last lies outside the source.
    __device__ source_place corner(unsigned row) const {
        source_place place = locate(row, positions_, source_);
        if (row >= rows) place.at[0] = far_away;
        return place;
    }

    /// How far from the corner a tap reads. A tap past the last lies outside the source.
    __device__ source_place shift(unsigned tap) const {
        source_place place = locate(tap, taps_, shifts_);
        if (tap >= taps) place.at[1] = far_away;
        return place;
    }

    __device__ bool contains(const source_place& corner, const source_place& shift) const {
        return (corner.at[0] + shift.at[0] < source_[0].extent) &
               (corner.at[1] + shift.at[1] < source_[1].extent) &
               (corner.at[2] + shift.at[2] < source_[2].extent);
    }

    __device__ unsigned result_pixel(unsigned row) const {
        return is_result ? row : locate(row, positions_, result_).pixel;
    }

    __device__ unsigned filter_tap(unsigned tap) const { return locate(tap, taps_, filter_).pixel; }

private:
    /// Within `check_conv_limits`, no sum with this falls inside an image.
    static constexpr unsigned far_away = 1U << 31;

    /// Evenly spaced points on an axis.
    struct spacing {
        unsigned extent, first, step;
    };

    __device__ static source_place locate(unsigned number, const narrow_divisor (&counts)[3],
                                          const spacing (&axes)[3]) {
        source_place place;
#pragma unroll
        for (int i = 2; i >= 0; --i)
            place.at[i] = axes[i].first + counts[i].divide(number) * axes[i].step;
        place.pixel = number;
#pragma unroll
        for (int i = 0; i < 3; ++i) place.pixel = place.pixel * axes[i].extent + place.at[i];
        return place;
    }

    narrow_divisor positions_[3], taps_[3];
    spacing source_[3], shifts_[3], result_[3], filter_[3];
};

/// Calls `body(map)` for each phase of the transposed convolution.
template <class Body>
void for_each_phase(const conv_shape& s, const Body& body) {
    const auto phases = [&](int i) { return std::min(s.axes[i].stride, s.axes[i].input); };
    const auto axis = [&](int i, index_t phase) {
        return patch_axis::transposed(s.axes[i], phase);
    };
    for (index_t d = 0; d < phases(0); ++d) {
        for (index_t h = 0; h < phases(1); ++h) {
            for (index_t w = 0; w < phases(2); ++w)
                body(patch_map(s.batch, {axis(0, d), axis(1, h), axis(2, w)}));
        }
    }
}

/// A batch of images, [pixel][group][channel].
template <class T>
struct grouped_pixels {
    T* data;
    unsigned groups, channels;

    TESSEL_INLINE T* at(unsigned pixel, unsigned channel) const {
        return data + (std::uint64_t{pixel} * (groups * channels) + channel);
    }

    /// A matrix for each group, from a pixel on.
    matrix<T> from(unsigned pixel) const { return {at(pixel, 0), groups * channels, 1, channels}; }
};

inline bool is_aligned_to_16(const void* data) {
    return reinterpret_cast<std::uintptr_t>(data) % 16 == 0;
}

/// Whether each group's channels are whole, aligned pieces of 16 bytes.
template <class T>
bool is_in_chunks(const grouped_pixels<T>& images) {
    return images.channels * sizeof(T) % 16 == 0 && is_aligned_to_16(images.data);
}

/// An array from the pool, for the length of one op.
template <class T>
class scratch_array {
public:
    scratch_array() = default;
    scratch_array(queue& q, index_t count) : memory_(q.allocate(count * sizeof(T))) {}

    T* data() const { return static_cast<T*>(memory_->data); }

private:
    std::shared_ptr<allocation> memory_;
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
