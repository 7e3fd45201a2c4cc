// Stream compaction through CUB's single-pass `DeviceSelect`.
#pragma once

#include <tessel/backend/cuda/algorithms/cub.cuh>

#include <cub/device/device_select.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T, class Count, class Keep>
void select_elements(queue& q, T* out, Count* kept, const T* x, index_t count, const Keep& keep) {
    const auto length = cub_length("select_if", count);
    call_cub(q, "select_if", [&](void* scratch, std::size_t& bytes) {
        return cub::DeviceSelect::If(scratch, bytes, x, out, kept, length, keep, q.native());
    });
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
