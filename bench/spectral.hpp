#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace bench {

/// Decomposes a random square matrix. Each implementation's result is its values, ascending.
template <class T>
struct spectral_problem {
    using numbers = std::vector<T, aligned_allocator<T>>;

    std::int64_t n;
    bool is_symmetric;
    bool with_vectors;
    numbers a;

    spectral_problem(std::int64_t order, bool symmetric, bool vectors)
        : n(order), is_symmetric(symmetric), with_vectors(vectors) {
        const floats drawn = random_floats(n * n, 1);
        a.assign(drawn.begin(), drawn.end());
        for (std::int64_t i = 0; is_symmetric && i < n; ++i) {
            for (std::int64_t j = 0; j < i; ++j) a[j * n + i] = a[i * n + j];
        }
    }

    std::vector<float> result_of(const T* values) const {
        std::vector<float> sorted(values, values + n);
        std::sort(sorted.begin(), sorted.end());
        return sorted;
    }
};

template <class T>
inline constexpr group<spectral_problem<T>> eigh{"eigh"};
template <class T>
inline constexpr group<spectral_problem<T>> svd{"svd"};

} // namespace bench
