#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

namespace bench {

/// Y[m, n] = relu(X[m, k] W[k, n] + b[n]), all row-major. The weights may be prepared beforehand.
struct dense_problem {
    std::int64_t m, k, n;
    floats x = random_floats(m * k, 1);
    floats w = random_floats(k * n, 2);
    floats b = random_floats(n, 3);

    dense_problem(std::int64_t rows, std::int64_t inputs, std::int64_t outputs)
        : m(rows), k(inputs), n(outputs) {}

    /// The second pass of the libraries that cannot fuse it.
    void add_bias_and_relu(float* y_row) const {
        for (std::int64_t j = 0; j < n; ++j) y_row[j] = std::max(y_row[j] + b[j], 0.0f);
    }
};

inline constexpr group<dense_problem> dense{"dense"};
/// The same, with the weights read as they are in each call.
inline constexpr group<dense_problem> dense_plain{"dense-plain"};

/// What needs no prepared weights competes in both groups.
inline void add_plain_dense(const std::string& name, job (*make)(const dense_problem&)) {
    dense.add(name, make);
    dense_plain.add(name, make);
}

using dense_shapes = std::vector<std::array<std::int64_t, 3>>;

inline const dense_shapes usual_shapes{{64, 784, 128},  {1, 784, 128},     {1, 4096, 4096},
                                       {8, 1024, 1024}, {256, 1024, 1024}, {2048, 2048, 2048},
                                       {65536, 64, 64}};
inline const dense_shapes further_shapes{{1, 1024, 1000}, {3, 517, 1031},   {7, 300, 100},
                                         {16, 2048, 512}, {32, 768, 3072},  {49, 1152, 257},
                                         {100, 100, 100}, {128, 3072, 768}, {333, 777, 555},
                                         {512, 512, 512}, {1000, 4096, 10}, {4096, 27, 96}};

inline void add_dense_cases(const group<dense_problem>& to,
                            const dense_shapes& full = usual_shapes) {
    const dense_shapes small{{1, 64, 32}, {24, 40, 48}};
    for (const auto& [m, k, n] : small_sizes() ? small : full) {
        to.add_case(std::to_string(m) + 'x' + std::to_string(k) + 'x' + std::to_string(n),
                    flops(2.0 * static_cast<double>(m * k * n)), m, k, n);
    }
}

/// A job for a library that works on plain pointers: `compute(y)` writes the m x n result.
template <class Compute>
job dense_job(const dense_problem& problem, Compute compute) {
    const auto y = std::make_shared<floats>(problem.m * problem.n);
    return {.run = [=] { compute(y->data()); },
            .result = [=] { return std::vector<float>(y->begin(), y->end()); }};
}

} // namespace bench
