// The pixels of dense channels-last images, which the kernels of runtime/pixels.hpp visit.
#pragma once

#include <tessel/core/config.hpp>

namespace tessel::detail {

struct pixel {
    index_t sample, depth, row, column;
};

/// Images of [samples, depth, rows, columns, channels]. An axis that they lack has one element.
struct pixel_grid {
    index_t samples;
    index_t extents[3];
    index_t channels;

    TESSEL_INLINE index_t pixels_per_sample() const { return extents[0] * extents[1] * extents[2]; }

    /// Where the pixel's first channel lies, in elements.
    TESSEL_INLINE index_t offset(const pixel& p) const {
        const index_t row = (p.sample * extents[0] + p.depth) * extents[1] + p.row;
        return (row * extents[2] + p.column) * channels;
    }
};

} // namespace tessel::detail
