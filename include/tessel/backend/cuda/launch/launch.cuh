// Kernel launches with error checks, and the choice of grid and block sizes. The sizes are common
// rules of thumb, and have not been measured on a GPU.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

inline constexpr int warp_size = 32;

__device__ inline index_t global_thread() { return index_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline index_t grid_threads() { return index_t{gridDim.x} * blockDim.x; }

template <class... Parameters, class... Args>
void launch_kernel(queue& q, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                   std::size_t shared_bytes, const Args&... args) {
    const cudaLaunchConfig_t config{grid, block, shared_bytes, q.native(), nullptr, 0};
    check_status("launch", cudaLaunchKernelEx(&config, kernel, args...));
}

/// Refuses a block that the device cannot run, and opts into shared memory beyond 48 KiB.
inline void admit_block(queue& q, const char* op, const void* kernel, index_t threads,
                        std::size_t shared_bytes) {
    cudaFuncAttributes needs{};
    check_status(op, cudaFuncGetAttributes(&needs, kernel));
    const device_info& device = q.context().info;
    if (threads < 1 || threads > needs.maxThreadsPerBlock) {
        fail(op, "a block of ", threads, " threads was asked for, but ", device.name, " runs 1 to ",
             needs.maxThreadsPerBlock, " of this kernel, which takes ", needs.numRegs,
             " registers");
    }
    const std::size_t available = device.max_shared_bytes - needs.sharedSizeBytes;
    if (shared_bytes > available) {
        fail(op, shared_bytes, " bytes of shared memory were asked for, but ", device.name,
             " gives this kernel at most ", available);
    }
    if (shared_bytes > static_cast<std::size_t>(needs.maxDynamicSharedSizeBytes)) {
        // Always ask for the maximum. The attribute is shared, so host threads that launch the
        // kernel with different sizes could otherwise lower it under each other.
        check_status(op, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              static_cast<int>(available)));
    }
}

/// The grid for a grid-stride loop: a block for each piece of work, capped at enough blocks to fill
/// the device many times over.
inline unsigned grid_size(const queue& q, index_t pieces) {
    constexpr index_t blocks_per_multiprocessor = 256;
    return static_cast<unsigned>(
        std::min(pieces, q.context().info.processors * blocks_per_multiprocessor));
}

/// Launches a grid-stride kernel over `items`, with the block size that gives the best occupancy.
template <auto Kernel, class... Args>
void launch_over(queue& q, index_t items, const Args&... args) {
    // Larger blocks gain nothing, and leave multiprocessors idle when there is little work.
    constexpr int most_threads = 256;
    constexpr int cached_devices = 16;
    static std::atomic<int> best_for_device[cached_devices];
    const bool cached = q.device() < cached_devices;
    int threads = cached ? best_for_device[q.device()].load(std::memory_order_relaxed) : 0;
    if (threads == 0) {
        int blocks = 0;
        check_status("launch", cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, Kernel, 0,
                                                                  most_threads));
        if (cached) best_for_device[q.device()] = threads;
    }
    launch_kernel(q, Kernel, grid_size(q, ceil_div(items, threads)), threads, 0, args...);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
