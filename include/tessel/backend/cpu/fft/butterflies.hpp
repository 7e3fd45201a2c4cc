// Transforms of a few points in registers, one in each SIMD lane. Those of 2 points, 4 points and
// an odd prime are written out, and the others are products of two of those.
#pragma once

#include <tessel/backend/cpu/fft/complex_vector.hpp>

#include <numbers>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// The cosines and sines of the multiples of 2 pi / Radix, from their series.
template <class T, int Radix>
struct small_roots {
    T cosine[Radix]{};
    T sine[Radix]{};

    constexpr small_roots() {
        for (int k = 0; k < Radix; ++k) {
            const long double angle =
                2 * std::numbers::pi_v<long double> * (2 * k > Radix ? k - Radix : k) / Radix;
            long double sums[4] = {};
            long double term = 1;
            for (int power = 0; power < 40; term *= angle / ++power) sums[power % 4] += term;
            cosine[k] = static_cast<T>(sums[0] - sums[2]);
            sine[k] = static_cast<T>(sums[1] - sums[3]);
        }
    }
};

template <class T, int Radix>
inline constexpr small_roots<T, Radix> roots_of;

template <int Radix, class V>
TESSEL_HOST_INLINE void butterfly(V* x, const rotation<V>& turn);

/// Points j and Radix - j have conjugate factors. So their sum is multiplied by cosines and their
/// difference by sines, and each pair of such totals gives two results.
template <int Radix, class V>
TESSEL_HOST_INLINE void odd_butterfly(V* x, const rotation<V>& turn) {
    constexpr int pairs = Radix / 2;
    constexpr const auto& roots = roots_of<typename V::part_type, Radix>;
    const V first = x[0];
    V sums[pairs], differences[pairs];
    TESSEL_UNROLL
    for (int j = 0; j < pairs; ++j) {
        sums[j] = x[1 + j] + x[Radix - 1 - j];
        differences[j] = x[1 + j] - x[Radix - 1 - j];
        x[0] = x[0] + sums[j];
    }
    TESSEL_UNROLL
    for (int k = 1; k <= pairs; ++k) {
        V even = first.plus(sums[0], roots.cosine[k]);
        V odd = differences[0] * roots.sine[k];
        TESSEL_UNROLL
        for (int j = 1; j < pairs; ++j) {
            even = even.plus(sums[j], roots.cosine[(j + 1) * k % Radix]);
            odd = odd.plus(differences[j], roots.sine[(j + 1) * k % Radix]);
        }
        turn.combine(x[k], x[Radix - k], even, odd);
    }
}

/// Q transforms of P points, and then P of Q points. Cooley and Tukey's method puts twiddle factors
/// between them. If P and Q are coprime, Good and Thomas's order of the points needs none.
template <int P, int Q, class V>
TESSEL_HOST_INLINE void composite_butterfly(V* x, const rotation<V>& turn) {
    constexpr int radix = P * Q;
    constexpr bool coprime = P % Q != 0;
    constexpr const auto& roots = roots_of<typename V::part_type, radix>;
    V grid[P][Q];
    TESSEL_UNROLL
    for (int q = 0; q < Q; ++q) {
        V column[P];
        TESSEL_UNROLL
        for (int p = 0; p < P; ++p) column[p] = x[(Q * p + (coprime ? P * q : q)) % radix];
        butterfly<P>(column, turn);
        TESSEL_UNROLL
        for (int p = 0; p < P; ++p) {
            if (coprime || p * q == 0) {
                grid[p][q] = column[p];
            } else if (4 * p * q == radix) {
                grid[p][q] = turn.quarter_turn(column[p]);
            } else {
                grid[p][q] = turn.turned(column[p], roots.cosine[p * q], roots.sine[p * q]);
            }
        }
    }
    TESSEL_UNROLL
    for (int p = 0; p < P; ++p) butterfly<Q>(grid[p], turn);
    TESSEL_UNROLL
    for (int k = 0; k < radix; ++k) x[k] = grid[k % P][coprime ? k % Q : k / P];
}

/// An eighth of a turn is a sum with a quarter turn, times a factor that the last additions take as
/// multiply-adds. That saves three operations over `composite_butterfly`.
template <class V>
TESSEL_HOST_INLINE void butterfly_of_eight(V* x, const rotation<V>& turn) {
    constexpr auto factor = roots_of<typename V::part_type, 8>.cosine[1];
    V even[] = {x[0], x[2], x[4], x[6]}, odd[] = {x[1], x[3], x[5], x[7]};
    butterfly<4>(odd, turn);
    V unused; // odd[1] gains its own quarter turn, and odd[3] loses its own
    turn.combine(odd[1], unused, odd[1], odd[1]);
    turn.combine(unused, odd[3], odd[3], odd[3]);
    butterfly<4>(even, turn);
    x[0] = even[0] + odd[0];
    x[4] = even[0] - odd[0];
    turn.combine(x[2], x[6], even[2], odd[2]);
    x[1] = even[1].plus(odd[1], factor);
    x[5] = even[1].minus(odd[1], factor);
    x[3] = even[3].minus(odd[3], factor);
    x[7] = even[3].plus(odd[3], factor);
}

template <int Radix, class V>
TESSEL_HOST_INLINE void butterfly([[maybe_unused]] V* x, [[maybe_unused]] const rotation<V>& turn) {
    if constexpr (Radix == 2) {
        const V difference = x[0] - x[1];
        x[0] = x[0] + x[1];
        x[1] = difference;
    } else if constexpr (Radix == 4) {
        const V even = x[0] + x[2], odd = x[1] + x[3];
        turn.combine(x[1], x[3], x[0] - x[2], x[1] - x[3]);
        x[0] = even + odd;
        x[2] = even - odd;
    } else if constexpr (Radix == 8) {
        butterfly_of_eight(x, turn);
    } else if constexpr (Radix % 4 == 0) {
        composite_butterfly<4, Radix / 4>(x, turn);
    } else if constexpr (Radix % 2 == 0) {
        composite_butterfly<Radix / 2, 2>(x, turn);
    } else if constexpr (Radix > 1) {
        odd_butterfly<Radix>(x, turn);
    }
}

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
