// The kernels of resizing, on channels-last images.
//
// Every mode is a weighted sum of pixels whose weights are products of one weight for each axis. A
// small kernel first lists the taps of each position along each axis, on the device, so that a
// graph can capture it. The backward pass transposes those tables, and then runs the same gathering
// kernel. Wide filters are applied one axis at a time.
#pragma once

#include <tessel/ops/detail/resize_filter.hpp>
#include <tessel/runtime/pixels.hpp>
#include <tessel/runtime/tensor.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// The taps of each position along one axis. A position has room for `width` of them.
template <class T>
struct tap_table {
    int* counts;
    resize_tap<T>* taps;
    index_t positions;
    index_t width;

    TESSEL_INLINE resize_tap<T>* of(index_t position) const { return taps + position * width; }
};

/// Owns the tables of three axes, which are not filled yet.
template <class T, class Backend>
class tap_tables {
public:
    tap_table<T> axes[3];

    tap_tables(const basic_stream<Backend>& s, const resize_filter (&filters)[3], bool transposed) {
        index_t taps = 0;
        for (int axis = 0; axis < 3; ++axis) {
            const resize_filter& f = filters[axis];
            axes[axis].positions = transposed ? f.input : f.output;
            axes[axis].width = transposed ? f.most_readers() : std::min(f.width(), f.input);
            taps += axes[axis].positions * axes[axis].width;
        }
        counts_ = buffer<int, Backend>(s, positions());
        taps_ = buffer<resize_tap<T>, Backend>(s, taps);
        for (int axis = 0; axis < 3; ++axis) {
            const tap_table<T>* const before = axis > 0 ? &axes[axis - 1] : nullptr;
            axes[axis].counts = before ? before->counts + before->positions : counts_.data();
            axes[axis].taps = before ? before->of(before->positions) : taps_.data();
        }
    }

    index_t positions() const { return axes[0].positions + axes[1].positions + axes[2].positions; }

private:
    buffer<int, Backend> counts_;
    buffer<resize_tap<T>, Backend> taps_;
};

/// Fills one position of `tables`, which are numbered through all three axes. If there are
/// `forward` tables, these become their transposes.
template <class T>
struct list_taps {
    resize_filter filters[3];
    tap_table<T> tables[3];
    tap_table<T> forward[3];

    TESSEL_INLINE void operator()(index_t position) const {
        int axis = 0;
        while (position >= tables[axis].positions) position -= tables[axis++].positions;
        resize_tap<T>* const taps = tables[axis].of(position);
        tables[axis].counts[position] = forward[axis].taps == nullptr
                                            ? filters[axis].write_taps(position, taps)
                                            : write_readers(axis, position, taps);
    }

