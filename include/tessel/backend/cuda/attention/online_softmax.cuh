// The part of flash attention that does not depend on which instruction multiplies: the masks,
// the online softmax, dropout and the output. It all happens in the registers of one warp, in the
// layout that mma gives its accumulators.
#pragma once

#include <tessel/backend/cuda/attention/attention_grid.cuh>
#include <tessel/backend/cuda/mma/tensor_core.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// A kernel for heads of up to `Width` elements. Each of a block's `Warps` takes `WarpRows` query
/// rows, and they go through the keys `Keys` at a time.
template <int Width, int WarpRows, int Keys, int Warps = 4>
struct attention_tile {
    static constexpr int width = Width;
    static constexpr int warp_rows = WarpRows;
    static constexpr int keys = Keys;
    static constexpr int rows = Warps * WarpRows;
    static constexpr int threads = Warps * warp_size;
};

/// The state of one warp's rows. Each lane holds parts of every eighth row, which `r` counts, and
/// in each of them two adjacent columns of every eight. Keys are counted from the task's first.
template <class K, class Tile>
class online_softmax {
public:
    static constexpr int row_tiles = Tile::warp_rows / 16;
    static constexpr int lane_rows = Tile::warp_rows / 8;
    static constexpr bool takes_masks = row_tiles == 1; // and a bias, and dropout
    using score_tile = accumulator[row_tiles][Tile::keys / 16];

    /// The weighted sums of values, to which the kernel adds.
    accumulator sums[row_tiles][Tile::width / 16] = {};

    __device__ online_softmax(const attention_grid<K>& grid, const attention_task& task) {
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
            visible_[r] = grid.visible_in(task, row(r));
            row_max_[r] = initial_row_max;
        }
    }

    __device__ static unsigned lane() { return threadIdx.x % warp_size; }
    __device__ static int first_row() { return threadIdx.x / warp_size * Tile::warp_rows; }

    /// The first column of this lane's pair within each group of eight columns.
    __device__ static int column() { return lane() % 4 * 2; }

    template <class Tiles>
    __device__ static auto& pair_at(Tiles& tiles, int r, int eighth) {
        return tiles[r / 2][eighth / 2].pairs[eighth % 2 * 2 + r % 2];
    }

    /// Turns the scores of the tile that starts at `key` into weights, relative to each row's new
    /// maximum. `rescale_sums` must follow before they are used.
    __device__ void weigh(score_tile& scores, const attention_shape& shape,
                          const attention_task& task, int key) {
        scale_and_mask(scores, shape.scale * log2_e, key);
        if (takes_masks && shape.has_bias()) add_bias(scores, shape, task, key);
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
            float row_max = row_max_[r];
#pragma unroll
            for (int i = 0; i < Tile::keys / 8; ++i)
                row_max = fmaxf(row_max, fmaxf(pair_at(scores, r, i).x, pair_at(scores, r, i).y));
            row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 1));
            row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 2));
            rescale_[r] = fast_exp2(row_max_[r] - row_max);
            row_max_[r] = row_max;
        }
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
            row_sum_[r] *= rescale_[r];
#pragma unroll
            for (int i = 0; i < Tile::keys / 8; ++i) {
                float2& pair = pair_at(scores, r, i);
                pair = {fast_exp2(pair.x - row_max_[r]), fast_exp2(pair.y - row_max_[r])};
                row_sum_[r] += pair.x + pair.y;
            }
        }
        if (takes_masks && shape.has_dropout()) drop(scores, shape, task, key);
    }

    /// Brings the sums so far to the maximum that `weigh` has just found.
    __device__ void rescale_sums() {
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
            for (int i = 0; i < Tile::width / 8; ++i) {
                float2& pair = pair_at(sums, r, i);
                pair = {pair.x * rescale_[r], pair.y * rescale_[r]};
            }
        }
    }

    __device__ void write(const attention_grid<K>& grid, const attention_task& task) {
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
            row_sum_[r] += __shfl_xor_sync(~0U, row_sum_[r], 1);
            row_sum_[r] += __shfl_xor_sync(~0U, row_sum_[r], 2);
            if (row(r) >= task.rows) continue;
            const attention_output output(grid, task, row(r), row_max_[r], row_sum_[r],
                                          lane() % 4 == 0);
            const auto store = [&]<class Pair>(Pair* to, const auto& as_pair) {
                const int left = static_cast<int>(grid.head_size) - column();
#pragma unroll
                for (int i = 0; i < Tile::width / 8; ++i) {
                    const float2 sum = pair_at(sums, r, i);
                    if (8 * i < left)
                        to[4 * i + lane() % 4] =
                            as_pair({sum.x * output.factor, sum.y * output.factor});
                }
            };
            if (output.in_float) {
                store(reinterpret_cast<float2*>(output.row), [](float2 pair) { return pair; });
            } else if constexpr (narrow_float<K>) {
                store(reinterpret_cast<std::uint32_t*>(output.row),
                      [](float2 pair) { return pack_pair<K>(pair, identity{}); });
            }
        }
    }

