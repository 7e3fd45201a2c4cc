// Software prefetching of an image or a filter, in shares that are spread over other work.
//
// The hardware's prefetchers stop at each page, and do little for stores. On a Sapphire Rapids
// Xeon, prefetching the result made a first layer four times as fast.
#pragma once

#include <tessel/backend/cpu/conv/patches.hpp>

#include <utility>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Brings bytes [begin, end) from `base` into L2, in `steps` steps. They need not exist.
class lookahead {
public:
    lookahead() = default;
    lookahead(const void* base, index_t begin, index_t end, index_t steps)
        : base_(base), next_(begin), share_(round_up(ceil_div(end - begin, steps), cache_line)) {}

    TESSEL_HOST_INLINE void step() {
        const void* const base = base_;
        const index_t first = std::exchange(next_, next_ + share_);
        for (index_t byte = first, end = next_; byte < end; byte += cache_line)
            prefetch<cache::l2>(base, byte);
    }

    bool is_idle() const { return share_ == 0; }

private:
    const void* base_ = nullptr;
    index_t next_ = 0;
    index_t share_ = 0;
};

/// Whether the threads' caches can be expected to hold both images, so that prefetching only costs.
inline bool stays_in_l2(const conv_shape& shape, index_t element_size, int threads) {
    const index_t elements =
        shape.in_pixels() * shape.in_channels + shape.out_pixels() * shape.out_channels;
    return shape.batch * shape.groups * elements * element_size <=
           threads * l2_cache_bytes() * 7 / 8;
}

/// Whether a kernel that goes through both images in order should prefetch them. AMD's hardware
/// keeps up by itself: on a Zen 3, prefetching made depthwise layers a fifth slower.
inline bool should_prefetch(const conv_shape& shape, index_t element_size, int threads) {
    return !is_amd() && !stays_in_l2(shape, element_size, threads);
}

/// The part of an image that belongs to the block after this one, by its share of the result.
template <class T>
lookahead after_block(const T* image, index_t elements_per_image, const conv_shape& shape,
                      const pixel_range& block, index_t steps) {
    const double pixel_bytes = static_cast<double>(elements_per_image * index_t{sizeof(T)}) /
                               static_cast<double>(shape.out_pixels());
    const auto offset = [&](index_t blocks) {
        return static_cast<index_t>(static_cast<double>(block.first + blocks * block.count) *
                                    pixel_bytes);
    };
    return {image, offset(1), offset(2), steps};
}

/// Prefetches the next block's parts of both images.
struct image_lookahead {
    lookahead x;
    lookahead y;

    image_lookahead() = default;
    image_lookahead(const lookahead& of_x, const lookahead& of_y) : x(of_x), y(of_y) {}

    template <class T>
    image_lookahead(const conv_shape& shape, const T* source, const T* result,
                    const pixel_range& block, index_t steps)
        : y(after_block(result, shape.out_pixels() * shape.groups * shape.out_channels, shape,
                        block, steps)) {
        // With gaps between the windows, much of the source is never read.
        if (shape.axes[2].stride > shape.axes[2].taps) return;
        x = after_block(source, shape.in_pixels() * shape.groups * shape.in_channels, shape, block,
                        steps);
    }

    TESSEL_HOST_INLINE void step() {
        x.step();
        y.step();
    }

    bool is_idle() const { return x.is_idle() && y.is_idle(); }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
