// Flash attention in float arithmetic, for GPUs and builds that cannot run the Tensor Core kernel.
//
// A block keeps its query rows in shared memory, and stages the keys and then the values there, 32
// at a time. Each warp runs the online softmax for four rows. While it computes scores, each lane
// has one key of the tile. While it adds up values, each lane has every 32nd element of the head.
#pragma once

#include <tessel/backend/cuda/attention/attention_grid.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// The state of one warp. Rows are dealt to the warps in turn, so that even a few use them all.
class float_attention {
public:
    static constexpr int warps = 4;
    static constexpr int threads = warps * warp_size;
    static constexpr int warp_rows = 4;
    static constexpr int tile_rows = warp_rows * warps;
    static constexpr int tile_keys = warp_size;

    /// The length of a row in shared memory. It is an odd number of float4s, so that lanes that
    /// read the same element of different keys have no bank conflicts.
    TESSEL_INLINE static int pitch_for(index_t size) {
        return static_cast<int>(ceil_div(size, 4) | 1) * 4;
    }

    static std::size_t shared_bytes(index_t size) {
        return (tile_rows + tile_keys) * pitch_for(size) * sizeof(float);
    }

    __device__ float_attention(float* shared, index_t size)
        : size_(static_cast<int>(size)), pitch_(pitch_for(size)), queries_(shared),
          tile_(shared + tile_rows * pitch_) {}

    template <class K>
    __device__ void run(const attention_grid<K>& grid, const attention_task& task) {
        index_t visible[warp_rows];
#pragma unroll
        for (int r = 0; r < warp_rows; ++r) {
            row_max_[r] = initial_row_max;
            visible[r] = minimum(grid.visible(task.first_row + row(r), task.keys), task.end);
            const std::byte* const query =
                grid.query_row(grid.q, task.pair, task.first_row + minimum(row(r), task.rows - 1));
#pragma unroll 1
            for (int i = lane(); i < pitch_; i += warp_size)
                queries_[row(r) * pitch_ + i] = i < size_ ? grid.load(query, i) : 0;
        }
        const bool has_rows = row(0) < task.rows;
        for (index_t key = task.begin; key < task.end; key += tile_keys) {
            const auto count = static_cast<int>(minimum(task.end - key, tile_keys));
            float weights[warp_rows] = {};
            stage(grid.first_key(grid.k, task.pair) + key * grid.k.token_stride,
                  grid.k.token_stride, count);
            if (has_rows) {
                score(weights);
#pragma unroll
                for (int r = 0; r < warp_rows; ++r) {
                    weights[r] = weigh(grid, task, r, weights[r], key + lane(), visible[r]);
                }
            }
            stage(grid.first_key(grid.v, task.pair) + key * grid.v.token_stride,
                  grid.v.token_stride, count);
            if (has_rows) add_values(weights, count);
        }
#pragma unroll
        for (int r = 0; r < warp_rows; ++r) {
            if (row(r) >= task.rows) break;
            for (int distance = warp_size / 2; distance > 0; distance /= 2)
                row_sum_[r] += __shfl_xor_sync(~0U, row_sum_[r], distance);
            const attention_output output(grid, task, row(r), row_max_[r], row_sum_[r],
                                          lane() == 0);
#pragma unroll
            for (int j = 0; j < lane_elements; ++j) {
                if (const int i = j * warp_size + lane(); i < size_)
                    store_element<K>(output.row, output.in_float, i, sums_[r][j] * output.factor);
            }
        }
    }

private:
    static constexpr int lane_elements = max_head_size / warp_size;

    __device__ static int lane() { return threadIdx.x % warp_size; }
    __device__ static int row(int r) { return r * warps + threadIdx.x / warp_size; }

    /// Loads `count` rows into the tile, and fills the rest with zeros. The whole block calls this.
    template <class K>
    __device__ void stage(const K* from, index_t stride, int count) const {
        __syncthreads();
#pragma unroll 1
        for (int i = lane(); i < pitch_; i += warp_size) {
            // Issue all the loads before the first store, so that their latencies overlap.
            float values[tile_keys / warps];
#pragma unroll
            for (int r = 0; r < tile_keys / warps; ++r)
                values[r] =
                    row(r) < count && i < size_ ? static_cast<float>(from[row(r) * stride + i]) : 0;
#pragma unroll
            for (int r = 0; r < tile_keys / warps; ++r) tile_[row(r) * pitch_ + i] = values[r];
        }
        __syncthreads();
    }

