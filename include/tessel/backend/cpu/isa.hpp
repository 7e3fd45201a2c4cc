// Which instruction set the CPU kernels use.
#pragma once

#include <tessel/core/error.hpp>

#include <cstdlib>
#include <string>
#include <string_view>

namespace tessel::detail::host {

enum class isa { baseline, avx2, avx512, neon };

inline const char* name_of(isa set) {
    constexpr const char* names[] = {"baseline", "avx2", "avx512", "neon"};
    return names[static_cast<int>(set)];
}

inline bool supports(isa set) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");
    return set == isa::baseline || (set == isa::avx2 && avx2) || (set == isa::avx512 && avx512);
#elif defined(__aarch64__)
    return set == isa::baseline || set == isa::neon; // the same code: NEON is Arm's baseline
#else
    return set == isa::baseline;
#endif
}

/// The set called `wanted`, or the best one if that is null or empty.
inline isa choose_isa(const char* wanted) {
    const std::string_view name = wanted != nullptr ? wanted : "";
    std::string offered;
    for (const isa set : {isa::avx512, isa::avx2, isa::neon, isa::baseline}) {
        if (!supports(set)) continue;
        if (name.empty() || name == name_of(set)) return set;
        offered += concat(offered.empty() ? "" : ", ", name_of(set));
    }
    fail("TESSEL_CPU_ISA", "this processor has no \"", name, "\"; it offers ", offered);
}

/// Fixed for the life of the process, as packed weights depend on it.
inline isa active_isa() {
    static const isa chosen = choose_isa(std::getenv("TESSEL_CPU_ISA"));
    return chosen;
}

} // namespace tessel::detail::host
