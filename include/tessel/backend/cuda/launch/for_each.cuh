// Calls a functor for each index of a space of rank 1 to 3, in a grid-stride loop. Neighbouring
// threads take neighbouring values of the last index, so row-major accesses are coalesced.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/core/dims.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class F, int Rank>
__global__ void for_each_kernel(const dims<Rank> space, const F f) {
    const index_t count = space.count();
#pragma unroll 1
    for (index_t i = global_thread(); i < count; i += grid_threads()) {
        if constexpr (Rank == 1) {
            f(i);
        } else if constexpr (Rank == 2) {
            f(i / space[1], i % space[1]);
        } else {
            const index_t row = i / space[2];
            f(row / space[1], row % space[1], i % space[2]);
        }
    }
}

template <class F, int Rank>
void for_each_index(queue& q, const dims<Rank>& space, index_t /*cost*/, const F& f) {
    launch_over<for_each_kernel<F, Rank>>(q, space.count(), space, f);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