    __device__ void score(float (&scores)[warp_rows]) const {
#pragma unroll 2
        for (int i = 0; i < size_; i += 4) {
            const auto k = *reinterpret_cast<const float4*>(tile_ + lane() * pitch_ + i);
#pragma unroll
            for (int r = 0; r < warp_rows; ++r) {
                const auto q = *reinterpret_cast<const float4*>(queries_ + row(r) * pitch_ + i);
                scores[r] =
                    fmaf(q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, scores[r]))));
            }
        }
    }

    /// Turns the score of this lane's key into its weight, after the masks and dropout.
    __device__ float weigh(const attention_shape& shape, const attention_task& task, int r,
                           float product, index_t key, index_t visible) {
        const index_t own_row = task.first_row + minimum(row(r), task.rows - 1);
        float score = key < visible ? product * (shape.scale * log2_e) : -infinity<float>;
        if (shape.has_bias() && key < visible)
            score += shape.bias_of(task.pair, own_row)[key] * log2_e;
        const float weight = update_softmax(r, score);
        if (!shape.has_dropout()) return weight;
        const index_t draw = shape.first_draw(task.pair, own_row) + key;
        return weight * shape.dropout.factor(shape.dropout.key().bits(draw));
    }

    /// One step of the online softmax for row `r`. Rescales the running sums if the maximum has
    /// risen, and returns the weight of this lane's key.
    __device__ float update_softmax(int r, float score) {
        float row_max = fmaxf(row_max_[r], score);
        for (int distance = warp_size / 2; distance > 0; distance /= 2)
            row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, distance));
        const float rescale = fast_exp2(row_max_[r] - row_max);
        const float weight = fast_exp2(score - row_max);
        row_max_[r] = row_max;
        row_sum_[r] = row_sum_[r] * rescale + weight;
#pragma unroll
        for (float& sum : sums_[r]) sum *= rescale;
        return weight;
    }

    __device__ void add_values(const float (&weights)[warp_rows], int count) {
#pragma unroll 1
        for (int key = 0; key < count; ++key) {
            float weight[warp_rows];
#pragma unroll
            for (int r = 0; r < warp_rows; ++r) weight[r] = __shfl_sync(~0U, weights[r], key);
#pragma unroll
            for (int j = 0; j < lane_elements; ++j) {
                if (j * warp_size >= size_) break;
                const float value =
                    tile_[key * pitch_ + minimum(j * warp_size + lane(), size_ - 1)];
#pragma unroll
                for (int r = 0; r < warp_rows; ++r) sums_[r][j] += weight[r] * value;
            }
        }
    }

    int size_, pitch_;
    float* queries_;
    float* tile_; // the keys, and then the values
    float row_max_[warp_rows];
    float row_sum_[warp_rows] = {}; // the sum of weights, over this lane's keys only
    float sums_[warp_rows][lane_elements] = {};
};

template <class K>
__global__ void __launch_bounds__(float_attention::threads)
    float_attention_kernel(const attention_grid<K> grid) {
    extern __shared__ float4 attention_floats[];
    if (const attention_task task = grid.task(blockIdx.x); task.rows > 0)
        float_attention(&attention_floats->x, grid.head_size).run(grid, task);
}

template <class Q, class K>
void attend_in_float(queue& q, const attention_problem<Q, K>& p) {
    const auto kernel = float_attention_kernel<K>;
    const std::size_t shared_bytes = float_attention::shared_bytes(p.head_size);
    if (shared_bytes > 48 * 1024)
        admit_block(q, "attention", reinterpret_cast<const void*>(kernel), float_attention::threads,
                    shared_bytes);
    attention_grid<K> grid(p, float_attention::tile_rows);
    grid.split_to_fill(q.context().info.processors);
    launch_attention(q, kernel, grid, float_attention::threads, shared_bytes,
                     /*always_merges=*/false);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
