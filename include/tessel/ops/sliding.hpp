// Sums over a window that slides along the last axis, for the signal functions.
#pragma once

#include <tessel/core/math.hpp>
#include <tessel/runtime/for_each.hpp>
#include <tessel/runtime/rows.hpp>

namespace tessel::op {

/// y[..., i] is the sum of x[..., i + k] * taps[..., k].
struct sliding_dot {
    static constexpr const char* name = "sliding_dot";
    static constexpr std::array outputs{operand("y").of_ranks(1)};
    static constexpr std::array inputs{operand("x").of_ranks(1), operand("the taps").of_ranks(1)};
    using types = type_list<float, double>;
    template <class T>
    using signatures = signature<T, T, T>;

    static void validate(const spec& y, const spec& x, const spec& taps) {
        const index_t count = taps.extent(-1);
        if (count > 0 && taps.shape() == x.shape().with(-1, count) &&
            y.shape() == x.shape().with(-1, x.extent(-1) - count + 1))
            return;
        fail(name, "x ", x.shape(), " and the taps ", taps.shape(), " do not give y ", y.shape());
    }

    bool operator==(const sliding_dot&) const = default;
};

/// Adds each frames[..., f, :] to y from position f * hop on. What no frame covers is 0.
struct overlap_add {
    static constexpr const char* name = "overlap_add";
    static constexpr std::array outputs{operand("y").of_ranks(1)};
    static constexpr std::array inputs{operand("the frames").of_ranks(2)};
    using types = type_list<float, double>;
    template <class T>
    using signatures = signature<T, T>;

    index_t hop = 1;

    void validate(const spec& y, const spec& frames) const {
        if (hop < 1) fail(name, "the hop must be positive, but is ", hop);
        if (y.shape().without(-1) != frames.shape().without(-1).without(-1))
            fail(name, "y ", y.shape(), " and the frames ", frames.shape(),
                 " differ in their batch");
    }

    bool operator==(const overlap_add&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Each call sums `Block` neighbouring results. A CPU keeps them in vector registers.
template <class T, int Block>
struct sum_taps {
    row_pointers<T> y;
    row_pointers<const T> x;
    row_pointers<const T> taps;
    index_t results;
    index_t count;

    TESSEL_INLINE void operator()(index_t block) const {
        const index_t blocks = ceil_div(results, Block);
        const index_t row = block / blocks, first = block % blocks * Block;
        if (first + Block <= results) return sum<Block>(row, first);
        for (index_t i = first; i < results; ++i) sum<1>(row, i);
    }

    template <int Width>
    TESSEL_INLINE void sum(index_t row, index_t first) const {
        T sums[Width] = {};
        const T* const source = x[row] + first;
        for (index_t k = 0; k < count; ++k) {
            const T tap = taps[row][k];
            for (int i = 0; i < Width; ++i) sums[i] += source[k + i] * tap;
        }
        for (int i = 0; i < Width; ++i) y[row][first + i] = sums[i];
    }
};

template <class Backend, class T>
void run(const op::sliding_dot&, const basic_stream<Backend>& s, const typed_view<T>& y,
         const typed_view<const T>& x, const typed_view<const T>& taps) {
    constexpr int block = std::same_as<Backend, cpu> ? 256 / sizeof(T) : 1;
    const auto from = as_rows(s, x);
    const auto weights = as_rows(s, taps);
    const auto to = as_rows(s, y);
    const index_t results = y.extent(-1), count = taps.extent(-1);
    for_each_index(queue_of(s), dims<1>{to.extent(0) * ceil_div(results, block)}, 8 * count,
                   sum_taps<T, block>{to.rows(), from.rows(), weights.rows(), results, count});
    to.commit();
}

/// Each call gathers `Block` neighbouring results from the frames that cover them, so the order of
/// the sums is fixed.
template <class T, int Block>
struct sum_frames {
    row_pointers<T> y;
    const T* frames;
    index_t count;
    index_t length;
    index_t hop;
    index_t results;

    TESSEL_INLINE void operator()(index_t block) const {
        const index_t blocks = ceil_div(results, Block);
        const index_t row = block / blocks, first = block % blocks * Block;
        const index_t end = minimum(first + Block, results);
        T* const sums = y[row];
        for (index_t i = first; i < end; ++i) sums[i] = 0;
        for (index_t f = minimum((end - 1) / hop, count - 1); f >= 0 && f * hop + length > first;
             --f) {
            const T* const frame = frames + (row * count + f) * length;
            const index_t start = f * hop, stop = minimum(start + length, end);
            TESSEL_INDEPENDENT
            for (index_t i = maximum(start, first); i < stop; ++i) sums[i] += frame[i - start];
        }
    }
};

template <class Backend, class T>
void run(const op::overlap_add& op, const basic_stream<Backend>& s, const typed_view<T>& y,
         const typed_view<const T>& frames) {
    constexpr int block = std::same_as<Backend, cpu> ? 1024 : 1;
    const auto from = as_flat(s, frames);
    const auto to = as_rows(s, y);
    const index_t results = y.extent(-1), length = frames.extent(-1);
    for_each_index(queue_of(s), dims<1>{to.extent(0) * ceil_div(results, block)},
                   block * (1 + length / op.hop),
                   sum_frames<T, block>{to.rows(), from.elements(), frames.extent(-2), length,
                                        op.hop, results});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(FFT, sliding_dot);
TESSEL_COMPILED_OP(FFT, overlap_add);
