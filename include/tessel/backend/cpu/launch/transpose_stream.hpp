// Transposes a matrix that is too large for the caches.
//
// DRAM is fast only for long sequential reads, and for whole cache lines written with non-temporal
// stores, which bypass the cache. A tiled transpose gives neither. This kernel copies page-long
// runs of source rows into a ring buffer that stays in L2, transposes squares out of the ring, and
// writes whole, aligned lines to the target.
//
// The sizes follow from those of a page and a cache line. docs/performance.md compares the result
// with `memcpy`.
#pragma once

#include <tessel/backend/cpu/launch/transpose.hpp>

#include <cstdint>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Transposes a band of the target's rows, from the first whole cache line of each row to within
/// `margin` of its end. The caller copies the first `line` and the last `margin` columns.
template <class T>
struct transpose_stream_kernel {
    static constexpr index_t line = cache_line / sizeof(T);
    static constexpr index_t band = 4096 / sizeof(T); // a page of each source row
    static constexpr index_t step = 2 * line;         // target columns written in one sweep
    // A sweep transposes one line more, as the target rows differ in alignment.
    static constexpr index_t window = step + line;
    static constexpr index_t margin = window;
    static constexpr index_t ring_rows = window + step;
    // The extra line keeps the rows from falling into the same cache sets.
    static constexpr index_t ring_stride = band + line;

    /// `rows` is a multiple of `line`, and at most `band`.
    template <class Isa>
    TESSEL_HOST_INLINE static void run(T* to, index_t to_stride, const T* from, index_t from_stride,
                                       index_t rows, index_t columns, T* ring) {
        constexpr int n = lanes<Isa, T>;
        index_t row = 0; // the next source row to copy into the ring
        index_t column = 0;
        const auto stage = [&](index_t lines) {
            for (; lines > 0 && row < columns; --lines) {
                const T* const source = from + row * from_stride + column;
                prefetch<cache::l2>(source, from_stride * index_t{sizeof(T)});
                move_line<Isa, false>(ring + row % ring_rows * ring_stride + column, source);
                column += line;
                if (column == rows) column = 0, ++row;
            }
        };
        stage(window * rows / line);
        for (index_t j = 0; j + window <= columns; j += step) {
            for (index_t i = 0; i < rows; i += n) {
                alignas(cache_line) T turned[n][window];
                for (index_t k = 0; k < window; k += n) {
                    transpose_square<Isa>(turned[0] + k, window,
                                          ring + (j + k) % ring_rows * ring_stride + i,
                                          ring_stride);
                }
                for (index_t r = 0; r < n; ++r) {
                    T* const target = to + (i + r) * to_stride + j;
                    const index_t skip =
                        -reinterpret_cast<std::uintptr_t>(target) % cache_line / sizeof(T);
                    move_line<Isa, true>(target + skip, turned[r] + skip);
                    move_line<Isa, true>(target + skip + line, turned[r] + skip + line);
                    stage(step / line); // refill the ring between writes, so that the two overlap
                }
            }
        }
        finish_streaming();
    }

private:
    template <class Isa, bool PastCache>
    TESSEL_HOST_INLINE static void move_line(T* to, const T* from) {
        TESSEL_UNROLL
        for (index_t k = 0; k < line; k += lanes<Isa, T>) {
            vec<Isa, T> v;
            load<Isa>(v, from + k);
            if constexpr (PastCache) {
                Isa::stream(*reinterpret_cast<stored_vec<Isa, T>*>(to + k), v);
            } else {
                store<Isa>(to + k, v);
            }
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
