// A test of an instruction set that the processor lacks is skipped.
#pragma once

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <cstdio>
#include <cstdlib>
#include <string_view>

inline constexpr int exit_skipped = 77;

// Asks the processor and not the library, whose own detection is under test.
inline bool processor_lacks(std::string_view isa) {
#ifdef __x86_64__
    if (isa == "avx2") return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
    if (isa == "avx512") {
        return !(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
    }
    if (isa == "avx512-vnni") return !__builtin_cpu_supports("avx512vnni");
    if (isa == "avx512-bf16") return !__builtin_cpu_supports("avx512bf16");
#ifdef __linux__
    if (isa == "amx") { // ARCH_GET_XCOMP_SUPP lists the tile registers as state 18
        unsigned long states = 0;
        return syscall(SYS_arch_prctl, 0x1021, &states) != 0 || (states >> 18 & 1) == 0;
    }
#endif
    return isa == "amx" || isa.starts_with("neon");
#else
#ifdef HWCAP_ASIMDDP
    if (isa == "neon-dot") return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0;
#endif
#ifdef HWCAP2_I8MM
    if (isa == "neon-mmla") return (~getauxval(AT_HWCAP2) & (HWCAP2_I8MM | HWCAP2_BF16)) != 0;
#endif
    return isa == "amx" || isa.starts_with("avx");
#endif
}

/// Whether the processor lacks what TESSEL_CPU_ISA asks for. If so, it says that too.
inline bool lacks_requested_isa() {
    const char* const isa = std::getenv("TESSEL_CPU_ISA");
    if (isa == nullptr || !processor_lacks(isa)) return false;
    std::printf("skipped: this processor lacks %s\n", isa);
    return true;
}
