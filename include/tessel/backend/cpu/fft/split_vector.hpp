// Complex numbers as one SIMD vector of real parts and one of imaginary parts. Unlike those of a
// `complex_vector`, their products need no shuffles, which compete with multiplications for a port.
// That pays for converting a row at both ends, if several passes lie between.
#pragma once

#include <tessel/backend/cpu/fft/complex_vector.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// `V` is a `complex_vector`. This holds the numbers of two of them, in the order of `split_lane`.
template <class V>
struct split_vector {
    using part_type = typename V::part_type;
    static constexpr index_t bytes = 2 * V::bytes;

    V re;
    V im;

    template <class Isa>
    TESSEL_HOST_INLINE static split_vector load(const std::byte* from) {
        return {V::template load_once<Isa>(from), V::template load_once<Isa>(from + V::bytes)};
    }

    TESSEL_HOST_INLINE void store(std::byte* to) const {
        re.store(to);
        im.store(to + V::bytes);
    }

    TESSEL_HOST_INLINE static split_vector of(const V& first, const V& second) {
        return {first.template parts_with<0>(second), first.template parts_with<1>(second)};
    }

    /// Stores the two vectors that `of` took.
    TESSEL_HOST_INLINE void store_interleaved(std::byte* to) const {
        re.template interleaved_with<0>(im).store(to);
        re.template interleaved_with<1>(im).store(to + V::bytes);
    }

    TESSEL_HOST_INLINE split_vector operator+(const split_vector& z) const {
        return {re + z.re, im + z.im};
    }
    TESSEL_HOST_INLINE split_vector operator-(const split_vector& z) const {
        return {re - z.re, im - z.im};
    }
    TESSEL_HOST_INLINE split_vector operator*(part_type factor) const {
        return {re * factor, im * factor};
    }
    TESSEL_HOST_INLINE split_vector plus(const split_vector& z, part_type factor) const {
        return {re.plus(z.re, factor), im.plus(z.im, factor)};
    }
    TESSEL_HOST_INLINE split_vector minus(const split_vector& z, part_type factor) const {
        return {re.minus(z.re, factor), im.minus(z.im, factor)};
    }
};

/// The lane of a `split_vector` that holds number `k`, if each `complex_vector` has `lanes` numbers
/// of `size` bytes. The two vectors take turns every 16 bytes, as shuffles within those are cheap.
constexpr index_t split_lane(index_t k, index_t lanes, index_t size) {
    const index_t run = 16 / size;
    return k % lanes / run * 2 * run + k / lanes * run + k % run;
}

/// Split vectors always turn clockwise. `combining_pass` explains how they serve the inverse.
template <class V>
struct rotation<split_vector<V>> {
    using S = split_vector<V>;

    /// The angle is a scalar, or has a value for each lane.
    template <class Factor>
    TESSEL_HOST_INLINE S turned(const S& x, const Factor& cosine, const Factor& sine) const {
        if constexpr (std::is_same_v<Factor, V>) {
            return {x.re.times(cosine).plus(x.im, sine), x.im.times(cosine).minus(x.re, sine)};
        } else {
            return {(x.re * cosine).plus(x.im, sine), (x.im * cosine).minus(x.re, sine)};
        }
    }

    TESSEL_HOST_INLINE S quarter_turn(const S& x) const { return {x.im, V{-x.re.parts}}; }

    TESSEL_HOST_INLINE void combine(S& sum, S& difference, const S& a, const S& b) const {
        const S plus{a.re + b.im, a.im - b.re}, minus{a.re - b.im, a.im + b.re};
        sum = plus;
        difference = minus;
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