    TESSEL_INLINE int write_readers(int axis, index_t i, resize_tap<T>* readers) const {
        const index_t first = filters[axis].first_reader(i);
        int count = 0;
        for (index_t o = first; o < first + tables[axis].width; ++o) {
            const resize_tap<T>* const taps = forward[axis].of(o);
            int low = 0;
            for (int high = forward[axis].counts[o]; low < high;) { // a binary search for i
                const int middle = low + (high - low) / 2;
                if (taps[middle].position < i) {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
            if (low < forward[axis].counts[o] && taps[low].position == i)
                readers[count++] = {static_cast<int>(o), taps[low].weight};
        }
        return count;
    }
};

/// The taps of one position. An axis with no table is left as it is.
template <class T>
struct tap_list {
    const resize_tap<T>* taps = nullptr;
    int count = 1;
    int own_position;

    TESSEL_INLINE tap_list(const tap_table<T>& table, index_t position)
        : own_position(static_cast<int>(position)) {
        if (table.taps == nullptr) return;
        taps = table.of(position);
        count = table.counts[position];
    }

    TESSEL_INLINE resize_tap<T> operator[](int k) const {
        return taps != nullptr ? taps[k] : resize_tap<T>{own_position, 1};
    }
};

template <class E>
struct weighted_sum {
    using T = compute_t<E>;

    E* to;
    const E* from;
    pixel_grid target, source;
    tap_table<T> tables[3];
    T outside_value;

    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& p) const {
        const tap_list<T> depth(tables[0], p.depth);
        const tap_list<T> rows(tables[1], p.row);
        const resize_tap<T>* const columns = tables[2].of(p.column);
        const int column_count = tables[2].counts[p.column];
        const bool is_outside = depth.count < 0 || rows.count < 0 || column_count < 0;
        E* const result = to + target.offset(p);
        if (depth.count == 1 && rows.count == 1 && column_count == 1) { // nearest
            const pixel only{p.sample, depth[0].position, rows[0].position, columns[0].position};
            const E* const x = from + source.offset(only);
            const auto weight = Lanes::all(depth[0].weight * rows[0].weight * columns[0].weight);
            for (; lanes.any(); lanes.next()) lanes.store(result, weight * lanes.load(x));
        } else if (depth.count == 1 && rows.count == 2 && column_count == 2) { // bilinear
            const E* x[4];
            typename Lanes::values weights[4];
            TESSEL_UNROLL
            for (int k = 0; k < 4; ++k) {
                const resize_tap<T> row = rows[k / 2];
                const resize_tap<T> column = columns[k % 2];
                x[k] = from +
                       source.offset({p.sample, depth[0].position, row.position, column.position});
                weights[k] = Lanes::all(depth[0].weight * row.weight * column.weight);
            }
            for (; lanes.any(); lanes.next()) {
                const auto upper = weights[0] * lanes.load(x[0]) + weights[1] * lanes.load(x[1]);
                const auto lower = weights[2] * lanes.load(x[2]) + weights[3] * lanes.load(x[3]);
                lanes.store(result, upper + lower);
            }
        }
        // The two usual cases above have used up the channels.
        for (; lanes.any(); lanes.next()) {
            auto sum = Lanes::all(is_outside ? outside_value : 0);
            for (int d = 0; d < depth.count; ++d) {
                for (int r = 0; r < rows.count; ++r) {
                    const E* const row =
                        from + source.offset({p.sample, depth[d].position, rows[r].position, 0});
                    const T row_weight = depth[d].weight * rows[r].weight;
                    for (int c = 0; c < column_count; ++c) {
                        const auto x = lanes.load(row + columns[c].position * source.channels);
                        sum = sum + Lanes::all(row_weight * columns[c].weight) * x;
                    }
                }
            }
            lanes.store(result, sum);
        }
    }
};

/// Does the work of `whole` in a pass for each axis. A pass takes the axes before its own as
/// samples, and those after it as channels. Only the pass along the columns may then fill few
/// lanes, so it runs where the image is smaller: last if the image shrinks, and first if it grows.
template <class E, class Backend>
void resize_axis_by_axis(const basic_stream<Backend>& s, const weighted_sum<E>& whole) {
    buffer<E, Backend> between;
    const E* from = whole.from;
    pixel_grid image = whole.source;
    const bool grows = whole.target.pixels_per_sample() > image.pixels_per_sample();
    const int first_axis = image.extents[0] == 1 && whole.target.extents[0] == 1 ? 1 : 0;
    for (int step = first_axis; step < 3; ++step) {
        const int axis = grows ? 2 + first_axis - step : step;
        pixel_grid source{image.samples, {1, 1, image.extents[axis]}, image.channels};
        for (int other = 0; other < 3; ++other) {
            if (other != axis)
                (other < axis ? source.samples : source.channels) *= image.extents[other];
        }
        pixel_grid target = source;
        target.extents[2] = image.extents[axis] = whole.target.extents[axis];
        const bool is_last = step == 2;
        buffer<E, Backend> made(s,
                                is_last ? 0 : target.samples * target.extents[2] * target.channels);
        const weighted_sum<E> pass{is_last ? whole.to : made.data(), from, target, source,
                                   {{}, {}, whole.tables[axis]},     0};
        for_each_pixel<E>(s, target, whole.tables[axis].width, pass);
        between = std::move(made);
        from = pass.to;
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD
