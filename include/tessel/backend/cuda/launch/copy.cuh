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
void zero_elements(queue& q, const region& target) {
    const rectangles whole({target, target});
    if (whole.count() == 1) return zero_rectangles(q, whole);
    map_elements(q, type_list<moved_t<T>>{}, type_list<>{}, all_bits_zero<moved_t<T>>{},
                 std::array{target});
}

/// Copies between equally shaped, non-empty regions of `T` that this device's kernels can reach.
template <class T>
void copy_elements(queue& q, std::array<region, 2> pair) {
    const rectangles whole(pair);
    if (whole.count() == 1 && whole.height == 1) return copy_rectangles(q, whole);
    using moved = moved_t<T>;
    if constexpr (std::is_unsigned_v<moved>) {
        simplify(pair);
        if (pair[0].rank <= 3 && arrange_as_transpose(pair)) {
            return copy_transposed<moved>(q, pair[0], pair[1]);
        }
    }
    map_elements(q, type_list<moved>{}, type_list<moved>{}, identity{}, pair);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
