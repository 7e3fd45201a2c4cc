// The sizes of the forms in which a plan's weights and values are held.
#pragma once

#include <tessel/core/precision.hpp>

#include <array>
#include <cstddef>

namespace tessel::plan {

inline constexpr std::array precisions{precision::f64,  precision::f32,  precision::tf32,
                                       precision::f16,  precision::bf16, precision::fp8,
                                       precision::int8, precision::int4};

/// The bytes of one weight, including its share of its group's scale.
constexpr double bytes_of(precision p) {
    constexpr double scale = 2.0 / 32;
    constexpr std::array<double, precisions.size()> bytes{8, 4, 4, 2, 2, 1, 1 + scale, 0.5 + scale};
    return bytes.at(static_cast<std::size_t>(p));
}

/// Whether the precision is narrower than 16 bits. Weights that are stored in it cannot train.
constexpr bool is_quantized(precision p) { return bytes_of(p) < 2; }

} // namespace tessel::plan
