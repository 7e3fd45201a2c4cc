// Divides flash attention among thread blocks, and merges their results.
//
// A block takes one tile of query rows of one (batch, key head) pair. If those tiles are too few to
// fill the device, as in decoding, the keys are also split among blocks (split-KV, or flash
// decoding). Each block then writes its unnormalised sums with their softmax maximum and
// denominator, and a second kernel merges them as in a log-sum-exp.
//
// The number of splits has not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/launch/divisor.cuh>
#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/attention.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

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

/// The same rows, with strides in bytes.
template <class Byte, class T>
head_rows<Byte> rows_in_bytes(const head_rows<T>& x) {
    constexpr index_t size = sizeof(T);
    return {reinterpret_cast<Byte*>(x.data), x.batch_stride * size, x.head_stride * size,
            x.token_stride * size};
}

/// Whether every row starts and ends on a multiple of `bytes`.
template <class T>
bool rows_align_to(const head_rows<T>& x, index_t size, std::size_t bytes) {
    const index_t elements = size | x.batch_stride | x.head_stride | x.token_stride;
    return (reinterpret_cast<std::uintptr_t>(x.data) | elements * sizeof(T)) % bytes == 0;
}

/// The problem and its division. A kernel touches q and y only at its start and end, so their type,
/// which is float or `K`, is a run-time flag. That halves the kernels to compile.
template <class K>
struct attention_grid : attention_shape {
    static constexpr int split_unit = 64; // splits are multiples of this, so that tiles stay whole

    head_rows<std::byte> y;
    head_rows<const std::byte> q;
    head_rows<const K> k, v;
    float* log_sum_exp;
    bool has_float_queries;
    int tile_rows;
    index_t tiles;
    int splits = 1;
    // A division takes hundreds of cycles, during which a block's Tensor Cores would be idle.
    divisor by_group{group}, by_key_heads{key_heads}, by_pairs{pairs()}, by_splits;
    /// [pair][row][split][partial_floats]: the maximum score, the sum of weights, and then the
    /// weighted sums of values. Null if the blocks write y themselves.
    float* partials = nullptr;

    template <class Q>
    attention_grid(const attention_problem<Q, K>& p, int rows_of_tile)
        : attention_shape(p), y(rows_in_bytes<std::byte>(p.y)),
          q(rows_in_bytes<const std::byte>(p.q)), k(p.k), v(p.v), log_sum_exp(p.log_sum_exp),
          has_float_queries(std::same_as<Q, float>), tile_rows(rows_of_tile),
          tiles(ceil_div(rows(), rows_of_tile)) {}

    /// Aims at four blocks for each multiprocessor. The limit comes from the cache's capacity and
    /// not its length, because the grid is fixed in a graph while the length changes.
    void split_to_fill(int processors) {
        const index_t most = std::clamp<index_t>(ceil_div(capacity, split_unit), 1, 64);
        splits = static_cast<int>(std::clamp<index_t>(4 * processors / tasks(), 1, most));
        by_splits = divisor(splits);
    }

    TESSEL_INLINE index_t tasks() const { return tiles * pairs() * splits; }
    TESSEL_INLINE index_t partial_floats() const { return 2 + round_up(head_size, 2); }

    // These three stand in for those of `attention_shape`, and differ only in how they divide.

    __device__ index_t visible(index_t row, index_t keys) const {
        return visible_to(by_group.quotient(row), keys);
    }

    template <class T>
    __device__ T* query_row(const head_rows<T>& x, index_t pair, index_t row) const {
        const index_t key_head = by_key_heads.divide(pair);
        const index_t head = key_head * group + by_group.divide(row);
        return x.at(pair, head, row);
    }

    template <class T>
    __device__ T* first_key(const head_rows<T>& x, index_t pair) const {
        const index_t key_head = by_key_heads.divide(pair);
        return x.at(pair, key_head, 0);
    }

    __device__ bool in_float() const { return std::same_as<K, float> || has_float_queries; }

    /// Element `i` of a row of q.
    __device__ float load(const std::byte* row, int i) const {
        return in_float() ? reinterpret_cast<const float*>(row)[i]
                          : static_cast<float>(reinterpret_cast<const K*>(row)[i]);
    }

    __device__ index_t split_length(index_t keys) const {
        return by_splits.quotient(ceil_div(keys, split_unit) + splits - 1) * split_unit;
    }

    __device__ float* partial(index_t pair, index_t row, index_t split) const {
        return partials + ((pair * rows() + row) * splits + split) * partial_floats();
    }

