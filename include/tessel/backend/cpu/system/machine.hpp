// What the operating system says about the processors that this process may use.
#pragma once

#include <tessel/core/config.hpp>
#include <tessel/core/error.hpp>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#ifdef __linux__
#include <sched.h>
#include <unistd.h>
#endif

namespace tessel::detail::host {

inline constexpr int max_threads = 1024;

/// The first 4 KiB of a system file, or an empty string if it cannot be read.
TESSEL_RARE inline std::string system_file(const std::string& path) {
    std::FILE* file = std::fopen(path.c_str(), "r");
    if (file == nullptr) return {};
    std::string text(4096, '\0');
    text.resize(std::fread(text.data(), 1, text.size(), file));
    std::fclose(file);
    return text;
}

/// The text from `key` to the end of its line, or an empty string if `key` is absent.
TESSEL_RARE inline std::string line_after(const std::string& text, std::string_view key) {
    const std::size_t found = text.find(key);
    if (found == std::string::npos) return {};
    const std::size_t start = found + key.size();
    return text.substr(start, text.find('\n', start) - start);
}

/// Limits `processors` to a cgroup's CPU quota, given as the text "QUOTA PERIOD".
TESSEL_RARE inline int within_quota(int processors, const std::string& quota_and_period) {
    char* rest = nullptr;
    const index_t quota = std::strtoll(quota_and_period.c_str(), &rest, 10);
    const index_t period = std::strtoll(rest, nullptr, 10);
    if (quota <= 0 || period <= 0 || ceil_div(quota, period) >= processors) return processors;
    return static_cast<int>(ceil_div(quota, period));
}

/// Limits `processors` by the cgroup v2 quotas of `group` and its parents, and by cgroup v1's.
TESSEL_RARE inline int within_cgroup(int processors, const std::string& root, std::string group) {
    for (;; group.resize(group.rfind('/'))) {
        processors = within_quota(processors, system_file(root + group + "/cpu.max"));
        if (group.find('/') == std::string::npos) break;
    }
    return within_quota(processors, system_file(root + "/cpu/cpu.cfs_quota_us") +
                                        system_file(root + "/cpu/cpu.cfs_period_us"));
}

TESSEL_RARE inline int usable_processors() {
    auto count = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
    count = within_cgroup(count, "/sys/fs/cgroup",
                          line_after(concat("\n", system_file("/proc/self/cgroup")), "\n0::"));
#endif
    return count < 1 ? 1 : (count < max_threads ? count : max_threads);
}

/// The number in `setting`, or that of usable processors if it is null or empty.
TESSEL_RARE inline int choose_threads(const char* setting) {
    if (setting == nullptr || *setting == '\0') return usable_processors();
    char* rest = nullptr;
    const long count = std::strtol(setting, &rest, 10);
    if (*rest != '\0' || count < 1 || count > max_threads) {
        fail("TESSEL_NUM_THREADS", "\"", setting, "\" is not a number from 1 to ", max_threads);
    }
    return static_cast<int>(count);
}

/// The size of the L2 cache, or a cautious 512 KiB if the system does not report it.
inline index_t l2_cache_bytes() {
    index_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    static const index_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    bytes = reported;
#endif
    return bytes > 0 ? bytes : index_t{512} << 10;
}

inline std::size_t physical_memory_bytes() {
#ifdef _SC_PHYS_PAGES
    return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
#else
    return 0;
#endif
}

inline std::string processor_name() {
    const std::string name = line_after(system_file("/proc/cpuinfo"), "model name\t: ");
    return name.empty() ? "CPU" : name;
}

} // namespace tessel::detail::host
