// Copies and zeroing within host memory. A copy goes row by row, unless its two sides are
// contiguous along different axes. Then it is a transpose: in tiles that fit L1 or, for a matrix
// that does not fit the cache, in bands that are streamed past it. The sizes follow from those of
// the caches, and were not tuned one by one.
#pragma once

#include <tessel/backend/cpu/launch/map.hpp>
#include <tessel/backend/cpu/launch/transpose_stream.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Matrices whose rows are contiguous in `to`, and whose columns are in `from`.
template <class Word>
class transposed_copy {
    using streaming = transpose_stream_kernel<Word>;

public:
    transposed_copy(const any_view& to, const any_view& from)
        : to_(outer_part(to, 2)), from_(outer_part(from, 2)), rows_(to.axes[to.rank - 2].extent),
          columns_(to.inner().extent), to_stride_(to.axes[to.rank - 2].stride),
          from_stride_(from.inner().stride) {}

    void submit(queue& q) const {
        if constexpr (sizeof(Word) == 4 || sizeof(Word) == 8) {
            constexpr index_t beyond_cache = index_t{16} << 20;
            if (std::min(rows_, columns_) >= 512 && rows_ * columns_ * size >= beyond_cache) {
                const int threads = thread_pool::threads();
                const auto rings = q.allocate(threads * ring_size * size);
                return q.submit([*this, threads, memory = static_cast<Word*>(rings->data)] {
                    in_bands(threads, memory);
                });
            }
        }
        q.submit([*this] { in_tiles(); });
    }

private:
    static constexpr index_t size = sizeof(Word);
    static constexpr index_t ring_size = streaming::ring_rows * streaming::ring_stride;

    Word* to(index_t matrix, index_t i, index_t j) const {
        return reinterpret_cast<Word*>(to_.element(matrix)) + i * to_stride_ + j;
    }

    const Word* from(index_t matrix, index_t i, index_t j) const {
        return reinterpret_cast<const Word*>(from_.element(matrix)) + i + j * from_stride_;
    }

    void copy_block(index_t matrix, index_t i, index_t j, index_t rows, index_t columns) const {
        best_kernel<copy_block_kernel<Word, Word>>()(
            to(matrix, i, j), to_stride_, {from(matrix, i, j), 1, from_stride_, rows, columns});
    }

    void in_tiles() const {
        constexpr index_t tile = 64;
        const index_t across = ceil_div(columns_, tile);
        const index_t tiles = ceil_div(rows_, tile) * across;
        const index_t grain =
            ceil_div(task_elements, std::min(rows_, tile) * std::min(columns_, tile));
        parallel_ranges(to_.count * tiles, grain, [&](index_t begin, index_t end) {
            for (index_t index = begin; index < end; ++index) {
                const index_t i = index % tiles / across * tile;
                const index_t j = index % across * tile;
                copy_block(index / tiles, i, j, std::min(tile, rows_ - i),
                           std::min(tile, columns_ - j));
            }
        });
    }

    void in_bands(int threads, Word* rings) const {
        const index_t height =
            round_up(ceil_div(rows_, ceil_div(rows_, streaming::band)), streaming::line);
        const index_t bands = ceil_div(rows_, height);
        const index_t across = std::max<index_t>(1, columns_ / 4096);
        parallel_tasks(to_.count * bands * across, threads, [&](index_t task, int thread) {
            const index_t matrix = task / across / bands;
            const index_t i = task / across % bands * height;
            const index_t j = columns_ * (task % across) / across;
            const index_t columns = columns_ * (task % across + 1) / across - j;
            const index_t rows = std::min(height, rows_ - i);
            const index_t whole = rows / streaming::line * streaming::line;
            best_kernel<streaming>()(to(matrix, i, j), to_stride_, from(matrix, i, j), from_stride_,
                                     whole, columns, rings + thread * ring_size);
            copy_block(matrix, i, j, whole, streaming::line);
            copy_block(matrix, i, j + columns - streaming::margin, whole, streaming::margin);
            if (whole < rows) copy_block(matrix, i + whole, j, rows - whole, columns);
        });
    }

    any_view to_, from_; // the first element of each matrix
    index_t rows_, columns_, to_stride_, from_stride_;
};

inline void copy_rows(const any_view& to, const any_view& from) {
    const index_t size = to.element_size;
    const index_t length = to.inner().extent;
    parallel_ranges(to.count, 4 * task_elements, [&](index_t begin, index_t end) {
        for (index_t run = 0; begin < end; begin += run) {
            run = std::min(length - begin % length, end - begin);
            copy_strided(to.element(begin), to.inner().stride * size, from.element(begin),
                         from.inner().stride * size, run, size);
        }
    });
}

TESSEL_OUTLINE inline void copy_by_rows(queue& q, const std::array<any_view, 2>& pair) {
    q.submit([=] { copy_rows(pair[0], pair[1]); });
}

/// Copies between equally shaped, non-empty views of `T`.
template <class T>
void copy_elements(queue& q, std::array<any_view, 2> pair) {
    simplify(pair);
    if constexpr (std::is_arithmetic_v<T> || narrow_float<T>) {
        using word = std::conditional_t<narrow_float<T>, std::uint16_t, T>;
        if (arrange_as_transpose(pair)) return transposed_copy<word>(pair[0], pair[1]).submit(q);
    }
    copy_by_rows(q, pair);
}

template <class T>
void zero_elements(queue& q, any_view to) {
    simplify({&to, 1});
    q.submit([=] {
        const index_t length = to.inner().stride == 1 ? to.inner().extent : 1;
        parallel_ranges(to.count, 4 * task_elements, [&](index_t begin, index_t end) {
            for (index_t run = 0; begin < end; begin += run) {
                run = std::min(length - begin % length, end - begin);
                std::memset(to.element(begin), 0, run * to.element_size);
            }
        });
    });
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
