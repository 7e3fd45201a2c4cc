// Divides flash attention among thread blocks, and merges their results.
//
// A block takes one tile of query rows of one (batch, key head) pair. If those tiles are too few to
// fill the device, as in decoding, the keys are also split among blocks (split-KV, or flash
// decoding). Each block then writes its unnormalised sums with their softmax maximum and
// denominator, and a second kernel merges them as in a log-sum-exp.
//
// The tile sizes and the number of splits have not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/attention.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int attention_warps = 4;
inline constexpr int attention_threads = attention_warps * warp_size;

/// Scores are multiplied by this, so that exp(score) becomes a single ex2 instruction.
inline constexpr float log2_e = 1.44269504F;

__device__ inline float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/// The work of one block: `rows` query rows against keys [begin, end). With 0 rows it has none.
struct attention_task {
    index_t pair, first_row;
    int rows;
    index_t split, begin, end, keys;
};

template <class Q, class K>
struct attention_grid : attention_problem<Q, K> {
    static constexpr int split_unit = 64; // splits are multiples of this, so that tiles stay whole

    int tile_rows;
    int splits = 1;
    /// [pair][row][split][head size + 2]: the weighted sums of values, then the maximum score and
    /// the sum of weights. Null if there is only one split.
    float* partials = nullptr;

    attention_grid(const attention_problem<Q, K>& problem, int rows_of_tile, int processors)
        : attention_problem<Q, K>(problem), tile_rows(rows_of_tile) {
        // Aim at four blocks for each multiprocessor. The limit comes from the cache's capacity and
        // not its length, because the grid is fixed in a graph while the length changes.
        const index_t most = std::min<index_t>(ceil_div(this->capacity, split_unit), 64);
        splits = static_cast<int>(std::clamp<index_t>(4 * processors / blocks(), 1, most));
    }

    TESSEL_INLINE index_t pairs() const { return this->batch * this->key_heads; }
    TESSEL_INLINE index_t tiles() const { return ceil_div(this->rows(), tile_rows); }
    TESSEL_INLINE index_t blocks() const { return tiles() * pairs() * splits; }
    TESSEL_INLINE index_t partial_floats() const { return this->head_size + 2; }

    __device__ index_t split_length(index_t keys) const {
        return ceil_div(keys, splits * split_unit) * split_unit;
    }

    __device__ float* partial(index_t pair, index_t row, index_t split) const {
        return partials + ((pair * this->rows() + row) * splits + split) * partial_floats();
    }

    /// This block's task. Under the causal mask later rows see more keys, so their tiles take
    /// longer. They get the lowest block numbers, so that short tasks balance the load at the end.
    __device__ attention_task task() const {
        const auto sweeps = static_cast<unsigned>(pairs() * splits);
        attention_task t;
        t.pair = blockIdx.x % sweeps / splits;
        t.split = blockIdx.x % sweeps % splits;
        t.first_row = (tiles() - 1 - blockIdx.x / sweeps) * tile_rows;
        t.keys = this->keys();
        t.begin = t.split * split_length(t.keys);
        t.rows = static_cast<int>(minimum(this->rows() - t.first_row, tile_rows));
        t.end = minimum(t.begin + split_length(t.keys),
                        this->visible(t.first_row + t.rows - 1, t.keys));
        if (t.begin >= t.keys) t.rows = 0;
        return t;
    }
};

/// Writes one row's result: normalised into y, or unnormalised as a partial result of its split.
template <class Q>
class attention_output {
public:
    template <class K>
    __device__ attention_output(const attention_grid<Q, K>& grid, const attention_task& task,
                                int row, float row_max, float row_sum)
        : size_(static_cast<int>(grid.head_size)), row_max_(row_max), row_sum_(row_sum),
          factor_(1 / row_sum) {
        if (grid.splits > 1) {
            partial_ = grid.partial(task.pair, task.first_row + row, task.split);
        } else {
            y_ = grid.query_row(grid.y, task.pair, task.first_row + row);
        }
    }

    __device__ void write(int column, float sum) const {
        if (column >= size_) return;
        if (partial_ == nullptr) return put(y_[column], sum * factor_);
        partial_[column] = sum;
        if (column > 0) return;
        partial_[size_] = row_max_;
        partial_[size_ + 1] = row_sum_;
    }

private:
    Q* y_ = nullptr;
    float* partial_ = nullptr;
    int size_;
    float row_max_, row_sum_, factor_;
};

/// Merges the splits' partial results. There is a block for each row and a thread for each element.
template <class Q, class K>
__global__ void __launch_bounds__(max_head_size)
    merge_splits_kernel(const attention_grid<Q, K> grid) {
    const index_t keys = grid.keys();
    if (keys == 0) return;
    const index_t pair = blockIdx.x / grid.rows();
    const index_t row = blockIdx.x % grid.rows();
    const auto used = static_cast<int>(ceil_div(keys, grid.split_length(keys)));
    const float* part = grid.partial(pair, row, 0);
    float row_max = initial_row_max;
    float row_sum = 0;
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < used; ++split, part += grid.partial_floats()) {
        const float higher = fmaxf(row_max, part[grid.head_size]);
        const float rescale = fast_exp2(row_max - higher);
        const float share = fast_exp2(part[grid.head_size] - higher);
        row_sum = row_sum * rescale + part[grid.head_size + 1] * share;
        sum = sum * rescale + part[threadIdx.x] * share;
        row_max = higher;
    }
    put(grid.query_row(grid.y, pair, row)[threadIdx.x], sum / row_sum);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
