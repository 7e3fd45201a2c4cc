// What the process and its device have of memory, and how fast they read it.
#pragma once

#include <tessel/tessel.hpp>
#ifndef TESSEL_BACKEND_CUDA
#include <tessel/ops/reduce.hpp>
#endif

#include <fstream>
#include <string>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace example {

/// Gives back what loading or a prompt has left in the pool and in the C library's heap.
inline void release_idle_memory(const tessel::stream& s) {
    tessel::memory_pool(s).trim();
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

struct memory_use {
    double now = 0;
    double peak = 0;
};

/// In bytes: of the whole process on Linux's CPUs, and otherwise of the device's pool.
inline memory_use memory_in_use(const tessel::stream& s) {
    const tessel::memory_statistics pool = tessel::memory_pool(s).statistics();
    memory_use use{static_cast<double>(pool.reserved), static_cast<double>(pool.peak)};
    if (!std::same_as<tessel::default_backend, tessel::cpu>) return use;
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("VmRSS:")) use.now = 1024 * std::stod(line.substr(6));
        if (line.starts_with("VmHWM:")) use.peak = 1024 * std::stod(line.substr(6));
    }
    return use;
}

/// The bytes a second at which the device streams through `bytes` of memory, at best. A GPU shows
/// that in a copy. A CPU reads faster than it copies, and so it sums.
inline double memory_bandwidth(const tessel::stream& s, std::size_t bytes) {
    auto data = tessel::zeros<float>(s, {2, bytes / 8 + 1});
    double fastest = std::numeric_limits<double>::infinity();
    for (int round = 0; round < 4; ++round) {
        const tessel::timer clock(s);
#ifdef TESSEL_BACKEND_CUDA
        tessel::copy(s, tessel::at(data, 0, 0), tessel::at(data, 0, 1));
#else
        tessel::tensor<float, 0> total(s, {});
        tessel::sum(s, total, data);
#endif
        fastest = std::min(fastest, clock.seconds());
    }
    return static_cast<double>(data.size()) * sizeof(float) / fastest;
}

} // namespace example
