// The backward pass of flash attention, which computes the scores again and never stores them.
//
// A first kernel finds sum(dy y) for each query. Then one kernel runs in two roles. A block that
// owns 64 queries streams the keys and values past them, and sums dq. A block that owns 64 keys
// streams the queries and dy of each head of its group, and sums dk and dv. That is seven products
// where FlashAttention-2 has five, but no block adds to another's result. The pass therefore needs
// no atomics and no copy of dq in float, and repeats bit for bit.
//
// A warp owns 16 of the rows and keeps their sums in registers. The next streamed rows load while
// these are multiplied, if the device has the shared memory for both.
#pragma once

#include <tessel/backend/cuda/attention/score_gradients.cuh>
#include <tessel/backend/cuda/launch/divisor.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int owned_rows = 64;
inline constexpr int gradient_threads = owned_rows / 16 * warp_size;

template <class T>
struct attention_gradients : attention_backward_problem<T> {
    query_statistics* statistics; // [batch, head, query], with `padded_queries` to a head
    int padded_queries;
    bool reads_chunks, writes_chunks; // whether all those rows are whole, aligned chunks
    bool prefetches;
};

/// Eight lanes take each query. The queries that pad a head get zeros.
template <class T>
__global__ void query_statistics_kernel(const attention_gradients<T> p, divisor queries,
                                        divisor heads) {
    const index_t number = global_thread() / 8;
    index_t batch = number;
    const index_t query = queries.divide(batch);
    const index_t first_of_head = batch * p.queries;
    const index_t head = heads.divide(batch);
    const T* const y = p.y.at(batch, head, query);
    const T* const dy = p.dy.at(batch, head, query);
    const int size = query < p.queries ? static_cast<int>(p.head_size) : 0;
    float delta = 0;
    const auto add = [&]<int Count>(std::integral_constant<int, Count>) {
#pragma unroll 1
        for (int first = threadIdx.x % 8 * Count; first < size; first += 8 * Count) {
            const auto a = raw_pack<T, Count>(y + first).widen();
            const auto b = raw_pack<T, Count>(dy + first).widen();
#pragma unroll
            for (int i = 0; i < Count; ++i) delta += a.items[i] * b.items[i];
        }
    };
    p.reads_chunks ? add(std::integral_constant<int, pack_width<T>>{})
                   : add(std::integral_constant<int, 1>{});
#pragma unroll
    for (int distance = 1; distance < 8; distance *= 2)
        delta += __shfl_xor_sync(~0U, delta, distance);
    if (threadIdx.x % 8 != 0) return;
    p.statistics[number] = {size > 0 ? score_offset(p.log_sum_exp[first_of_head + query]) : 0,
                            delta};
}

template <class T, int Width, bool OwnsKeys>
class gradient_block {
public:
    using tile = head_tile<T, Width>;

    static constexpr std::size_t shared_bytes(int stages) {
        return 2 * (owned_rows + stages * streamed_rows) * tile::pitch;
    }

    static dim3 blocks(const attention_shape& p) {
        return {static_cast<unsigned>(p.batch * heads(p) * tiles(p)),
                Width / products::sum_columns};
    }

    /// Under a causal mask the last queries and the first keys have the most work, and go first.
    __device__ explicit gradient_block(const attention_gradients<T>& p)
        : p_(p), batch_(blockIdx.x / tiles(p) / heads(p)), head_(blockIdx.x / tiles(p) % heads(p)),
          first_((OwnsKeys ? blockIdx.x % tiles(p) : tiles(p) - 1 - blockIdx.x % tiles(p)) *
                 owned_rows) {}

