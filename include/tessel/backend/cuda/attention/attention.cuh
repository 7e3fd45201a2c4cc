// Causal flash attention on the GPU: chooses a kernel and launches it. 16-bit keys with heads of up
// to 128 elements use Tensor Cores (attention_mma.cuh), and everything else uses float arithmetic
// (attention_float.cuh). attention_grid.cuh divides the work for both.
#pragma once

#include <tessel/backend/cuda/attention/attention_float.cuh>
#include <tessel/backend/cuda/attention/attention_mma.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class Q, class K, class Kernel, class... Args>
void launch_attention(queue& q, Kernel kernel, int tile_rows, std::size_t shared_bytes,
                      const attention_problem<Q, K>& problem, const Args&... args) {
    attention_grid grid(problem, tile_rows, q.context().info.processors);
    if (grid.blocks() > INT_MAX)
        fail("causal_attention", "there are too many heads and queries for one launch");
    const index_t rows = grid.pairs() * grid.rows();
    std::shared_ptr<allocation> scratch;
    if (grid.splits > 1) {
        scratch = q.allocate(rows * grid.splits * grid.partial_floats() * sizeof(float));
        grid.partials = static_cast<float*>(scratch->data);
    }
    launch_kernel(q, kernel, grid.blocks(), attention_threads, shared_bytes, grid, args...);
    if (grid.splits > 1) launch_kernel(q, merge_splits_kernel<Q, K>, rows, grid.head_size, 0, grid);
}

/// Describes the first head of `x`. The kernel reuses this for every head, so 16-byte copies are
/// allowed only if all heads are aligned.
template <class K>
global_matrix<K> first_head(const head_rows<K>& x, index_t size) {
    global_matrix<K> head({x.data, x.token_stride, 1}, size);
    head.in_chunks = head.in_chunks && x.batch_stride % 8 == 0 && x.head_stride % 8 == 0;
    return head;
}

/// Returns false if the heads are wider than `Width`, or the kernel has no mma instruction for `K`.
template <int Width, class Q, class K>
bool attend_with_mma(queue& q, const attention_problem<Q, K>& p) {
    using warp = mma_attention<K, Width>;
    constexpr auto kernel = mma_attention_kernel<Q, K, Width>;
    if (p.head_size > Width || !admit_mma_kernel<kernel, K>(q)) return false;
    launch_attention(q, kernel, warp::tile_rows, 2 * warp::tile_bytes, p,
                     first_head(p.k, p.head_size), first_head(p.v, p.head_size));
    return true;
}

template <class Q, class K>
void attend(queue& q, const attention_problem<Q, K>& p) {
    if constexpr (narrow_float<K>) {
        if (attend_with_mma<64>(q, p) || attend_with_mma<128>(q, p)) return;
    }
    const auto kernel = float_attention_kernel<Q, K>;
    const std::size_t shared_bytes = float_attention::shared_bytes(p.head_size);
    if (shared_bytes > 48 * 1024)
        admit_block(q, "causal_attention", reinterpret_cast<const void*>(kernel), attention_threads,
                    shared_bytes);
    launch_attention(q, kernel, float_attention::tile_rows, shared_bytes, p);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
