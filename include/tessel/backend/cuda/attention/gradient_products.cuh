// The two products of attention's backward pass, for one warp: 16 rows of its own against 32 rows
// that stream past. Both keep the layout that mma gives its accumulators, so the result of the
// first is the left operand of the second without leaving its registers.
//
// 16-bit floats take one mma for each step. Floats take three in TF32 (3xTF32), or one if the
// caller allows that. Code for an architecture without the type's mma multiplies in float instead.
#pragma once

#include <tessel/backend/cuda/attention/head_tile.cuh>
#include <tessel/backend/cuda/launch/raw_pack.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int streamed_rows = 32;

/// A lane's pair of values in the `eighth`-th eight columns, of its upper (0) or lower (1) row.
template <class Tiles>
__device__ auto& pair_of(Tiles& tiles, int lower, int eighth) {
    return tiles[eighth / 2].pairs[eighth % 2 * 2 + lower];
}

template <class T, int Width>
struct gradient_products {
    using tile = head_tile<T, Width>;
    using score_tile = accumulator[streamed_rows / 16];
    /// The sums of more columns would not fit in registers, so two blocks share a wider head.
    static constexpr int sum_columns = Width < 128 ? Width : 128;
    using sum_tile = accumulator[sum_columns / 16];

    unsigned lane;
    bool tf32;

    /// scores += own transpose(streamed)
    __device__ void score(score_tile& scores, tile own, tile streamed) const {
        if constexpr (!compiled_with_mma<T>) {
            score_in_float(scores, own, streamed);
        } else if constexpr (std::same_as<T, float>) {
            tf32 ? score_in_tf32<false>(scores, own, streamed)
                 : score_in_tf32<true>(scores, own, streamed);
        } else {
#pragma unroll 8
            for (int j = 0; j < Width / 16; ++j) {
                const fragment rows = ldmatrix(own.down(lane, 0, j));
#pragma unroll
                for (int i = 0; i < streamed_rows / 16; ++i)
                    multiply_add<T>(scores[i], rows, ldmatrix(streamed.across(lane, i, j)));
            }
        }
    }

    /// sums += weights streamed
    __device__ void add(sum_tile& sums, const score_tile& weights, tile streamed) const {
        if constexpr (!compiled_with_mma<T>) {
            add_in_float(sums, weights, streamed);
        } else if constexpr (std::same_as<T, float>) {
            tf32 ? add_in_tf32<false>(sums, weights, streamed)
                 : add_in_tf32<true>(sums, weights, streamed);
        } else {
#pragma unroll
            for (int i = 0; i < streamed_rows / 16; ++i) {
                const fragment rounded = pack_fragment<T>(weights[i], identity{});
#pragma unroll
                for (int j = 0; j < sum_columns / 16; ++j)
                    multiply_add<T>(sums[j], rounded,
                                    ldmatrix_transposed(streamed.down(lane, i, j)));
            }
        }
    }

private:
    __device__ unsigned column() const { return lane % 4 * 2; }

    template <bool Split>
    __device__ static void multiply_tf32(accumulator& large, accumulator& small,
                                         const split_fragment& a, const fragment& b) {
        multiply_add<float>(large, a.high, b);
        if constexpr (Split) {
            multiply_add<float>(small, a.low, b);
            multiply_add<float>(small, a.high, beyond_tf32(b));
        }
    }

    /// An mma rounds its sums toward zero, so the small products are summed apart from the large.
    template <bool Split>
    __device__ void score_in_tf32(score_tile& scores, tile own, tile streamed) const {
        score_tile large = {};
        score_tile small = {};
#pragma unroll 2
        for (int j = 0; j < Width / 8; ++j) {
            const split_fragment rows(ldmatrix(own.down(lane, 0, j)));
#pragma unroll
            for (int i = 0; i < streamed_rows / 16; ++i)
                multiply_tf32<Split>(large[i], small[i], rows,
                                     ldmatrix(streamed.across(lane, i, j)));
        }
#pragma unroll
        for (int i = 0; i < streamed_rows / 16; ++i) add_split_sums(scores[i], large[i], small[i]);
    }

