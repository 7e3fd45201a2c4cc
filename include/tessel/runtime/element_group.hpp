// A few neighbouring elements that one thread reads or writes together. A GPU moves them with wide
// instructions if they are all there and aligned. One by one, it would have too few bytes in flight
// to fill the memory's bandwidth.
#pragma once

#include <tessel/core/element.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/launch/raw_pack.cuh>
#endif

#include <cstdint>

namespace tessel::detail::inline TESSEL_BUILD {

/// The values of `Size` elements, in the compute type `T`. `Size` is a power of two.
template <class T, int Size>
struct element_group {
    T values[Size];

    /// Reads the first `count` elements, or all. The other values are zero.
    template <class Stored>
    TESSEL_INLINE static element_group load(const Stored* from, index_t count = Size) {
        element_group group;
#if defined(__CUDA_ARCH__) && defined(TESSEL_CUDA_KERNELS)
        if (moves_whole(from, count)) {
            const auto wide = gpu::raw_pack<Stored, Size>(from).widen();
            memcpy(group.values, wide.items, sizeof group.values);
            return group;
        }
#endif
        for (int i = 0; i < Size; ++i) group.values[i] = i < count ? T(from[i]) : T(0);
        return group;
    }

    /// Writes the first `count` elements, or all.
    template <class Stored>
    TESSEL_INLINE void store(Stored* to, index_t count = Size) const {
#if defined(__CUDA_ARCH__) && defined(TESSEL_CUDA_KERNELS)
        if (moves_whole(to, count)) {
            typename gpu::raw_pack<Stored, Size>::values wide;
            for (int i = 0; i < Size; ++i) wide.items[i] = values[i];
            return gpu::raw_pack<Stored, Size>(wide).store(to);
        }
#endif
        for (int i = 0; i < Size; ++i) {
            if (i < count) put(to[i], values[i]);
        }
    }

private:
    template <class Stored>
    TESSEL_INLINE static bool moves_whole(const Stored* first, index_t count) {
        constexpr std::size_t bytes = Size * sizeof(Stored);
        return count >= Size &&
               reinterpret_cast<std::uintptr_t>(first) % (bytes < 16 ? bytes : 16) == 0;
    }
};

/// The size of a group in a kernel that the CPU vectorises across single elements.
template <class Backend, int OnGpu>
inline constexpr int group_size_on = std::same_as<Backend, cuda> ? OnGpu : 1;

} // namespace tessel::detail::inline TESSEL_BUILD
