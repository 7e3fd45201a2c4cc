// The passes of Stockham's FFT, down the columns of a tile. Each SIMD lane holds a column of its
// own, so no pass moves data between lanes, and a twiddle factor is a scalar.
//
// Before a pass, the rows hold `repeats` interleaved transforms of `radix * groups` points. For
// each group j, the pass combines the points j, j + groups, j + 2 groups and so on of each
// transform, and turns result r by j r / (radix * groups) of a circle. That leaves `radix` times as
// many transforms, of `groups` points. After the last pass, the results are in their natural order.
#pragma once

#include <tessel/backend/cpu/fft/butterflies.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::fft {

/// Rows of contiguous numbers. Only the kernels know their type, so offsets are in bytes.
struct byte_rows {
    std::byte* data;
    index_t stride;

    TESSEL_HOST_INLINE std::byte* operator[](index_t row) const { return data + row * stride; }
    TESSEL_HOST_INLINE byte_rows from(index_t row, index_t byte = 0) const {
        return {data + row * stride + byte, stride};
    }
};

struct pass_shape {
    int radix;
    index_t groups;
    index_t repeats;
    const void* twiddles; ///< [groups - 1][radix - 1] roots of unity; group 0 needs none
    const void* weights;  ///< for `prime_pass`
};

/// How many bytes beyond its loads, and its stores, a kernel is to prefetch. The hardware cannot
/// predict their order.
struct lookahead {
    index_t read = 0; ///< 0 for not at all
    index_t write = 0;
};

/// A pass with one group may work in place, and only such a pass applies the scale.
struct pass_operands {
    byte_rows to;
    byte_rows from;
    index_t width; ///< in bytes; whole vectors
    double scale;
    bool inverse;
    lookahead ahead;
};

/// Steps an address where the compiler cannot see it. It would otherwise keep an offset for each
/// point of a butterfly, and run out of registers.
template <class Address>
TESSEL_HOST_INLINE void step_by(Address& address, index_t bytes) {
    address += bytes;
    asm("" : "+r"(address));
}

template <int Rows>
TESSEL_HOST_INLINE void prefetch_rows(const std::byte* first, index_t offset, index_t stride) {
    TESSEL_UNROLL
    for (int row = 0; row < Rows; ++row) {
        prefetch<cache::l2>(first, offset);
        step_by(offset, stride);
    }
}

template <class T, int Radix>
struct radix_pass {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const pass_shape* shape, const pass_operands* operands) {
        using V = widest_vector<Isa, T>;
        const rotation<V> turn(operands->inverse);
        const auto scale = static_cast<T>(operands->scale);
        const bool scales = operands->scale != 1;
        const lookahead ahead = operands->ahead;
        const byte_rows from = operands->from, to = operands->to;
        const index_t groups = shape->groups, repeats = shape->repeats;
        const index_t read_step = repeats * groups * from.stride, write_step = repeats * to.stride;
        // Rows that touch are one long row.
        const bool is_dense = from.stride == operands->width && to.stride == operands->width;
        const index_t rows = is_dense ? 1 : repeats;
        const index_t width = is_dense ? write_step : operands->width;

        for (index_t j = 0; j < groups; ++j) {
            const T* const twiddles =
                j == 0 ? nullptr
                       : static_cast<const T*>(shape->twiddles) + (j - 1) * 2 * (Radix - 1);
            for (index_t row = 0; row < rows; ++row) {
                for (index_t at = 0; at < width; at += V::bytes) {
                    V x[Radix];
                    const std::byte* source = from[j * repeats + row] + at;
                    std::byte* target = to[j * repeats * Radix + row] + at;
                    if (ahead.read != 0) prefetch_rows<Radix>(source, ahead.read, read_step);
                    if (ahead.write != 0) prefetch_rows<Radix>(target, ahead.write, write_step);
                    TESSEL_UNROLL
                    for (int r = 0; r < Radix; ++r) {
                        if (r > 0) step_by(source, read_step);
                        x[r] = V::load(source);
                    }
                    butterfly<Radix>(x, turn);
                    if (j > 0) {
                        TESSEL_UNROLL
                        for (int r = 1; r < Radix; ++r)
                            x[r] = turn.turned(x[r], twiddles[2 * r - 2], twiddles[2 * r - 1]);
                    } else if (scales) {
                        TESSEL_UNROLL
                        for (int r = 0; r < Radix; ++r) x[r] = x[r] * scale;
                    }
                    TESSEL_UNROLL
                    for (int r = 0; r < Radix; ++r) {
                        if (r > 0) step_by(target, write_step);
                        x[r].store(target);
                    }
                }
            }
        }
    }
};

