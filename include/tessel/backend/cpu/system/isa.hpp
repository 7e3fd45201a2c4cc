// Detects the processor's instruction sets, and chooses the one that the CPU kernels use.
#pragma once

#include <tessel/core/error.hpp>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>
#include <string_view>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tessel::detail::host {

/// Within an architecture, each set includes those before it. The ones after `avx512` and `neon`
/// add instructions for int8 and bfloat16 that only matrix products use.
enum class isa { baseline, avx2, avx512, avx512_vnni, avx512_bf16, amx, neon, neon_dot, neon_mmla };

inline constexpr auto no_isa = static_cast<isa>(-1);

/// The choice, once made. It is not a static that is initialised at first use, and neither is
/// anything else in this back end: its guard would stay locked in a child that is forked meanwhile.
inline std::atomic<isa> isa_choice{no_isa};

enum class permission { unasked, granted, refused };
inline std::atomic<permission> amx_permission{permission::unasked};

inline namespace TESSEL_BUILD {

inline const char* name_of(isa set) {
    constexpr const char* names[] = {"baseline", "avx2", "avx512",   "avx512-vnni", "avx512-bf16",
                                     "amx",      "neon", "neon-dot", "neon-mmla"};
    return names[static_cast<int>(set)];
}

#if defined(__x86_64__) && defined(__linux__)

/// The number of AMX's tile registers among the kinds of state that Linux saves for a thread.
inline constexpr unsigned long amx_state = 18;

/// Whether the processor has AMX for bfloat16 and int8, and the kernel can save its registers.
inline bool system_offers_amx() {
    unsigned leaf = 7;
    unsigned subleaf = 0;
    unsigned features = 0;
    asm("cpuid" : "+a"(leaf), "+c"(subleaf), "=d"(features) : : "rbx");
    constexpr unsigned bf16_tile_and_int8 = 1U << 22 | 1U << 24 | 1U << 25;
    constexpr int get_supported_states = 0x1021; // ARCH_GET_XCOMP_SUPP
    unsigned long states = 0;
    return (features & bf16_tile_and_int8) == bf16_tile_and_int8 &&
           syscall(SYS_arch_prctl, get_supported_states, &states) == 0 &&
           (states >> amx_state & 1) != 0;
}

/// Asks on behalf of the whole process. Linux refuses if a thread's alternate signal stack is too
/// small for the tile registers.
inline bool request_amx() {
    constexpr int request_state = 0x1023; // ARCH_REQ_XCOMP_PERM
    return syscall(SYS_arch_prctl, request_state, amx_state) == 0;
}

#else

inline bool system_offers_amx() { return false; }
inline bool request_amx() { return false; }

#endif

/// The most capable set that this processor has.
inline isa most_capable_isa() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isa::baseline;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return isa::avx2;
    if (!__builtin_cpu_supports("avx512vnni")) return isa::avx512;
    if (!__builtin_cpu_supports("avx512bf16")) return isa::avx512_vnni;
    return system_offers_amx() ? isa::amx : isa::avx512_bf16;
#elif defined(__aarch64__) && defined(HWCAP_ASIMDDP)
    constexpr unsigned long i8mm_and_bf16 = 1UL << 13 | 1UL << 14; // older headers lack the names
    if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return isa::neon;
    return (getauxval(AT_HWCAP2) & i8mm_and_bf16) == i8mm_and_bf16 ? isa::neon_mmla : isa::neon_dot;
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
    return isa::neon_dot;
#elif defined(__aarch64__)
    return isa::neon;
#else
    return isa::baseline;
#endif
}

/// Whether a processor with `set` also has `part`. NEON is Arm's baseline, under another name.
inline bool includes(isa set, isa part) {
    return part == isa::baseline || (part <= set && (part >= isa::neon) == (set >= isa::neon));
}

/// For the few choices in which AMD's processors and Intel's were found to differ.
inline bool is_amd() {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/// Whether AVX-512 BF16 beats float multiply-adds. It has twice their rate on AMD's Zen 4, but ran
/// at about half of it on a Sapphire Rapids Xeon, so Intel's processors get it only on request.
inline bool has_fast_bf16_vectors() { return is_amd(); }

/// The set called `wanted`, or the fastest one if that is null or empty.
TESSEL_RARE inline isa choose_isa(const char* wanted) {
    const isa best = most_capable_isa();
    const std::string_view name = wanted != nullptr ? wanted : "";
    if (name.empty())
        return best == isa::avx512_bf16 && !has_fast_bf16_vectors() ? isa::avx512_vnni : best;
    std::string offered;
    for (int number = static_cast<int>(best); number >= 0; --number) {
        const auto set = static_cast<isa>(number);
        if (!includes(best, set)) continue;
        if (name == name_of(set)) return set;
        offered += concat(offered.empty() ? "" : ", ", name_of(set));
    }
    fail("TESSEL_CPU_ISA", "this processor has no \"", name, "\"; it offers ", offered);
}

/// The set in use. It is fixed for the life of the process, because the layout of packed weights
/// depends on the vector width.
inline isa chosen_isa() {
    const isa known = isa_choice.load(std::memory_order_relaxed);
    return known != no_isa ? known : isa_choice = choose_isa(std::getenv("TESSEL_CPU_ISA"));
}

/// Whether the set in use includes `part`.
inline bool uses(isa part) { return includes(chosen_isa(), part); }

/// Whether to use AMX. Its registers enlarge the process's signal frames, so permission is asked
/// only when a product first needs it. The first answer stands, as packed weights depend on it.
inline bool uses_amx() {
    if (chosen_isa() != isa::amx) return false;
    permission known = amx_permission.load();
    if (known == permission::unasked) {
        const permission answer = request_amx() ? permission::granted : permission::refused;
        if (amx_permission.compare_exchange_strong(known, answer)) known = answer;
    }
    return known == permission::granted;
}

/// The set in use without its extensions for products, which make no difference to other kernels.
inline isa active_isa() {
    const isa set = chosen_isa();
    return set >= isa::neon ? isa::neon : std::min(set, isa::avx512);
}

} // namespace TESSEL_BUILD
} // namespace tessel::detail::host
