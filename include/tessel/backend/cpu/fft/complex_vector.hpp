// A SIMD vector of complex numbers. The real and imaginary parts alternate, as they do in an array,
// so a kernel reads and writes the user's memory as it lies, and a butterfly of 16 points fits in
// 16 registers. The price is one swap of the parts for each product with i.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <cstddef>
#include <utility>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

template <class T, int Lanes>
struct complex_vector {
    using part_type = T;
    using raw = typename vector_of<T, 2 * Lanes>::type;
    using stored = typename vector_of<T, 2 * Lanes>::stored;
    static constexpr int lanes = Lanes;
    static constexpr index_t bytes = sizeof(raw);

    raw parts;

    TESSEL_HOST_INLINE static complex_vector load(const void* from) {
        return {static_cast<const stored*>(from)->value};
    }

    /// A load that the compiler does not repeat for each instruction that uses the vector.
    template <class Isa>
    TESSEL_HOST_INLINE static complex_vector load_once(const void* from) {
        auto bits = (vec<Isa, float>)load(from).parts;
        Isa::keep_in_register(bits);
        return {(raw)bits};
    }

    TESSEL_HOST_INLINE void store(void* to) const { static_cast<stored*>(to)->value = parts; }

    /// 1 - i in each lane. Multiplying part by part with it conjugates.
    TESSEL_HOST_INLINE static complex_vector plus_minus() {
        static constexpr T signs[] = {1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1};
        return load(signs);
    }

    TESSEL_HOST_INLINE complex_vector operator+(const complex_vector& z) const {
        return {parts + z.parts};
    }
    TESSEL_HOST_INLINE complex_vector operator-(const complex_vector& z) const {
        return {parts - z.parts};
    }
    TESSEL_HOST_INLINE complex_vector operator*(T factor) const { return {parts * factor}; }

    // These three work part by part. The sums are single expressions, so that Clang fuses them too.
    TESSEL_HOST_INLINE complex_vector times(const complex_vector& z) const {
        return {parts * z.parts};
    }
    template <class Factor>
    TESSEL_HOST_INLINE complex_vector plus(const complex_vector& a, const Factor& b) const {
        return {parts + a.parts * unwrapped(b)};
    }
    template <class Factor>
    TESSEL_HOST_INLINE complex_vector minus(const complex_vector& a, const Factor& b) const {
        return {parts - a.parts * unwrapped(b)};
    }

    TESSEL_HOST_INLINE complex_vector swapped() const { return shuffled<other_part>(*this); }
    TESSEL_HOST_INLINE complex_vector reals() const { return shuffled<real_part>(*this); }
    TESSEL_HOST_INLINE complex_vector imaginaries() const {
        return shuffled<imaginary_part>(*this);
    }
    TESSEL_HOST_INLINE complex_vector reversed() const { return shuffled<mirrored_part>(*this); }

    /// Part 0 or 1 of each number of this vector and `second`, which take turns every 16 bytes.
    template <int Part>
    TESSEL_HOST_INLINE complex_vector parts_with(const complex_vector& second) const {
        return shuffled<split_part<Part>>(second);
    }

    /// Undoes `parts_with`: gives vector 0 or 1 from these real parts and the imaginary ones.
    template <int Which>
    TESSEL_HOST_INLINE complex_vector interleaved_with(const complex_vector& second) const {
        return shuffled<interleaved_part<Which>>(second);
    }

    /// Transposes a square of vectors. Each round exchanges the off-diagonal blocks of one size.
    template <int Block = 1>
    TESSEL_HOST_INLINE static void transpose(complex_vector* rows) {
        if constexpr (Block < Lanes) {
            TESSEL_UNROLL
            for (int i = 0; i < Lanes; ++i) {
                if ((i & Block) != 0) continue;
                const complex_vector upper = rows[i], lower = rows[i + Block];
                rows[i] = upper.template shuffled<even_blocks<Block>>(lower);
                rows[i + Block] = upper.template shuffled<odd_blocks<Block>>(lower);
            }
            transpose<2 * Block>(rows);
        }
    }

private:
    TESSEL_HOST_INLINE static const raw& unwrapped(const complex_vector& z) { return z.parts; }
    TESSEL_HOST_INLINE static T unwrapped(T factor) { return factor; }

    // Where each part of a shuffle's result comes from. The second vector's parts follow the
    // first's.
    static constexpr int other_part(int part) { return part ^ 1; }
    static constexpr int real_part(int part) { return part & ~1; }
    static constexpr int imaginary_part(int part) { return part | 1; }
    static constexpr int mirrored_part(int part) { return part ^ (2 * Lanes - 2); }
    template <int Block>
    static constexpr int even_blocks(int part) {
        return (part & 2 * Block) == 0 ? part : part - 2 * Block + 2 * Lanes;
    }
    template <int Block>
    static constexpr int odd_blocks(int part) {
        return even_blocks<Block>(part) + 2 * Block;
    }
    static constexpr int run = 8 / sizeof(T); // the numbers in 16 bytes
    template <int Part>
    static constexpr int split_part(int part) {
        return part / run % 2 * 2 * Lanes + part / (2 * run) * 2 * run + part % run * 2 + Part;
    }
    template <int Which>
    static constexpr int interleaved_part(int part) {
        return part % 2 * 2 * Lanes + part / (2 * run) * 2 * run + Which * run + part / 2 % run;
    }

    template <int (*Source)(int)>
    TESSEL_HOST_INLINE complex_vector shuffled(const complex_vector& second) const {
        return shuffled<Source>(second, std::make_integer_sequence<int, 2 * Lanes>{});
    }

    template <int (*Source)(int), int... Part>
    TESSEL_HOST_INLINE complex_vector shuffled(const complex_vector& second,
                                               std::integer_sequence<int, Part...>) const {
#ifdef __clang__
        return {__builtin_shufflevector(parts, second.parts, Source(Part)...)};
#else // nvcc 12 lacks __builtin_shufflevector
        using word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
        const typename vector_of<word, 2 * Lanes>::type sources = {
            std::integral_constant<int, Source(Part)>::value...};
        return {__builtin_shuffle(parts, second.parts, sources)};
#endif
    }
};

template <class Isa, class T>
using widest_vector = complex_vector<T, lanes<Isa, T> / 2>;

/// The direction of a transform, as a run-time value. Tables hold the cosines and sines of positive
/// angles, and serve both directions: the forward one turns clockwise, and the inverse the other
/// way.
template <class V>
struct rotation {
    V signs; ///< `x.swapped().times(signs)` is a quarter turn of `x`

    TESSEL_HOST_INLINE explicit rotation(bool inverse)
        : signs(V::plus_minus() * static_cast<typename V::part_type>(inverse ? -1 : 1)) {}

    /// Turns `x` by an angle, which is a scalar or has its value in both parts of each lane.
    template <class Factor>
    TESSEL_HOST_INLINE V turned(const V& x, const Factor& cosine, const Factor& sine) const {
        if constexpr (std::is_same_v<Factor, V>) {
            return x.times(cosine).plus(x.swapped(), signs.times(sine));
        } else {
            return (x * cosine).plus(x.swapped(), signs * sine);
        }
    }

    TESSEL_HOST_INLINE V quarter_turn(const V& x) const { return x.swapped().times(signs); }

    /// Gives `a` plus and minus a quarter turn of `b`.
    TESSEL_HOST_INLINE void combine(V& sum, V& difference, const V& a, const V& b) const {
        const V swapped = b.swapped();
        sum = a.plus(swapped, signs);
        difference = a.minus(swapped, signs);
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