    /// Under the causal mask later rows see more keys, so their tiles take longer. They get the
    /// lowest numbers, so that short tasks balance the load at the end.
    __device__ attention_task task(unsigned number) const {
        index_t rest = number;
        attention_task t;
        t.split = by_splits.divide(rest);
        t.pair = by_pairs.divide(rest);
        t.first_row = (tiles - 1 - rest) * tile_rows;
        t.keys = keys(t.pair);
        t.begin = t.split * split_length(t.keys);
        t.rows = static_cast<int>(minimum(rows() - t.first_row, tile_rows));
        t.end = minimum(t.begin + split_length(t.keys), visible(t.first_row + t.rows - 1, t.keys));
        // With no keys at all, the first split still writes the zeros.
        if (t.keys < 0 || (t.split > 0 && t.begin >= t.keys)) t.rows = 0;
        return t;
    }

    __device__ void store_log_sum_exp(index_t pair, index_t row, float row_max,
                                      float row_sum) const {
        if (log_sum_exp != nullptr)
            log_sum_exp[row_number(pair, row)] = log_sum_exp_of(row_max, row_sum);
    }

    /// How many keys the task's row `index` sees, counted from the task's first.
    __device__ int visible_in(const attention_task& t, int index) const {
        return static_cast<int>(visible(t.first_row + index, t.keys) - t.begin);
    }
};

/// Where a row's sums go: normalised into y, or as they are into the partial result of their split.
struct attention_output {
    std::byte* row;
    float factor;
    bool in_float;

    /// Also stores the softmax's state. The lanes that share the row all call this, and `is_first`
    /// picks one of them.
    template <class K>
    __device__ attention_output(const attention_grid<K>& grid, const attention_task& task,
                                int index, float row_max, float row_sum, bool is_first) {
        if (grid.partials == nullptr) {
            row = grid.query_row(grid.y, task.pair, task.first_row + index);
            factor = normalizer(row_sum);
            in_float = grid.in_float();
            if (is_first)
                grid.store_log_sum_exp(task.pair, task.first_row + index, row_max, row_sum);
        } else {
            float* const partial = grid.partial(task.pair, task.first_row + index, task.split);
            if (is_first) *reinterpret_cast<float2*>(partial) = {row_max, row_sum};
            row = reinterpret_cast<std::byte*>(partial + 2);
            factor = 1;
            in_float = true;
        }
    }
};

/// Stores element `i` of a row of y or of a partial result, which holds floats or `K`.
template <class K>
__device__ void store_element(std::byte* row, bool in_float, int i, float value) {
    if (in_float) return put(reinterpret_cast<float*>(row)[i], value);
    put(reinterpret_cast<K*>(row)[i], value);
}

/// Merges the splits' partial results. There is a block for each row and a thread for each element.
template <class K>
__global__ void __launch_bounds__(max_head_size) merge_splits_kernel(const attention_grid<K> grid) {
    const index_t pair = blockIdx.x / grid.rows();
    const index_t row = blockIdx.x % grid.rows();
    const index_t keys = grid.keys(pair);
    if (keys < 0) return;
    const auto used = static_cast<int>(keys > 0 ? ceil_div(keys, grid.split_length(keys)) : 0);
    const float* part = grid.partial(pair, row, 0);
    float row_max = initial_row_max;
    float row_sum = 0;
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < used; ++split, part += grid.partial_floats()) {
        const float higher = fmaxf(row_max, part[0]);
        const float rescale = fast_exp2(row_max - higher);
        const float share = fast_exp2(part[0] - higher);
        row_sum = row_sum * rescale + part[1] * share;
        sum = sum * rescale + part[2 + threadIdx.x] * share;
        row_max = higher;
    }
    store_element<K>(grid.query_row(grid.y, pair, row), grid.in_float(), threadIdx.x,
                     sum * normalizer(row_sum));
    if (threadIdx.x == 0) grid.store_log_sum_exp(pair, row, row_max, row_sum);
}

/// Launches `kernel` over the grid, and then the merge if there are partial results. A kernel that
/// cannot write y's layout asks for those with `always_merges`.
template <class K, class... Args>
void launch_attention(queue& q, void (*kernel)(attention_grid<K>, Args...), attention_grid<K> grid,
                      int threads, std::size_t shared_bytes, bool always_merges, Args... args) {
    const bool merges = always_merges || grid.splits > 1;
    const index_t rows = grid.pairs() * grid.rows();
    if (grid.tasks() > INT_MAX || (merges && rows > INT_MAX))
        fail("attention", "there are too many heads and queries for one launch");
    std::shared_ptr<allocation> scratch;
    if (merges) {
        scratch = q.allocate(rows * grid.splits * grid.partial_floats() * sizeof(float));
        grid.partials = static_cast<float*>(scratch->data);
    }
    launch_kernel(q, kernel, grid.tasks(), threads, shared_bytes, grid, args...);
    if (merges) launch_kernel(q, merge_splits_kernel<K>, rows, grid.head_size, 0, grid);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