/// The largest prime that a pass takes. Its cost for each point grows with the prime, and beyond
/// this one, Bluestein's method is about as fast.
inline constexpr int largest_radix = 61;

/// How many pairs of results `prime_pass` sums at once, to hide the latency of a multiply-add.
inline constexpr int prime_block = 4;

/// `odd_butterfly` for a radix that is known only at run time. The weights are the roots of unity
/// for [block of results][pair of points][result within the block].
template <class T>
struct prime_pass {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const pass_shape* shape, const pass_operands* operands) {
        using V = widest_vector<Isa, T>;
        const rotation<V> turn(operands->inverse);
        const byte_rows from = operands->from, to = operands->to;
        const index_t radix = shape->radix, groups = shape->groups, repeats = shape->repeats;
        for (index_t j = 0; j < groups; ++j) {
            for (index_t row = 0; row < repeats; ++row) {
                for (index_t at = 0; at < operands->width; at += V::bytes) {
                    V y[largest_radix + 2 * prime_block];
                    transform(y, {from[j * repeats + row] + at, repeats * groups * from.stride},
                              *shape, turn);
                    const byte_rows results{to[j * repeats * radix + row] + at,
                                            repeats * to.stride};
                    const auto scale = static_cast<T>(operands->scale);
                    for (index_t r = 0; r < radix; ++r) {
                        const V& x = y[2 * r < radix ? 2 * r : 2 * (radix - r) + 1];
                        if (j == 0 || r == 0) {
                            (x * scale).store(results[r]);
                            continue;
                        }
                        const T* const root = static_cast<const T*>(shape->twiddles) +
                                              2 * ((j - 1) * (radix - 1) + r - 1);
                        turn.turned(x, root[0], root[1]).store(results[r]);
                    }
                }
            }
        }
    }

private:
    /// Leaves result k in y[2 k], and result radix - k in y[2 k + 1].
    template <class V>
    TESSEL_HOST_INLINE static void transform(V* y, const byte_rows& points, const pass_shape& shape,
                                             const rotation<V>& turn) {
        const index_t pairs = shape.radix / 2;
        V sums[largest_radix / 2], differences[largest_radix / 2];
        for (index_t j = 0; j < pairs; ++j) {
            const V a = V::load(points[1 + j]), b = V::load(points[2 * pairs - j]);
            sums[j] = a + b;
            differences[j] = a - b;
        }
        const V first = V::load(points[0]);
        const T* weight = static_cast<const T*>(shape.weights);
        for (index_t k = 0; k <= pairs; k += prime_block) {
            V even[prime_block] = {first, first, first, first}, odd[prime_block] = {};
            for (index_t j = 0; j < pairs; ++j) {
                TESSEL_UNROLL
                for (int i = 0; i < prime_block; ++i, weight += 2) {
                    even[i] = even[i].plus(sums[j], weight[0]);
                    odd[i] = odd[i].plus(differences[j], weight[1]);
                }
            }
            TESSEL_UNROLL
            for (int i = 0; i < prime_block; ++i)
                turn.combine(y[2 * (k + i)], y[2 * (k + i) + 1], even[i], odd[i]);
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::fft