    /// A TF32 mma takes terms m and m + 4 of eight from lane m of a quad, which has terms 2 m and
    /// 2 m + 1. The order of a sum is free, so the lane passes those two, and reads rows to match.
    template <bool Split>
    __device__ void add_in_tf32(sum_tile& sums, const score_tile& weights, tile streamed) const {
        constexpr int pitch = tile::pitch / sizeof(float);
        const auto* corner = &shared_at<std::uint32_t>(streamed.at(column(), lane / 4));
        // The loop over the halves is not unrolled, so that only one of them takes registers.
        accumulator current = weights[0];
#pragma unroll 1
        for (int turn = 0; turn < 2; ++turn, current = weights[1], corner += 16 * pitch) {
            split_fragment split[2];
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const float2 top = current.pairs[2 * i];
                const float2 bottom = current.pairs[2 * i + 1];
                split[i] = split_fragment(
                    {to_bits(top.x), to_bits(bottom.x), to_bits(top.y), to_bits(bottom.y)});
            }
#pragma unroll
            for (int j = 0; j < sum_columns / 16; ++j) {
                // Rounding toward zero would add up over thousands of rows, so these start anew.
                accumulator part = {};
                accumulator& target = Split ? part : sums[j];
#pragma unroll
                for (int i = 0; i < 2; ++i) {
                    const auto* const at = corner + 8 * i * pitch + 16 * j;
                    multiply_tf32<Split>(target, target, split[i],
                                         {at[0], at[pitch], at[8], at[pitch + 8]});
                }
#pragma unroll
                for (int i = 0; Split && i < 4; ++i) {
                    sums[j].pairs[i].x += part.pairs[i].x;
                    sums[j].pairs[i].y += part.pairs[i].y;
                }
            }
        }
    }

    template <int Count>
    __device__ static pack<float, Count> read(tile from, unsigned row, unsigned first) {
        return raw_pack<T, Count>(&shared_at<T>(from.at(row, first))).widen();
    }

    __device__ void score_in_float(score_tile& scores, tile own, tile streamed) const {
#pragma unroll 1
        for (int first = 0; first < Width; first += 4) {
            const pack<float, 4> rows[] = {read<4>(own, lane / 4, first),
                                           read<4>(own, lane / 4 + 8, first)};
#pragma unroll
            for (int i = 0; i < streamed_rows / 8; ++i) {
                const pack<float, 4> even = read<4>(streamed, 8 * i + column(), first);
                const pack<float, 4> odd = read<4>(streamed, 8 * i + column() + 1, first);
#pragma unroll
                for (int e = 0; e < 8; ++e) {
                    float2& pair = pair_of(scores, e / 4, i);
                    pair.x += rows[e / 4].items[e % 4] * even.items[e % 4];
                    pair.y += rows[e / 4].items[e % 4] * odd.items[e % 4];
                }
            }
        }
    }

    /// The four lanes of a quad share their rows, and pass each other the weights.
    __device__ void add_in_float(sum_tile& sums, const score_tile& weights, tile streamed) const {
#pragma unroll 1
        for (int row = 0; row < streamed_rows; ++row) {
            float2 own[2] = {};
#pragma unroll
            for (int i = 0; i < streamed_rows / 4; ++i) {
                if (i / 2 == row / 8) own[i % 2] = pair_of(weights, i % 2, i / 2);
            }
            float weight[2];
#pragma unroll
            for (int r = 0; r < 2; ++r)
                weight[r] = __shfl_sync(~0U, row % 2 == 0 ? own[r].x : own[r].y, row / 2 % 4, 4);
#pragma unroll
            for (int j = 0; j < sum_columns / 8; ++j) {
                const pack<float, 2> values = read<2>(streamed, row, 8 * j + column());
#pragma unroll
                for (int r = 0; r < 2; ++r) {
                    pair_of(sums, r, j).x += weight[r] * values.items[0];
                    pair_of(sums, r, j).y += weight[r] * values.items[1];
                }
            }
        }
    }
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
