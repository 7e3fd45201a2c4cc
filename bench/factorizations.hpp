#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <cmath>
#include <cstdint>

namespace bench {

/// QR includes forming Q.
enum class factorization { lu, cholesky, qr };

/// One square matrix, which is to be left as it is. For Cholesky it is positive definite.
struct factorization_problem {
    factorization kind;
    bool in_float;
    std::int64_t n;
    floats a = random_floats(n * n, 1); // row-major

    factorization_problem(factorization which, bool single, std::int64_t order)
        : kind(which), in_float(single), n(order) {
        if (kind != factorization::cholesky) return;
        for (std::int64_t i = 0; i < n; ++i) {
            for (std::int64_t j = 0; j < i; ++j) a[j * n + i] = a[i * n + j];
            a[i * n + i] += static_cast<float>(n + 1);
        }
    }

    /// What the implementations must agree on: the logarithm of a triangular factor's determinant.
    /// Unlike the factor, it does not depend on how near ties between pivots are broken.
    template <class Values>
    std::vector<float> summary(const Values& factor) const {
        double total = 0;
        for (std::int64_t i = 0; i < n; ++i) total += std::log(std::abs(factor[i * n + i]));
        return {static_cast<float>(total)};
    }
};

inline constexpr group<factorization_problem> factorizations{"factorize"};

} // namespace bench
