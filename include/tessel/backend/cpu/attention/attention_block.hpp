// The steps of flash attention on one block of keys, which is already in float and in L1.
//
// The online softmax keeps three things for each query row: the largest score so far, the sum of
// exp(score - maximum), and the values summed with those weights. When a block raises the maximum,
// both sums are multiplied by exp(old maximum - new maximum). `score_keys` computes the block's
// scores, `weigh_keys` turns them into weights, and `add_values` accumulates the weighted values.
// They come in two layouts, which differ in what lies across the SIMD lanes. The maxima are in
// units of log 2.
#pragma once

#include <tessel/backend/cpu/attention/strip_product.hpp>
#include <tessel/backend/cpu/simd/horizontal.hpp>
#include <tessel/backend/shared/attention.hpp>
#include <tessel/backend/shared/lanes.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// With heads of 64 elements, a block of keys and its scores take 16 KiB each, about an L1 cache.
inline constexpr int block_keys = 64;
/// The most query rows that a task takes.
inline constexpr int block_rows = 64;

/// 2^x for x <= 0, within 2e-7 of it, or 0 below 2^-126. It takes half as long as `exp`, which must
/// also scale its argument and mind overflow.
TESSEL_HOST_INLINE float weight_of(float x) {
    // The sum is x + 127.5 with eight bits after the point, so the bits above those are the
    // exponent field of 2^n, for the integer n that is nearest to x.
    constexpr float shifter = 0x1.8p15F + 127;
    const float bounded = select(x < -127.0F, -127.0F, x);
    const std::uint32_t whole = to_bits(bounded + (shifter + 0.5F)) & ~0xffU;
    const float rest = bounded - reassociation_barrier(from_bits(whole) - shifter);
    return from_bits(whole << 15) * polynomial(rest, 1.0F, 0.693146968F, 0.240222289F,
                                               5.55074416e-2F, 9.67236677e-3F, 1.32636328e-3F);
}

/// The state of a task's online softmax, and the block of keys that it is working on.
struct attention_block {
    alignas(cache_line) float scores[block_keys * block_rows];
    alignas(cache_line) float row_max[block_rows]; // the largest score so far
    alignas(cache_line) float row_sum[block_rows]; // the sum of exp(score - row_max)
    alignas(cache_line) float rescale[block_rows]; // exp(old row_max - new row_max)
    alignas(cache_line) int visible[block_rows];   // how many of this block's keys each row sees
    prefetch_list upcoming;
    float* queries;
    float* sums;
    float* staged;         // [block_keys][width]: the keys, then the values
    const float* key_rows; // `staged`, or the keys where they lie; only for `rows_in_lanes`
    index_t key_stride;
    index_t width; // the head size, padded with zeros to a multiple of `lane_count`
    int rows;
    int keys;
    float scale; // brings this block's scores to units of log 2

    /// Calls `visit(first, keys)` for each strip of rows that sees any of the keys.
    template <class Visit>
    TESSEL_HOST_INLINE void for_each_strip(const Visit& visit) const {
        for (int first = 0; first < rows; first += strip_lanes) {
            if (const int seen = visible[std::min(first + strip_lanes, rows) - 1]; seen > 0)
                visit(first, seen);
        }
    }
};

/// The layout for many rows, with one query row in each SIMD lane. The queries and sums are
/// [width][block_rows], and the scores [block_keys][block_rows]. The softmax then needs no
/// horizontal operation, and the keys need no transpose.
struct rows_in_lanes {
    struct score_keys {
        template <class Isa>
        TESSEL_HOST_INLINE static void run(attention_block& b) {
            b.for_each_strip([&](int first, int keys) {
                kernel_for<strip_product, Isa>()({b.scores + first, block_rows, nullptr, b.key_rows,
                                                  b.key_stride, 1, b.queries + first, block_rows,
                                                  keys, std::min(b.rows - first, strip_lanes),
                                                  b.width, &b.upcoming});
            });
        }
    };

    struct weigh_keys {
        template <class Isa>
        TESSEL_HOST_INLINE static void run(attention_block& b) {
            b.for_each_strip([&](int first, int keys) { update_softmax(b, first, keys); });
        }
    };

    struct add_values {
        template <class Isa>
        TESSEL_HOST_INLINE static void run(attention_block& b) {
            b.for_each_strip([&](int first, int keys) {
                kernel_for<strip_product, Isa>()(
                    {b.sums + first, block_rows, b.rescale + first, b.staged, 1, b.width,
                     b.scores + first, block_rows, b.width, std::min(b.rows - first, strip_lanes),
                     keys, &b.upcoming});
            });
        }
    };

private:
    /// Calls `body(i)` for each row of a strip. Its halves are separate vectors, which hides the
    /// latency of a running maximum or sum.
    template <class Body>
    TESSEL_HOST_INLINE static void across_strip(const Body& body) {
        TESSEL_INDEPENDENT
        for (int i = 0; i < lane_count; ++i) body(i), body(i + lane_count);
    }

