// The kernels of max pooling, on channels-last images.
//
// The forward pass can note the position of each window's winner. The backward pass then never
// reads x: each input pixel gathers dy from the windows that it won, so it needs no atomics and no
// zeroing. Windows of 2x2 that tile the image have unrolled kernels, which touch each byte once.
#pragma once

#include <tessel/ops/detail/pool_walk.hpp>
#include <tessel/runtime/pixels.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// The winners' positions. As int64, they count the image's pixels in row-major order. As bytes,
/// they count modulo 256 as if the image were one window wide and high, which still tells the
/// pixels of any one window apart.
struct max_pool_positions {
    std::uint8_t* bytes = nullptr;
    std::int64_t* words = nullptr;
    index_t rows, columns;

    max_pool_positions(const any_view& indices, const pool_geometry& windows)
        : rows(windows.axes[1].input), columns(windows.axes[2].input) {
        if (indices.type == dtype::i64) words = reinterpret_cast<std::int64_t*>(indices.data);
        if (indices.type != dtype::u8) return;
        bytes = reinterpret_cast<std::uint8_t*>(indices.data);
        rows = windows.axes[1].span;
        columns = windows.axes[2].span;
    }

    TESSEL_INLINE int of(const pixel& p) const {
        const index_t position = (p.depth * rows + p.row) * columns + p.column;
        return static_cast<int>(bytes != nullptr ? position & 255 : position);
    }

    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE auto load(const Lanes& lanes, index_t offset) const {
        return bytes != nullptr ? lanes.load(bytes + offset) : lanes.load(words + offset);
    }

    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void store(const Lanes& lanes, index_t offset,
                             const typename Lanes::positions& where) const {
        if (bytes != nullptr) lanes.store(bytes + offset, where);
        if (words != nullptr) lanes.store(words + offset, where);
    }
};

/// What each kernel below holds. A backward pass reads dy as `from`, and writes dx as `to`.
template <class E>
struct max_pool_operands {
    E* to;
    const E* from;
    max_pool_positions positions;
    pixel_grid input, output;
    pool_geometry windows;
};

template <class E>
struct max_of_window : max_pool_operands<E> {
    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& o) const {
        const auto window = pool_walk::over_window(this->windows, this->input, o);
        const int first = window.any() ? this->positions.of(window.at) : -1;
        for (; lanes.any(); lanes.next()) {
            auto best = Lanes::all(lowest<compute_t<E>>);
            auto where = Lanes::all_at(first);
            for (pool_walk i = window; i.any(); i.next(this->input)) {
                const auto x = lanes.load(this->from + i.offset);
                Lanes::keep_larger(best, where, x, this->positions.of(i.at));
            }
            lanes.store(this->to + this->output.offset(o), best);
            this->positions.store(lanes, this->output.offset(o), where);
        }
    }
};

template <class E>
struct gather_from_won_windows : max_pool_operands<E> {
    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& i) const {
        const auto readers = pool_walk::over_readers(this->windows, this->output, i);
        const int position = this->positions.of(i);
        for (; lanes.any(); lanes.next()) {
            auto sum = Lanes::all(0);
            for (pool_walk o = readers; o.any(); o.next(this->output)) {
                const auto where = this->positions.load(lanes, o.offset);
                sum = sum + Lanes::only_at(lanes.load(this->from + o.offset), where, position);
            }
            lanes.store(this->to + this->input.offset(i), sum);
        }
    }
};

/// Either pass for the tiles of `is_tiled_2x2`. It visits the result's pixels.
template <class E, bool Backward>
struct max_pool_2x2 : max_pool_operands<E> {
    TESSEL_FORWARDS_CALL
    template <class Lanes>
    TESSEL_INLINE void operator()(Lanes lanes, const pixel& o) const {
        const index_t pooled = this->output.offset(o);
        const index_t right = this->input.channels;
        const index_t below = this->input.extents[2] * right;
        const index_t corner = this->input.offset({o.sample, o.depth, 2 * o.row, 2 * o.column});
        // The byte positions of the tile's upper left and lower left pixels. Both are even.
        const auto upper = static_cast<int>((4 * (o.depth + o.row) + 2 * o.column) & 255);
        const int lower = (upper + 2) & 255;
        for (; lanes.any(); lanes.next()) {
            if constexpr (Backward) {
                const auto dy = lanes.load(this->from + pooled);
                const auto where = lanes.load(this->positions.bytes + pooled);
                E* const dx = this->to + corner;
                lanes.store(dx, Lanes::only_at(dy, where, upper));
                lanes.store(dx + right, Lanes::only_at(dy, where, upper + 1));
                lanes.store(dx + below, Lanes::only_at(dy, where, lower));
                lanes.store(dx + below + right, Lanes::only_at(dy, where, lower + 1));
            } else {
                const E* const x = this->from + corner;
                auto best = lanes.load(x);
                auto where = Lanes::all_at(upper);
                Lanes::keep_larger(best, where, lanes.load(x + right), upper + 1);
                Lanes::keep_larger(best, where, lanes.load(x + below), lower);
                Lanes::keep_larger(best, where, lanes.load(x + below + right), lower + 1);
                lanes.store(this->to + pooled, best);
                if (this->positions.bytes != nullptr)
                    lanes.store(this->positions.bytes + pooled, where);
            }
        }
    }
};

/// Whether windows of 2x2 cover each image exactly, and any positions are bytes.
template <class E>
bool is_tiled_2x2(const max_pool_operands<E>& pool) {
    const auto is_tiled = [&](int axis, index_t size) {
        const pool_axis& along = pool.windows.axes[axis];
        return along.span == size && along.stride == size && along.before == 0 &&
               along.input == along.output * size;
    };
    return is_tiled(0, 1) && is_tiled(1, 2) && is_tiled(2, 2) && pool.positions.words == nullptr;
}

} // namespace tessel::detail::inline TESSEL_BUILD
