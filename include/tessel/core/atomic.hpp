// Atomic updates for kernels, on 32- and 64-bit integers, float and double, in global or shared
// memory. They have relaxed memory order, and each returns the previous value.
#pragma once

#include <tessel/core/math.hpp>

#include <type_traits>

namespace tessel {

template <class T>
concept atomic_element = std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8);

namespace detail {

// The types that CUDA's atomic functions are declared for.
template <class T>
using atomic_word = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

template <class T>
TESSEL_INLINE T atomic_peek(T& target) {
#ifdef __CUDA_ARCH__
    return *static_cast<volatile T*>(&target);
#else
    T value;
    __atomic_load(&target, &value, __ATOMIC_RELAXED);
    return value;
#endif
}

} // namespace detail

/// Stores `desired` if the target has the bits of `expected`.
template <atomic_element T>
TESSEL_INLINE T atomic_compare_exchange(T& target, std::type_identity_t<T> expected,
                                        std::type_identity_t<T> desired) {
#ifdef __CUDA_ARCH__
    using word = detail::atomic_word<T>;
    return detail::from_bits<T>(atomicCAS(reinterpret_cast<word*>(&target),
                                          word{detail::to_bits(expected)},
                                          word{detail::to_bits(desired)}));
#else
    __atomic_compare_exchange(&target, &expected, &desired, false, __ATOMIC_RELAXED,
                              __ATOMIC_RELAXED);
    return expected;
#endif
}

/// target = update(target). `update` may be called several times.
TESSEL_FORWARDS_CALL
template <atomic_element T, class Update>
TESSEL_INLINE T atomic_update(T& target, const Update& update) {
    for (T seen = detail::atomic_peek(target);;) {
        const T wanted = update(seen);
        if (detail::to_bits(wanted) == detail::to_bits(seen)) return seen;
        const T found = atomic_compare_exchange(target, seen, wanted);
        if (detail::to_bits(found) == detail::to_bits(seen)) return seen;
        seen = found;
    }
}

/// Floats are added in no fixed order, so the last bits of their sum vary from run to run.
template <atomic_element T>
TESSEL_INLINE T atomic_add(T& target, std::type_identity_t<T> value) {
#ifdef __CUDA_ARCH__
    using word = std::conditional_t<std::is_integral_v<T>, detail::atomic_word<T>, T>;
    return static_cast<T>(atomicAdd(reinterpret_cast<word*>(&target), static_cast<word>(value)));
#else
    if constexpr (std::is_integral_v<T>) {
        return __atomic_fetch_add(&target, value, __ATOMIC_RELAXED);
    } else {
        return atomic_update(target, [value](T seen) { return seen + value; });
    }
#endif
}

template <atomic_element T>
TESSEL_INLINE T atomic_exchange(T& target, std::type_identity_t<T> value) {
    return atomic_update(target, [value](T) { return value; });
}

template <atomic_element T>
TESSEL_INLINE T atomic_min(T& target, std::type_identity_t<T> value) {
    return atomic_update(target, [value](T seen) { return minimum(seen, value); });
}

template <atomic_element T>
TESSEL_INLINE T atomic_max(T& target, std::type_identity_t<T> value) {
    return atomic_update(target, [value](T seen) { return maximum(seen, value); });
}

} // namespace tessel