    /// Masks and scales the scores of a strip, and turns them into softmax weights.
    TESSEL_HOST_INLINE static void update_softmax(attention_block& b, int first, int keys) {
        const float scale = b.scale;
        float row_max[strip_lanes];
        float row_sum[strip_lanes];
        int visible[strip_lanes];
        across_strip([&](int i) {
            row_max[i] = b.row_max[first + i];
            visible[i] = b.visible[first + i];
        });
        for (int key = 0; key < keys; ++key) {
            float* const scores = b.scores + key * block_rows + first;
            across_strip([&](int i) {
                scores[i] = select(key < visible[i], scores[i] * scale, -infinity<float>);
                row_max[i] = scores[i] > row_max[i] ? scores[i] : row_max[i];
            });
        }
        across_strip([&](int i) {
            b.rescale[first + i] = weight_of(b.row_max[first + i] - row_max[i]);
            b.row_max[first + i] = row_max[i];
            row_sum[i] = b.row_sum[first + i] * b.rescale[first + i];
        });
        for (int key = 0; key < keys; ++key) {
            float* const scores = b.scores + key * block_rows + first;
            across_strip(
                [&](int i) { row_sum[i] += scores[i] = weight_of(scores[i] - row_max[i]); });
        }
        across_strip([&](int i) { b.row_sum[first + i] = row_sum[i]; });
    }
};

/// The layout for a few rows, which are processed one at a time with the head's elements across the
/// SIMD lanes. The queries and sums are [rows][width], and the scores [rows][block_keys].
struct elements_in_lanes {
    struct score_keys {
        template <class Isa>
        TESSEL_HOST_INLINE static void run(attention_block& b) {
            for (int row = 0; row < b.rows; ++row) {
                for (int key = 0; key < b.keys; key += lanes<Isa, float>) {
                    dot_keys<Isa>(b.scores + row * block_keys + key, b.queries + row * b.width,
                                  b.staged + key * b.width, b.width);
                }
            }
        }
    };

    struct weigh_keys {
        template <class Isa>
        TESSEL_HOST_INLINE static void run(attention_block& b) {
            for (int row = 0; row < b.rows; ++row) update_softmax(b, row);
        }
    };

    struct add_values {
        template <class Isa>
        TESSEL_HOST_INLINE static void run(attention_block& b) {
            constexpr int n = lanes<Isa, float>;
            for (int row = 0; row < b.rows; ++row) {
                index_t first = 0;
                for (; first + 4 * n <= b.width; first += 4 * n) add_strip<Isa, 4>(b, row, first);
                for (; first < b.width; first += n) add_strip<Isa, 1>(b, row, first);
            }
        }
    };

private:
    /// Computes the scores of as many keys as a vector has lanes.
    template <class Isa>
    TESSEL_HOST_INLINE static void dot_keys(float* scores, const float* query, const float* keys,
                                            index_t width) {
        constexpr int n = lanes<Isa, float>;
        vec<Isa, float> sums[n];
        TESSEL_UNROLL
        for (int key = 0; key < n; ++key) sums[key] = vec<Isa, float>{};
        for (index_t i = 0; i < width; i += n) {
            vec<Isa, float> x;
            load<Isa>(x, query + i);
            TESSEL_UNROLL
            for (int key = 0; key < n; ++key) {
                vec<Isa, float> y;
                load<Isa>(y, keys + key * width + i);
                sums[key] += x * y;
            }
        }
        horizontal_sums<n>(sums);
        store<Isa>(scores, sums[0]);
    }

    /// Reduces a row's `block_keys` scores with `op`, as a tree that vectorises.
    template <class Op>
    TESSEL_HOST_INLINE static float fold(const float* x, const Op& op) {
        float part[lane_count];
        for (int i = 0; i < 16; ++i) part[i] = op(op(x[i], x[i + 16]), op(x[i + 32], x[i + 48]));
        for (int i = 0; i < 8; ++i) part[i] = op(part[i], part[i + 8]);
        for (int i = 0; i < 4; ++i) part[i] = op(part[i], part[i + 4]);
        return op(op(part[0], part[2]), op(part[1], part[3]));
    }

    TESSEL_HOST_INLINE static void update_softmax(attention_block& b, int row) {
        float* const scores = b.scores + row * block_keys;
        const int visible = b.visible[row];
        const float scale = b.scale;
        for (int key = 0; key < block_keys; ++key)
            scores[key] = select(key < visible, scores[key] * scale, -infinity<float>);
        const float row_max =
            std::max(b.row_max[row], fold(scores, [](float x, float y) { return x > y ? x : y; }));
        for (int key = 0; key < block_keys; ++key) scores[key] = weight_of(scores[key] - row_max);
        b.rescale[row] = weight_of(b.row_max[row] - row_max);
        b.row_max[row] = row_max;
        b.row_sum[row] =
            b.row_sum[row] * b.rescale[row] + fold(scores, [](float x, float y) { return x + y; });
    }

    /// Accumulates the weighted values for `Vectors` vectors of one row, from element `first` on.
    /// Odd and even keys have separate accumulators, to hide the latency of the additions.
    template <class Isa, int Vectors>
    TESSEL_HOST_INLINE static void add_strip(attention_block& b, int row, index_t first) {
        constexpr int n = lanes<Isa, float>;
        const float* const weights = b.scores + row * block_keys;
        vec<Isa, float> sums[2 * Vectors];
        TESSEL_UNROLL
        for (int i = 0; i < 2 * Vectors; ++i) sums[i] = vec<Isa, float>{};
        for (int pair = 0; pair < b.keys; pair += 2) {
            TESSEL_UNROLL
            for (int i = 0; i < 2 * Vectors; ++i) {
                const int key = pair + i / Vectors;
                vec<Isa, float> value;
                load<Isa>(value, b.staged + key * b.width + first + i % Vectors * n);
                sums[i] += weights[key] * value;
            }
        }
        TESSEL_UNROLL
        for (int i = 0; i < Vectors; ++i) {
            float* const to = b.sums + row * b.width + first + i * n;
            vec<Isa, float> before;
            load<Isa>(before, to);
            store<Isa>(to, before * b.rescale[row] + (sums[i] + sums[i + Vectors]));
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD
