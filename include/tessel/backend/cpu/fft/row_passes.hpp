// The passes of Cooley and Tukey's FFT along one row, by decimation in time. The first pass makes
// short transforms of the row's strided subsequences, and puts them in digit-reversed order. Each
// later pass combines neighbouring transforms into longer ones, in place. Between the passes, the
// row is in split vectors.
#pragma once

#include <tessel/backend/cpu/fft/passes.hpp>
#include <tessel/backend/cpu/fft/split_vector.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// A pass takes one or more rows. Each has `Radix` pieces of `span` bytes, and a butterfly takes
/// one point from each piece. The pass does the first `width` bytes of the pieces.
struct row_pass_operands {
    byte_rows to;
    byte_rows from;
    index_t rows;
    index_t span;
    index_t width;
    bool inverse;
    /// If not null, the pass prefetches as many bytes from here on as it transforms.
    const std::byte* upcoming;
};

/// What to prefetch for a `lookahead`. It may lie outside the array, so the sum is of integers.
inline const std::byte* beyond(const std::byte* row, index_t ahead) {
    const auto address = reinterpret_cast<std::uintptr_t>(row) + ahead;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return ahead != 0 ? reinterpret_cast<const std::byte*>(address) : nullptr;
}

template <index_t Bytes>
TESSEL_HOST_INLINE void prefetch_upcoming(const std::byte*& upcoming) {
    if (upcoming == nullptr) return;
    TESSEL_UNROLL
    for (index_t at = 0; at < Bytes; at += cache_line) prefetch<cache::l2>(upcoming, at);
    step_by(upcoming, Bytes);
}

/// The first pass. It takes the row as a matrix of `Radix` rows, and writes the transform of column
/// i at byte `places[i]` of the target. There must be at least one vector of columns.
template <class T, int Radix>
struct scattering_pass {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const row_pass_operands* o, const std::uint32_t* places,
                                       double scale) {
        using V = widest_vector<Isa, T>;
        constexpr index_t side = V::lanes, size = 2 * sizeof(T);
        const rotation<V> turn(o->inverse);
        const auto factor = static_cast<T>(scale);
        const bool scales = scale != 1;
        const index_t span = o->span, last = o->width - V::bytes;
        const std::byte *from = o->from.data, *upcoming = o->upcoming;
        std::byte* to = o->to.data;
        for (index_t left = o->rows;; from += o->from.stride, to += o->to.stride) {
            for (index_t at = 0;; at = std::min(at + V::bytes, last)) { // the last may overlap
                prefetch_upcoming<Radix * V::bytes>(upcoming);
                const std::byte* source = from + at;
                V x[Radix];
                TESSEL_UNROLL
                for (int r = 0; r < Radix; ++r) {
                    if (r > 0) step_by(source, span);
                    x[r] = V::template load_once<Isa>(source);
                }
                butterfly<Radix>(x, turn);
                if (scales) {
                    TESSEL_UNROLL
                    for (int r = 0; r < Radix; ++r) x[r] = x[r] * factor;
                }
                const std::uint32_t* const place = places + static_cast<std::size_t>(at) / size;
                TESSEL_UNROLL
                for (int r = 0; r < Radix; r += 2 * side) {
                    V::transpose(x + r);
                    V::transpose(x + r + side);
                    TESSEL_UNROLL
                    for (int i = 0; i < side; ++i) {
                        split_vector<V>::of(x[r + i], x[r + side + i])
                            .store(to + place[i] + r * size);
                    }
                }
                if (at == last) break;
            }
            if (--left == 0) return;
        }
    }
};

/// A later pass. `cosines` and `sines` have a vector for each [split vector of a piece][piece but
/// the first]. The inverse needs negated sines, and takes the forward butterfly's results in
/// reverse order. Only the last pass interleaves the parts again.
template <class T, int Radix, bool IsLast>
struct combining_pass {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const row_pass_operands* o, const std::byte* cosines,
                                       const std::byte* sines) {
        using V = widest_vector<Isa, T>;
        using S = split_vector<V>;
        const rotation<S> turn;
        const index_t span = o->span;
        const index_t second = o->inverse ? (Radix - 1) * span : span;
        const index_t write_step = o->inverse ? -span : span;
        const std::byte *from = o->from.data, *upcoming = o->upcoming;
        std::byte* to = o->to.data;
        for (index_t left = o->rows;; from += o->from.stride, to += o->to.stride) {
            index_t at = 0, angle = 0;
            do {
                prefetch_upcoming<Radix * S::bytes>(upcoming);
                const std::byte* source = from + at;
                S x[Radix];
                TESSEL_UNROLL
                for (int r = 1; r < Radix; ++r, angle += V::bytes) {
                    step_by(source, span);
                    x[r] = turn.turned(S::template load<Isa>(source),
                                       V::template load_once<Isa>(cosines + angle),
                                       V::template load_once<Isa>(sines + angle));
                }
                x[0] = S::template load<Isa>(from + at);
                butterfly<Radix>(x, turn);
                std::byte* target = to + at;
                TESSEL_UNROLL
                for (int r = 0; r < Radix; ++r) {
                    if (r > 0) step_by(target, r == 1 ? second : write_step);
                    IsLast ? x[r].store_interleaved(target) : x[r].store(target);
                }
                at += S::bytes;
            } while (at < o->width);
            if (--left == 0) return;
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
