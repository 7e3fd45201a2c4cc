// Copies and zeroing within a device, in one call whatever the layouts.
#pragma once

#include <tessel/backend/cuda/launch/copy.hpp>
#include <tessel/backend/cuda/launch/map.cuh>
#include <tessel/backend/cuda/launch/transpose.cuh>
#include <tessel/core/activation.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Types of one size share their kernels.
template <class T>
using moved_t =
    std::conditional_t<sizeof(T) <= 8 && alignof(T) == sizeof(T),
                       std::conditional_t<sizeof(T) == 8, std::uint64_t, word_t<sizeof(T)>>, T>;

template <class T>
struct all_bits_zero {
    __device__ T operator()() const {
        T value;
        memset(&value, 0, sizeof value);
        return value;
    }
};

template <class T>
void zero_elements(queue& q, const any_view& target) {
    const rectangles whole({target, target});
    if constexpr (!std::is_void_v<T>) {
        if (whole.count() > 1) {
            return map_elements(q, type_list<moved_t<T>>{}, type_list<>{},
                                all_bits_zero<moved_t<T>>{}, std::array{target});
        }
    }
    zero_rectangles(q, whole);
}

template <class T>
void copy_with_kernel(queue& q, std::array<any_view, 2> pair) {

    if constexpr (std::is_unsigned_v<T>) {
        simplify(pair);
        if (pair[0].rank <= 3 && arrange_as_transpose(pair)) {
            return copy_transposed<T>(q, pair[0], pair[1]);
        }
    }
    map_elements(q, type_list<T>{}, type_list<T>{}, identity{}, pair);
}

/// Copies between equally shaped, non-empty views of `T` that this device's kernels can reach.
template <class T>
void copy_elements(queue& q, const std::array<any_view, 2>& pair) {
    const rectangles whole(pair);
    if constexpr (!std::is_void_v<T>) {
        if (whole.count() > 1 || whole.height > 1) return copy_with_kernel<moved_t<T>>(q, pair);
    }
    copy_rectangles(q, whole);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