    __device__ void run() {
        const visible_keys visible(p_, batch_ * p_.key_heads);
        const auto queries = static_cast<int>(p_.queries);
        const auto group = static_cast<unsigned>(p_.group);
        fetch<owned_rows, OwnsKeys>(dynamic_shared(), head_, first_,
                                    OwnsKeys ? visible.keys : queries);

        // A step is a tile of the streamed rows from `begin` to `end`, for one head after another.
        const int begin =
            OwnsKeys ? visible.first_query_of(first_) / streamed_rows * streamed_rows : 0;
        const int end = !OwnsKeys ? visible.of(::min(first_ + owned_rows, queries) - 1)
                        : first_ < visible.keys ? queries
                                                : 0;
        const int head_steps = (::max(end - begin, 0) + streamed_rows - 1) / streamed_rows;
        const int steps = OwnsKeys ? head_steps * group : head_steps;
        struct position {
            unsigned head;
            int row;
        };
        const auto after = [&](position at) {
            return at.row + streamed_rows < end ? position{at.head, at.row + streamed_rows}
                                                : position{at.head + 1, begin};
        };
        position used{OwnsKeys ? head_ * group : head_ / group, begin};

        const int ahead = p_.prefetches ? 1 : 0;
        const auto stage = [&](int step) {
            return dynamic_shared() +
                   2 * (owned_rows + (step & ahead) * streamed_rows) * tile::pitch;
        };
#pragma unroll 1
        for (int step = -ahead; step < steps; ++step) {
            if (step >= 0) wait_for_block();
            if (step + ahead < steps) {
                const position loaded = ahead > 0 && step >= 0 ? after(used) : used;
                fetch<streamed_rows, !OwnsKeys>(stage(step + ahead), loaded.head, loaded.row, end);
            }
            if (step < 0) continue;
            if (ahead == 0) wait_for_block();
            const int own = first_ + warp_row();
            add_tile({p_, visible, batch_, OwnsKeys ? used.head : head_, OwnsKeys ? used.row : own,
                      OwnsKeys ? own : used.row},
                     stage(step));
            used = after(used);
        }
        wait_for_block();
        write(OwnsKeys ? p_.dk : p_.dq, sums_[0], p_.scale, 0);
        if constexpr (OwnsKeys) write(p_.dv, sums_[1], 1, 1);
    }

private:
    using products = gradient_products<T, Width>;

    TESSEL_INLINE static unsigned heads(const attention_shape& p) {
        return static_cast<unsigned>(OwnsKeys ? p.key_heads : p.key_heads * p.group);
    }
    TESSEL_INLINE static int rows(const attention_shape& p) {
        return static_cast<int>(OwnsKeys ? p.capacity : p.queries);
    }
    TESSEL_INLINE static unsigned tiles(const attention_shape& p) {
        return (rows(p) + owned_rows - 1) / owned_rows;
    }

    __device__ static unsigned lane() { return threadIdx.x % warp_size; }
    __device__ static int warp_row() { return threadIdx.x / warp_size * 16; }

    __device__ static int first_column() {
        return Width > products::sum_columns ? blockIdx.y * products::sum_columns : 0;
    }

    /// This warp's rows of q or k (0), or of dy or v (1).
    __device__ static tile own_tile(int which) {
        return {dynamic_shared() + (which * owned_rows + warp_row()) * tile::pitch};
    }

    __device__ static void wait_for_block() {
        cp_async_wait();
        __syncthreads();
    }

    /// Starts copying rows of k and v, or of q and dy, into two tiles that follow each other.
    template <int Rows, bool Keys>
    __device__ void fetch(shared_address to, unsigned head, int first, int end) const {
#pragma unroll 1
        for (int which = 0; which < 2; ++which, to += Rows * tile::pitch) {
            const head_rows<const T>& from =
                which == 0 ? (Keys ? p_.k : p_.q) : (Keys ? p_.v : p_.dy);
            tile{to}.template fetch<Rows, gradient_threads>(
                from.at(batch_, head, first), from.token_stride, end - first,
                static_cast<int>(p_.head_size), p_.reads_chunks);
        }
    }

    __device__ void add_tile(const score_gradients<OwnsKeys>& scores, shared_address stage) {
        if (scores.is_hidden()) return;
        const products multiply{lane(), p_.tf32};
        const tile streamed[] = {{stage}, {stage + streamed_rows * tile::pitch}};
        typename products::score_tile weights = {};
        typename products::score_tile slopes = {};
        multiply.score(weights, own_tile(0), streamed[0]);
        multiply.score(slopes, own_tile(1), streamed[1]);
        const index_t head_number = batch_ * p_.key_heads * p_.group + scores.head;
        scores.compute(weights, slopes, p_.statistics + head_number * p_.padded_queries);
        multiply.add(sums_[0], slopes, {streamed[0].at(0, first_column())});
        if constexpr (OwnsKeys)
            multiply.add(sums_[1], weights, {streamed[1].at(0, first_column())});
    }