private:
    __device__ static int row(int r) { return first_row() + r * 8 + lane() / 4; }

    /// Later rows see at least as many keys, so the first tells whether any needs the mask.
    __device__ void scale_and_mask(score_tile& scores, float scale, int key) const {
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
#pragma unroll
            for (int i = 0; i < Tile::keys / 8; ++i) {
                float2& pair = pair_at(scores, r, i);
                pair = {pair.x * scale, pair.y * scale};
            }
        }
        if (__all_sync(~0U, visible_[0] - key >= Tile::keys)) return;
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
            const int seen = visible_[r] - key - column();
#pragma unroll
            for (int i = 0; i < Tile::keys / 8; ++i) {
                if (8 * i >= seen) pair_at(scores, r, i).x = -infinity<float>;
                if (8 * i + 1 >= seen) pair_at(scores, r, i).y = -infinity<float>;
            }
        }
    }

    __device__ static index_t row_in(const attention_task& task, int r) {
        return task.first_row + minimum(row(r), task.rows - 1);
    }

    __device__ void add_bias(score_tile& scores, const attention_shape& shape,
                             const attention_task& task, int key) const {
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
            const row_bias<float> bias = shape.bias_of(task.pair, row_in(task, r));
            const index_t first = task.begin + key + column();
            const int seen = visible_[r] - key - column();
#pragma unroll
            for (int i = 0; i < Tile::keys / 8; ++i) {
                if (8 * i < seen) pair_at(scores, r, i).x += bias[first + 8 * i] * log2_e;
                if (8 * i + 1 < seen) pair_at(scores, r, i).y += bias[first + 8 * i + 1] * log2_e;
            }
        }
    }

    /// Philox is long, so a loop that is not unrolled first notes a bit for each weight to keep.
    __device__ static void drop(score_tile& weights, const attention_shape& shape,
                                const attention_task& task, int key) {
        const weight_dropout<float>& dropout = shape.dropout;
#pragma unroll
        for (int r = 0; r < lane_rows; ++r) {
            const index_t first =
                shape.first_draw(task.pair, row_in(task, r)) + task.begin + key + column();
            unsigned kept = 0;
#pragma unroll 1
            for (int i = 0; i < Tile::keys / 8; ++i) {
                const random_words drawn = words_of(dropout.key(), first / 4 + 2 * i);
                const bool is_low = column() % 4 == 0;
                kept |= unsigned{dropout.keeps(is_low ? drawn.word[0] : drawn.word[2])} << 2 * i;
                kept |= unsigned{dropout.keeps(is_low ? drawn.word[1] : drawn.word[3])}
                        << (2 * i + 1);
            }
#pragma unroll
            for (int i = 0; i < Tile::keys / 8; ++i) {
                pair_at(weights, r, i).x *= (kept >> 2 * i & 1) != 0 ? dropout.kept_scale : 0;
                pair_at(weights, r, i).y *= (kept >> 2 * i & 2) != 0 ? dropout.kept_scale : 0;
            }
        }
    }

    int visible_[lane_rows];
    float row_max_[lane_rows];
    float rescale_[lane_rows];
    float row_sum_[lane_rows] = {}; // the sum of weights, over this lane's columns only
};

/// Brings chunk `chunk` of the task's row `index` of q to shared memory as `K`. What lies beyond
/// the task's rows or the head's size is zero. Unless the row is `in_chunks` of `K`, it is read
/// element by element, and floats are rounded to TF32 if the problem allows that.
template <class K>
class query_reader {
public:
    __device__ query_reader(const attention_grid<K>& grid, const attention_task& task, int index)
        : grid_(grid), size_(index < task.rows ? static_cast<int>(grid.head_size) : 0),
          row_(grid.query_row(grid.q, task.pair, task.first_row + minimum(index, task.rows - 1))) {}

    __device__ void fetch(shared_address to, int chunk, bool in_chunks) const {
        const int first = chunk * chunk_bytes / static_cast<int>(sizeof(K));
        if (in_chunks) return cp_async_chunk_if(first < size_, to, row_ + chunk * chunk_bytes);
        shared_at<uint4>(to) = {word(first, 0), word(first, 1), word(first, 2), word(first, 3)};
    }

private:
    __device__ float element(int i) const { return i < size_ ? grid_.load(row_, i) : 0; }

    __device__ std::uint32_t word(int first, int i) const {
        if constexpr (narrow_float<K>) {
            return pack_pair<K>({element(first + 2 * i), element(first + 2 * i + 1)}, identity{});
        } else {
            return grid_.tf32 ? round_to_tf32(element(first + i)) : to_bits(element(first + i));
        }
    }

    const attention_grid<K>& grid_;
    int size_;
    const std::byte* row_;
};

/// Which operands have rows of whole, aligned chunks of `K`, and so can be copied with cp.async.
struct chunked_heads {
    bool queries;
    bool keys_and_values;

    template <class Q, class K>
    explicit chunked_heads(const attention_problem<Q, K>& p)
        : queries(narrow_float<Q> && rows_align_to(p.q, p.head_size, chunk_bytes)),
          keys_and_values(rows_align_to(p.k, p.head_size, chunk_bytes) &&
                          rows_align_to(p.v, p.head_size, chunk_bytes)) {}
};

/// The kernels count keys in ints.
inline constexpr index_t most_tensor_core_keys = 1 << 30;

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
