// Histograms by privatisation. Each block counts in shared memory with atomics, and then adds its
// counts to the global ones. If there are too many bins for that, it counts in global memory.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/core/atomic.hpp>

#include <algorithm>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// `shared_bins` is the number of bins, or 0 to count in global memory.
template <class Count, class T, class BinOf>
__global__ void histogram_kernel(Count* counts, unsigned shared_bins, const T* x, index_t length,
                                 const BinOf bin_of) {
    extern __shared__ unsigned block_counts[];
    for (unsigned bin = threadIdx.x; bin < shared_bins; bin += blockDim.x) block_counts[bin] = 0;
    __syncthreads();
    for (index_t i = global_thread(); i < length; i += grid_threads()) {
        const index_t bin = bin_of(x[i]);
        if (bin < 0) continue;
        if (shared_bins > 0) {
            atomic_add(block_counts[bin], 1);
        } else {
            atomic_add(counts[bin], 1);
        }
    }
    __syncthreads();
    for (unsigned bin = threadIdx.x; bin < shared_bins; bin += blockDim.x) {
        if (block_counts[bin] > 0) atomic_add(counts[bin], block_counts[bin]);
    }
}

/// `bin_of(element)` is below `bins`, or negative for an element that is left out.
template <class Count, class T, class BinOf>
void count_in_bins(queue& q, Count* counts, index_t bins, const T* x, index_t length,
                   const BinOf& bin_of) {
    constexpr int threads = 256;
    // 32 KiB, within the default limit of 48
    constexpr index_t most_shared_bins = 8192;
    check_status("histogram", cudaMemsetAsync(counts, 0, bins * sizeof(Count), q.native()));
    if (length == 0) return;
    // Launch about one wave of blocks, since each must merge its bins at the end. A huge input gets
    // more, so that a block's 32-bit counts cannot overflow.
    const index_t wave = std::max(index_t{8} * q.context().info.processors, length >> 31);
    const auto blocks = static_cast<unsigned>(std::min(ceil_div(length, 8 * threads), wave));
    const auto shared_bins = static_cast<unsigned>(bins <= most_shared_bins ? bins : 0);
    launch_kernel(q, histogram_kernel<Count, T, BinOf>, blocks, threads,
                  shared_bins * sizeof(unsigned), counts, shared_bins, x, length, bin_of);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
