// Launches block kernels. Their grid of up to three axes is flattened into CUDA's x axis, because
// the y and z axes are limited to 65,535 blocks.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/block.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class F, class... Shared>
__global__ void blocks_kernel(block_launch l, F f, Shared... shared) {
    extern __shared__ uint4 block_memory[];
#pragma unroll 1
    for (index_t number = blockIdx.x; number < l.grid.count(); number += gridDim.x) {
        block current(l.grid, l.rank, number, l.threads, false);
        f(current, shared.template in<cuda>(reinterpret_cast<std::byte*>(block_memory))...);
    }
}

template <class F, class... Shared>
void launch_blocks(queue& q, const block_launch& l, const F& f, const Shared&... shared) {
    void (*const kernel)(block_launch, F, Shared...) = blocks_kernel;
    admit_block(q, "for_each_block", reinterpret_cast<const void*>(kernel), l.threads,
                l.shared_bytes);
    const auto blocks = static_cast<unsigned>(std::min<index_t>(l.grid.count(), INT_MAX));
    launch_kernel(q, kernel, blocks, l.threads, l.shared_bytes, l, f, shared...);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
