// The whole program but for the probing of a GPU, which alone needs nvcc.
#pragma once

#include <tessel/plan/device.hpp>

#include <functional>
#include <optional>

namespace example {

/// Measures this machine's GPU, if it has one: briefly and at small sizes if `small`.
using gpu_prober = std::function<std::optional<tessel::plan::device>(bool small)>;

int run_planner(int argc, char** argv, const gpu_prober& probe_gpu);

/// For `probe_options`, when the program is only being tried out.
inline constexpr double small_seconds = 0.02;
inline constexpr int small_bytes = 1 << 17;

} // namespace example
