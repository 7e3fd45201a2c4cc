// The CPU's side of GEMM autotuning, which does nothing. The CPU chooses its blocking from the
// shape and the cache size, so it has no alternatives to time.
#pragma once

#include <tessel/backend/cpu/system/queue.hpp>
#include <tessel/backend/shared/tuning.hpp>

#include <memory>
#include <string>

namespace tessel::detail::host {

inline std::string tuning_conditions(const queue&) { return "cpu"; }
inline bool start_tuning(queue&, const std::shared_ptr<tuning_table>&) { return true; }
inline void stop_tuning(queue&) {}

} // namespace tessel::detail::host
