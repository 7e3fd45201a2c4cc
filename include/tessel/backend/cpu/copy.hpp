// Copies and zeroing within host memory.
#pragma once

#include <tessel/backend/cpu/map.hpp>
#include <tessel/backend/cpu/transpose.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Copies matrices whose rows are contiguous in `to` and whose columns are in `from`, in tiles.
template <class T>
void copy_transposed(const region& to, const region& from) {
    constexpr index_t tile = 64;
    const auto copy = compiled<copy_block_kernel<T, T>>();
    const index_t rows = to.axes[to.rank - 2].extent;
    const index_t columns = to.inner().extent;
    const index_t to_stride = to.axes[to.rank - 2].stride;
    const index_t from_stride = from.inner().stride;
    const region to_matrices = outer_part(to, 2);
    const region from_matrices = outer_part(from, 2);
    const index_t across = ceil_div(columns, tile);
    const index_t tiles = ceil_div(rows, tile) * across;
    const index_t grain = ceil_div(task_elements, std::min(rows, tile) * std::min(columns, tile));
    parallel_ranges(to_matrices.count * tiles, grain, [&](index_t begin, index_t end) {
        for (index_t index = begin; index < end; ++index) {
            const index_t i = index % tiles / across * tile;
            const index_t j = index % across * tile;
            auto* const target = reinterpret_cast<T*>(to_matrices.element(index / tiles));
            const auto* const source = reinterpret_cast<T*>(from_matrices.element(index / tiles));
            copy(target + i * to_stride + j, to_stride,
                 {source + i + j * from_stride, 1, from_stride, std::min(tile, rows - i),
                  std::min(tile, columns - j)});
        }
    });
}

inline void copy_rows(const region& to, const region& from) {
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

/// Copies between equally shaped, non-empty regions of `T`.
template <class T>
void copy_elements(queue& q, std::array<region, 2> pair) {
    simplify(pair);
    if constexpr (std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8)) {
        if (arrange_as_transpose(pair))
            return q.submit([=] { copy_transposed<T>(pair[0], pair[1]); });
    }
    q.submit([=] { copy_rows(pair[0], pair[1]); });
}

inline void zero_elements(queue& q, region to) {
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
