// Portable SIMD vectors, and run-time dispatch on the instruction set (ISA). A kernel is compiled
// once for each set, with no compiler flag, and the best version is picked at run time.
//
// A kernel is a struct with an inline `template <class Isa> static void run(...)`. `Isa::entry`
// inlines it, and all that it calls, into a function whose target attribute names that set. Vectors
// are passed by reference, because the ABI for passing them by value depends on the set.
#pragma once

#include <tessel/backend/cpu/system/isa.hpp>
#include <tessel/core/element.hpp>

#include <cstdint>
#include <cstring>

// Fully unrolls a short loop, so that the arrays that it indexes can live in registers. nvcc passes
// GCC's pragma on to the host compiler, but warns about it unless told not to.
#if defined(__CUDA_ARCH__)
#define TESSEL_UNROLL
#elif defined(__CUDACC__)
#define TESSEL_UNROLL _Pragma("nv_diag_suppress 1675") _Pragma("GCC unroll 16")
#else
#define TESSEL_UNROLL _Pragma("GCC unroll 16")
#endif

// Gives one function the loop optimisations that GCC otherwise keeps for -O3: it vectorises a loop
// of unknown length, and makes a second copy of the loop for the case that its run-time strides are
// 1. Only an entry point may have this attribute, because GCC does not inline a function that has
// it. Clang does all this at -O2.
#if defined(__clang__)
#define TESSEL_OPTIMIZE_LOOPS
#else
#define TESSEL_OPTIMIZE_LOOPS                                                                      \
    __attribute__((optimize("vect-cost-model=dynamic", "version-loops-for-strides", "peel-loops")))
#endif

namespace tessel::detail::host::inline TESSEL_BUILD {

template <class T, int Lanes>
struct vector_of {
    typedef T type __attribute__((vector_size(Lanes * sizeof(T)))); // NOLINT(modernize-use-using)
    // For loads and stores: the same vector, but unaligned and allowed to alias any type.
    struct __attribute__((packed, may_alias)) stored {
        type value;
    };
};

template <class Isa, class T>
inline constexpr int lanes = Isa::vector_bytes / sizeof(T);
template <class Isa, class T>
using vec = typename vector_of<T, lanes<Isa, T>>::type;
template <class Isa, class T>
using stored_vec = typename vector_of<T, lanes<Isa, T>>::stored;

/// What every processor of the architecture has: SSE2 on x86-64, NEON on Arm.
struct baseline {
    static constexpr int vector_bytes = 16;
#ifdef __aarch64__
    static constexpr int registers = 32;
#else
    static constexpr int registers = 16;
#endif

    template <class Kernel, class... Args>
    __attribute__((flatten, noinline)) static void entry(Args... args) {
        Kernel::template run<baseline>(args...);
    }

    template <class Kernel, class... Args>
    __attribute__((flatten, noinline)) TESSEL_OPTIMIZE_LOOPS static void loop_entry(Args... args) {
        Kernel::template run<baseline>(args...);
    }

    /// An aligned store, non-temporal on AVX2 and AVX-512. Call `finish_streaming` after the last.
    template <class Stored, class V>
    static void stream(Stored& to, const V& from) {
        to.value = from;
    }

    /// Stops the compiler from loading `x` again for each instruction that uses it.
    template <class V>
    static void keep_in_register(V& /*x*/) {}

    /// x = max(x, floor), keeping a NaN in x.
    template <class V>
    static void clamp_below(V& x, const V& floor) {
        x = floor > x ? floor : x;
    }

    template <narrow_float T>
    static void widen(vector_of<float, 4>::type& to, const T* from) {
        float wide[4];
        for (int i = 0; i < 4; ++i) wide[i] = from[i];
        std::memcpy(&to, wide, sizeof to);
    }

