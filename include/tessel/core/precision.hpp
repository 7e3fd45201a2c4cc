// The forms in which weights and values are held.
#pragma once

#include <array>
#include <cstddef>
#include <string>

namespace tessel::plan {

/// `tf32` is float in memory. `int8` and `int4` are `quantized` weights, in groups of 32.
enum class precision { f64, f32, tf32, f16, bf16, fp8, int8, int4 };

inline std::string to_string(precision p) {
    constexpr std::array names{"f64", "f32", "tf32", "f16", "bf16", "fp8", "int8", "int4"};
    return names.at(static_cast<std::size_t>(p));
}

} // namespace tessel::plan

namespace tessel {

using plan::precision;

} // namespace tessel
