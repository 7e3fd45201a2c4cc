// Moves the rows of heads between memory and the float buffers of both attention passes.
#pragma once

#include <tessel/backend/cpu/attention/prefetch_list.hpp>
#include <tessel/backend/cpu/launch/transpose.hpp>
#include <tessel/backend/shared/attention.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Rows that are `stride` elements apart.
template <class T>
struct row_run {
    T* first;
    index_t stride;

    T* operator[](index_t row) const { return first + row * stride; }
    row_run operator+(index_t rows) const { return {(*this)[rows], stride}; }
};

template <class T>
row_run<T> keys_of(const attention_shape& shape, const head_rows<T>& x, index_t pair) {
    return {shape.first_key(x, pair), x.token_stride};
}

/// Converts `rows` rows to float, and pads them with zeros to `width`. It also prefetches the rows
/// at `next`, if any, because a block is only a few pages, too short for the hardware prefetcher.
template <class T>
struct widen_rows {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(row_run<float> target, index_t width,
                                       row_run<const T> source, index_t rows, index_t size,
                                       row_run<const T> next) {
        constexpr int n = lanes<Isa, float>;
        constexpr index_t bytes = sizeof(T);
        for (index_t row = 0; row < rows; ++row) {
            float* const to = target[row];
            const T* const from = source[row];
            for (index_t byte = 0; next.first != nullptr && byte < size * bytes; byte += cache_line)
                prefetch<cache::l2>(next.first, row * next.stride * bytes + byte);
            index_t i = 0;
            for (; i + n <= size; i += n) {
                vec<Isa, float> v;
                load<Isa>(v, from + i);
                store<Isa>(to + i, v);
            }
            for (; i < width; ++i) to[i] = i < size ? static_cast<float>(from[i]) : 0;
        }
    }
};

/// Rounds `rows` rows of floats to `T`.
template <class T>
struct narrow_rows {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(row_run<T> target, row_run<float> source, index_t rows,
                                       index_t size) {
        for (index_t row = 0; row < rows; ++row) {
            T* const to = target[row];
            const float* const from = source[row];
            constexpr index_t step =
                Isa::vector_bytes / sizeof(T); // so that whole vectors are stored
            index_t done = 0;
            for (; done + step <= size; done += step) {
                TESSEL_INDEPENDENT
                for (index_t i = 0; i < step; ++i) put(to[done + i], from[done + i]);
            }
            for (; done < size; ++done) put(to[done], from[done]);
        }
    }
};

/// Writes the transpose of a contiguous matrix, in rows that are `to_stride` apart.
inline void transpose_floats(float* to, index_t to_stride, const float* from, index_t rows,
                             index_t columns) {
    best_kernel<copy_block_kernel<float, float>>()(to, to_stride,
                                                   {from, 1, columns, columns, rows});
}

/// Consecutive query rows of one key head.
struct query_tile {
    const attention_shape& shape;
    index_t pair, first_row;
    int rows;

    /// At most `height` rows, from `first_row` on.
    static query_tile at(const attention_shape& shape, index_t pair, index_t first_row,
                         int height) {
        return {shape, pair, first_row,
                static_cast<int>(std::min<index_t>(height, shape.rows() - first_row))};
    }

    /// Calls `visit(row, tokens)` for each query head, whose consecutive tokens are every
    /// `shape.group`-th row of the tile from `row` on. That saves dividing for each row.
    template <class Visit>
    void for_each_head(const Visit& visit) const {
        for (int row = 0; row < std::min<index_t>(shape.group, rows); ++row)
            visit(row, ceil_div(rows - row, shape.group));
    }

    /// Calls `visit(row, token, row_number)` for each row.
    template <class Visit>
    void for_each_row(const Visit& visit) const {
        for_each_head([&](int row, index_t tokens) {
            const index_t token = (first_row + row) / shape.group;
            const index_t number = shape.row_number(pair, first_row + row);
            for (index_t i = 0; i < tokens; ++i)
                visit(row + i * shape.group, token + i, number + i);
        });
    }

    template <class T>
    row_run<T> run_of(const head_rows<T>& x, int row) const {
        return {shape.query_row(x, pair, first_row + row), x.token_stride};
    }

    template <class T>
    void prefetch(prefetch_list& list, const head_rows<T>& x) const {
        for_each_head([&](int row, index_t tokens) {
            list.add(run_of(x, row).first, x.token_stride, tokens, shape.head_size);
        });
    }

    /// Takes the keys that are numbered like the tile's rows, so that a head's tiles share them
    /// out.
    template <class T>
    void prefetch_keys(prefetch_list& list, const head_rows<T>& x, index_t of_pair) const {
        if (of_pair == shape.pairs() || first_row >= shape.capacity) return;
        list.add(keys_of(shape, x, of_pair)[first_row], x.token_stride,
                 std::min<index_t>(rows, shape.capacity - first_row), shape.head_size);
    }

    /// Fills `to` [height][width] with the tile's rows of `x`, padded with zeros.
    template <class T>
    void load(float* to, index_t height, index_t width, const head_rows<const T>& x) const {
        for_each_head([&](int row, index_t tokens) {
            best_kernel<widen_rows<T>>()({to + row * width, shape.group * width}, width,
                                         run_of(x, row), tokens, shape.head_size, {});
        });
        std::fill(to + rows * width, to + height * width, 0.0F);
    }

    template <class T>
    void store(const head_rows<T>& x, float* from, index_t width) const {
        for_each_head([&](int row, index_t tokens) {
            best_kernel<narrow_rows<T>>()(run_of(x, row), {from + row * width, shape.group * width},
                                          tokens, shape.head_size);
        });
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
