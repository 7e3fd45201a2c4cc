#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <random>
#include <vector>

namespace bench {

/// Aligns to a cache line as tessel's tensors are, so that no peer is put at a disadvantage.
template <class T>
struct aligned_allocator {
    using value_type = T;
    static constexpr std::align_val_t alignment{64};

    T* allocate(std::size_t n) { return static_cast<T*>(::operator new(n * sizeof(T), alignment)); }
    void deallocate(T* pointer, std::size_t) { ::operator delete(pointer, alignment); }
    bool operator==(const aligned_allocator&) const = default;
};

using floats = std::vector<float, aligned_allocator<float>>;

/// Uniform in [-1, 1). Constant data would flatter the hardware, which draws less power on it.
inline floats random_floats(std::int64_t count, unsigned seed) {
    std::minstd_rand engine(seed);
    std::uniform_real_distribution<float> uniform(-1, 1);
    floats values(count);
    for (float& value : values) value = uniform(engine);
    return values;
}

} // namespace bench
