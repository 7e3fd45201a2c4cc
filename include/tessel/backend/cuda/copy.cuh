// Copies within a device, in one call whatever the layouts.
#pragma once

#include <tessel/backend/cuda/copy.hpp>
#include <tessel/backend/cuda/map.cuh>
#include <tessel/backend/cuda/transpose.cuh>
#include <tessel/core/activation.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Copies between equally shaped, non-empty regions of `T` that this device's kernels can reach.
template <class T>
void copy_elements(queue& q, std::array<region, 2> pair) {
    const rectangles whole(pair);
    if (whole.count() == 1 && whole.height == 1) return copy_rectangles(q, whole);
    // Types of one size share their kernels.
    constexpr bool is_word = sizeof(T) <= 8 && alignof(T) == sizeof(T);
    using word = std::conditional_t<sizeof(T) == 8, std::uint64_t, word_t<sizeof(T)>>;
    using moved = std::conditional_t<is_word, word, T>;
    if constexpr (is_word) {
        simplify(pair);
        if (pair[0].rank <= 3 && arrange_as_transpose(pair)) {
            return copy_transposed<moved>(q, pair[0], pair[1]);
        }
    }
    map_elements(q, type_list<moved>{}, type_list<moved>{}, identity{}, pair);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
