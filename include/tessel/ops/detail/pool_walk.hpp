// A walk over the pixels of one window, or over the windows that span one pixel.
#pragma once

#include <tessel/ops/detail/pool_geometry.hpp>

namespace tessel::detail {

/// It is one flat loop, because setting up three nested ones costs more than a small window's work.
class pool_walk {
public:
    pixel at;
    index_t offset; ///< of `at`, in elements

    /// The pixels of `input` in the window `o`.
    TESSEL_INLINE static pool_walk over_window(const pool_geometry& windows,
                                               const pixel_grid& input, const pixel& o) {
        const pool_axis* const axes = windows.axes;
        return {input,
                o.sample,
                {axes[0].window(o.depth), axes[0].dilation},
                {axes[1].window(o.row), axes[1].dilation},
                {axes[2].window(o.column), axes[2].dilation}};
    }

    /// The pixels of `output` whose windows span the pixel `i`.
    TESSEL_INLINE static pool_walk over_readers(const pool_geometry& windows,
                                                const pixel_grid& output, const pixel& i) {
        const pool_axis* const axes = windows.axes;
        return {output,
                i.sample,
                {axes[0].readers(i.depth), 1},
                {axes[1].readers(i.row), 1},
                {axes[2].readers(i.column), 1}};
    }

    TESSEL_INLINE bool any() const { return any_; }

    TESSEL_INLINE void next(const pixel_grid& grid) {
        offset += columns_.step * grid.channels;
        at.column += columns_.step;
        if (at.column < columns_.end) return;
        at.column = columns_.first;
        at.row += rows_.step;
        if (at.row >= rows_.end) {
            at.row = rows_.first;
            at.depth += depth_.step;
            any_ = at.depth < depth_.end;
        }
        offset = grid.offset(at);
    }

private:
    struct steps : position_range {
        index_t step;
    };

    TESSEL_INLINE pool_walk(const pixel_grid& grid, index_t sample, steps depth, steps rows,
                            steps columns)
        : at{sample, depth.first, rows.first, columns.first}, offset(grid.offset(at)),
          depth_(depth), rows_(rows), columns_(columns),
          any_(depth.first < depth.end && rows.first < rows.end && columns.first < columns.end) {}

    steps depth_, rows_, columns_;
    bool any_;
};

} // namespace tessel::detail