    static void narrow(half* to, const vector_of<float, 4>::type& from) {
        float wide[4];
        std::memcpy(wide, &from, sizeof from);
        for (int i = 0; i < 4; ++i) to[i].bits = half_format::encode(wide[i]);
    }
};

#ifdef __x86_64__

// The four instructions below are inline assembly, because <immintrin.h> alone takes longer to
// parse than this library.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TESSEL_X86_ISA(name, bytes, register_count, features)                                      \
    struct name {                                                                                  \
        static constexpr int vector_bytes = bytes;                                                 \
        static constexpr int registers = register_count;                                           \
        using floats = vector_of<float, bytes / 4>::type;                                          \
        using codes = vector_of<std::uint16_t, bytes / 4>::stored;                                 \
                                                                                                   \
        template <class Kernel, class... Args>                                                     \
        __attribute__((target(features), flatten, noinline)) static void entry(Args... args) {     \
            Kernel::template run<name>(args...);                                                   \
        }                                                                                          \
        template <class Kernel, class... Args>                                                     \
        __attribute__((target(features), flatten, noinline)) TESSEL_OPTIMIZE_LOOPS static void     \
        loop_entry(Args... args) {                                                                 \
            Kernel::template run<name>(args...);                                                   \
        }                                                                                          \
        template <class V>                                                                         \
        __attribute__((target(features))) static void clamp_below(V& x, const V& floor) {          \
            x = floor > x ? floor : x;                                                             \
        }                                                                                          \
        __attribute__((target(features))) static void keep_in_register(floats& x) {                \
            asm("" : "+v"(x));                                                                     \
        }                                                                                          \
        __attribute__((target(features))) static void widen(floats& to, const half* from) {        \
            asm("vcvtph2ps {%1, %0|%0, %1}" : "=v"(to) : "m"(*(const codes*)from));                \
        }                                                                                          \
        __attribute__((target(features))) static void widen(floats& to, const bfloat16* from) {    \
            vector_of<std::uint32_t, bytes / 4>::type low;                                         \
            asm("vpmovzxwd {%1, %0|%0, %1}" : "=v"(low) : "m"(*(const codes*)from));               \
            to = (floats)(low << 16);                                                              \
        }                                                                                          \
        template <class Stored, class V>                                                           \
        __attribute__((target(features))) static void stream(Stored& to, const V& from) {          \
            asm("vmovntps {%1, %0|%0, %1}" : "=m"(to) : "v"(from));                                \
        }                                                                                          \
        __attribute__((target(features))) static void narrow(half* to, const floats& from) {       \
            asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=m"(*(codes*)to) : "v"(from));               \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

TESSEL_X86_ISA(avx2, 32, 16, "avx2,fma,f16c");
TESSEL_X86_ISA(avx512, 64, 32, "avx512f,avx512bw,avx512dq,avx512vl,fma,f16c");
#undef TESSEL_X86_ISA

#endif

/// Calls `choose(set)` with the tag of the instruction set in use.
template <class Choose>
auto for_active_isa(Choose choose) {
    [[maybe_unused]] const isa set = active_isa();
#ifdef __x86_64__
    if (set == isa::avx512) return choose(avx512{});
    if (set == isa::avx2) return choose(avx2{});
#endif
    return choose(baseline{});
}

/// The base of a kernel that is written as plain loops, and needs `TESSEL_OPTIMIZE_LOOPS`.
struct plain_loops {};

template <class Kernel, class Isa, class... Args>
constexpr auto entry_of(void (*)(Args...)) {
    if constexpr (std::is_base_of_v<plain_loops, Kernel>) {
        return &Isa::template loop_entry<Kernel, Args...>;
    } else {
        return &Isa::template entry<Kernel, Args...>;
    }
}

/// A pointer to `Kernel` as compiled for `Isa`.
template <class Kernel, class Isa>
constexpr auto kernel_for() {
    return entry_of<Kernel, Isa>(decltype(&Kernel::template run<Isa>){});
}

/// A pointer to `Kernel` as compiled for the instruction set in use.
template <class Kernel>
auto best_kernel() {
    return for_active_isa([]<class Isa>(Isa) { return kernel_for<Kernel, Isa>(); });
}

/// Loads a vector from any alignment, widening 16-bit floats.
template <class Isa, class T>
TESSEL_HOST_INLINE void load(vec<Isa, compute_t<T>>& to, const T* from) {
    if constexpr (narrow_float<T>) {
        Isa::widen(to, from);
    } else {
        to = reinterpret_cast<const stored_vec<Isa, T>*>(from)->value;
    }
}

template <class Isa, class T>
TESSEL_HOST_INLINE void store(T* to, const vec<Isa, T>& from) {
    reinterpret_cast<stored_vec<Isa, T>*>(to)->value = from;
}

/// Replaces the first `count` lanes of `x` with those of `with`.
template <class Isa, class T>
TESSEL_HOST_INLINE void replace_first(index_t count, vec<Isa, T>& x, const vec<Isa, T>& with) {
    using word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    using words = vec<Isa, word>;
    static constexpr word edge[32] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                      -1, -1, -1, -1, -1, -1, -1, -1};
    const words mask = reinterpret_cast<const stored_vec<Isa, word>*>(edge + 16 - count)->value;
    x = (vec<Isa, T>)(((words)with & mask) | ((words)x & ~mask));
}

template <class T, int Lanes>
TESSEL_HOST_INLINE T horizontal_sum(const typename vector_of<T, Lanes>::type& v) {
    if constexpr (Lanes == 2) {
        return v[0] + v[1];
    } else if constexpr (Lanes == 4) {
        return (v[0] + v[2]) + (v[1] + v[3]);
    } else {
        typename vector_of<T, Lanes / 2>::type halves[2];
        std::memcpy(halves, &v, sizeof v);
        return horizontal_sum<T, Lanes / 2>(halves[0] + halves[1]);
    }
}

inline constexpr int cache_line = 64;

/// Orders earlier non-temporal stores before later stores, so that other threads see them.
inline void finish_streaming() {
#ifdef __x86_64__
    asm volatile("sfence" : : : "memory");
#endif
}

enum class cache { l2 = 2, l1 = 3 }; // the values are __builtin_prefetch's locality levels

/// Prefetches into the given cache. It is only a hint, so the address may lie outside any object.
template <cache Level>
TESSEL_HOST_INLINE void prefetch(const void* base, index_t byte_offset) {
    const auto address = reinterpret_cast<std::uintptr_t>(base) + byte_offset;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(Level));
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
