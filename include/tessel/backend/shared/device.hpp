// Plain descriptions of devices and their memory.
#pragma once

#include <tessel/core/config.hpp>

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

namespace tessel {

inline constexpr int max_block_threads = 1024;

struct device_info {
    int index = 0;
    std::string name;
    std::string architecture; ///< such as "sm_90" or "avx2"
    std::size_t memory_bytes = 0;
    int processors = 0;               ///< multiprocessors, or CPU threads
    std::size_t max_shared_bytes = 0; ///< for one block
};

/// The devices of a back end, or the reason why there is none.
struct device_list : std::vector<device_info> {
    std::string why_empty;
};

/// Where a tensor's elements live. On the CPU back end all three are ordinary memory.
enum class memory {
    device,  ///< the fastest for kernels
    pinned,  ///< page-locked host memory, which is copied to and from without waiting
    managed, ///< moved between host and device on demand
};

inline constexpr std::size_t no_limit = (std::numeric_limits<std::size_t>::max)();

/// A pool's figures in bytes. Each allocation counts as a multiple of 256.
struct memory_statistics {
    std::size_t used = 0;     ///< by live tensors and scratch
    std::size_t peak = 0;     ///< the highest `used`
    std::size_t reserved = 0; ///< taken from the system: used, or kept for reuse
    std::size_t limit = no_limit;
    std::size_t system_allocations = 0; ///< how often the system was asked
};

} // namespace tessel
