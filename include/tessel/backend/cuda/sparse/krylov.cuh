// Runs a step of an iterative solver in one kernel.
//
// Each block leaves its sums in scratch memory and takes a ticket. The block with the last ticket
// adds them up in a fixed order, and updates the scalars. By then every other block has read them.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/cuda/sparse/sparse_library.hpp>
#include <tessel/backend/shared/krylov_state.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int krylov_threads = 256;

/// Leaves the block's totals in its first thread.
__device__ __noinline__ inline double2 sum_pairs_in_block(double2 pair) {
    __shared__ double2 of_warps[krylov_threads / warp_size];
#pragma unroll 1
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
        pair.x += __shfl_down_sync(~0U, pair.x, distance);
        pair.y += __shfl_down_sync(~0U, pair.y, distance);
    }
    if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = pair;
    __syncthreads();
#pragma unroll 1
    for (int warp = 1; threadIdx.x == 0 && warp < krylov_threads / warp_size; ++warp) {
        pair.x += of_warps[warp].x;
        pair.y += of_warps[warp].y;
    }
    return pair;
}

/// Gives true in one thread of the grid, and the grid's totals in its `pair`.
__device__ inline bool sum_pairs_in_grid(double2& pair, volatile double* of_blocks,
                                         unsigned* arrivals) {
    pair = sum_pairs_in_block(pair);
    bool is_last = false;
    if (threadIdx.x == 0) {
        of_blocks[2 * blockIdx.x] = pair.x;
        of_blocks[2 * blockIdx.x + 1] = pair.y;
        __threadfence();
        is_last = atomicInc(arrivals, gridDim.x - 1) == gridDim.x - 1; // and it wraps to 0
        __threadfence();
    }
    if (__syncthreads_or(is_last) == 0) return false;
    pair = {0, 0};
#pragma unroll 1
    for (unsigned block = threadIdx.x; block < gridDim.x; block += krylov_threads) {
        pair.x += of_blocks[2 * block];
        pair.y += of_blocks[2 * block + 1];
    }
    pair = sum_pairs_in_block(pair);
    return threadIdx.x == 0;
}

template <class T, class Step>
__global__ void __launch_bounds__(krylov_threads)
    krylov_kernel(krylov::workspace<T> w, Step step, double* of_blocks) {
    if (w.scalars->now != krylov::status::running && !Step::runs_when_halted) return;
    if constexpr (krylov::reads_scalars<Step>) step.start(*w.scalars);
    T sums[2] = {};
#pragma unroll 1
    for (index_t i = global_thread(); i < w.length; i += grid_threads())
        step.apply(krylov::cross_section<T>{w.vectors + i, w.stride}, sums);
    if constexpr (krylov::gives_sums<Step>) {
        double2 pair{sums[0], sums[1]};
        if (sum_pairs_in_grid(pair, of_blocks, &w.scalars->arrivals))
            step.finish(*w.scalars, pair.x, pair.y);
    }
}

template <class T, class Step>
void run_krylov_step(queue& q, const krylov::workspace<T>& w, const Step& step) {
    constexpr index_t resident_blocks = 8;
    const index_t blocks = (std::min)(ceil_div(w.length, krylov_threads),
                                      q.context().info.processors * resident_blocks);
    const auto of_blocks =
        krylov::gives_sums<Step> ? q.allocate(2 * blocks * sizeof(double)) : nullptr;
    launch_kernel(q, krylov_kernel<T, Step>, static_cast<unsigned>(blocks), krylov_threads, 0, w,
                  step, of_blocks ? static_cast<double*>(of_blocks->data) : nullptr);
}

/// A product, and then a step that only sums x . y.
template <class T, class Step>
void multiply_and_dot(queue& q, const csr_product<T>& product, const krylov::workspace<T>& w,
                      const Step& step) {
    multiply_csr(q, product);
    run_krylov_step(q, w, step);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