    /// The sums pass through one of the warp's own tiles, so that they leave in whole chunks.
    __device__ void write(const head_rows<T>& to, const typename products::sum_tile& sums,
                          float scale, int which) const {
        const tile through = own_tile(which);
#pragma unroll
        for (int i = 0; i < products::sum_columns / 4; ++i) {
            const float2 pair = pair_of(sums, i % 2, i / 2);
            raw_pack<T, 2>(pack<float, 2>{pair.x * scale, pair.y * scale})
                .store_shared(
                    &shared_at<T>(through.at(lane() / 4 + i % 2 * 8, i / 2 * 8 + lane() % 4 * 2)));
        }
        __syncwarp();
        const int width = p_.writes_chunks ? tile::chunk_elements : 1;
        const int count = ::min(rows(p_) - first_ - warp_row(), 16);
        const int columns =
            ::min(static_cast<int>(p_.head_size) - first_column(), products::sum_columns);
#pragma unroll 1
        for (int row = lane() / 8; row < count; row += 4) {
            T* const line = to.at(batch_, head_, first_ + warp_row() + row) + first_column();
#pragma unroll 1
            for (int column = lane() % 8 * width; column < columns; column += 8 * width) {
                if (p_.writes_chunks) {
                    *reinterpret_cast<uint4*>(line + column) =
                        shared_at<uint4>(through.at(row, column));
                } else {
                    line[column] = shared_at<T>(through.at(row, column));
                }
            }
        }
    }

    const attention_gradients<T>& p_;
    unsigned batch_, head_;
    int first_;
    typename products::sum_tile sums_[OwnsKeys ? 2 : 1] = {}; // dk and dv, or dq
};

template <class T, int Width, bool OwnsKeys>
__global__ void __launch_bounds__(gradient_threads, 2)
    attention_gradient_kernel(const __grid_constant__ attention_gradients<T> p) {
    gradient_block<T, Width, OwnsKeys>(p).run();
}

template <class T, int Width, bool OwnsKeys>
void launch_gradient_blocks(queue& q, const attention_gradients<T>& p) {
    using role = gradient_block<T, Width, OwnsKeys>;
    admit_mma_kernel<attention_gradient_kernel<T, Width, OwnsKeys>, T>(q);
    launch_kernel(q, attention_gradient_kernel<T, Width, OwnsKeys>, role::blocks(p),
                  gradient_threads, role::shared_bytes(p.prefetches ? 2 : 1), p);
}

template <int Width, class T>
bool attend_backward_within(queue& q, const attention_backward_problem<T>& problem) {
    using role = gradient_block<T, Width, false>;
    const std::size_t available = q.context().info.max_shared_bytes;
    if (problem.head_size > Width || role::shared_bytes(1) > available) return false;

    const auto in_chunks = [&](const auto&... rows) {
        return (rows_align_to(rows, problem.head_size, chunk_bytes) && ...);
    };
    const index_t heads = problem.key_heads * problem.group;
    const index_t padded_queries = round_up(problem.queries, streamed_rows);
    const index_t count = problem.batch * heads * padded_queries;
    const auto statistics = q.allocate(count * sizeof(query_statistics));
    const attention_gradients<T> p{
        problem,
        static_cast<query_statistics*>(statistics->data),
        static_cast<int>(padded_queries),
        in_chunks(problem.q, problem.k, problem.v, problem.y, problem.dy),
        in_chunks(problem.dq, problem.dk, problem.dv),
        role::shared_bytes(2) <= available};
    launch_kernel(q, query_statistics_kernel<T>, static_cast<unsigned>(count / streamed_rows),
                  8 * streamed_rows, 0, p, divisor(padded_queries), divisor(heads));
    launch_gradient_blocks<T, Width, true>(q, p);
    launch_gradient_blocks<T, Width, false>(q, p);
    return true;
}

/// Gives false, with nothing queued, for sizes that need 64 bits and for heads of over 512 bytes.
/// Heads of over 256 bytes need 99 KiB of shared memory, which GPUs have from sm_80 on.
template <class T>
bool try_attend_backward(queue& q, const attention_backward_problem<T>& p) {
    const index_t longest = std::max(p.queries, p.capacity);
    if (longest > INT_MAX / 4 || p.pairs() * p.group * ceil_div(longest, streamed_rows) > INT_MAX)
        return false;
    if constexpr (narrow_float<T>) {
        if (p.head_size > 128) return attend_backward_within<256>(q, p);
    }
    return attend_backward_within<32>(q, p) || attend_backward_within<64>(q, p) ||
           attend_backward_within<128>(q, p);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
