#pragma once

#include "harness/bench.hpp"
#include "harness/data.hpp"

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace bench {

/// Y[m, n] = X[m, k] W[n, k]' for each of `layers` copies of W. As in a model, a run reads more
/// weights than the caches of a core hold. A group of 32 weights has one 16-bit scale.
struct quantized_problem {
    std::int64_t m, k, n, layers;
    int bits;
    floats x = random_floats(m * k, 1);
    floats w = random_floats(n * k, 2);

    quantized_problem(std::array<std::int64_t, 4> sizes, int code_bits)
        : m(sizes[0]), k(sizes[1]), n(sizes[2]), layers(sizes[3]), bits(code_bits) {}
};

// Each implementation chooses its own scales, so they agree only as far as 4 bits go.
inline constexpr group<quantized_problem> quantized{"quantized", 0.25};

inline void add_quantized_cases(int bits, std::vector<std::array<std::int64_t, 4>> shapes) {
    if (small_sizes()) shapes = {{1, 64, 32, 2}, {20, 96, 48, 2}};
    for (const auto& sizes : shapes) {
        const auto [m, k, n, layers] = sizes;
        const auto weights = static_cast<double>(k * n * layers);
        quantized.add_case("int" + std::to_string(bits) + '-' + std::to_string(m) + 'x' +
                               std::to_string(k) + 'x' + std::to_string(n),
                           m == 1 ? bytes(weights * (bits + 0.5) / 8)
                                  : flops(2 * weights * static_cast<double>(m)),
                           sizes, bits);
    }
}

} // namespace bench
