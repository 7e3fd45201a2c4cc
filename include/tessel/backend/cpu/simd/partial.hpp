// Loads and stores of the first bytes of a vector, which touch no memory beyond them.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

#include <algorithm>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// Selects `count` bytes, or the whole vector if that is shorter. A load zeroes the other bytes.
template <class Isa>
class first_bytes {
public:
    explicit first_bytes(index_t count) : count_(std::min<index_t>(count, Isa::vector_bytes)) {}

    template <class V>
    void load(V& to, const void* from) const {
        if (count_ == sizeof to) return void(std::memcpy(&to, from, sizeof to)); // one instruction
        V part{};
        std::memcpy(&part, from, count_);
        to = part;
    }

    template <class V>
    void store(void* to, const V& from) const {
        if (count_ == sizeof from) return void(std::memcpy(to, &from, sizeof from));
        const V part = from; // a copy, so that the caller's vector can stay in a register
        std::memcpy(to, &part, count_);
    }

private:
    index_t count_;
};

#ifdef __x86_64__

/// AVX2 masks whole 32-bit lanes, so `count` must be a multiple of 4.
template <>
class first_bytes<avx2> {
    using words = vec<avx2, std::int32_t>;
    using memory = stored_vec<avx2, std::int32_t>;
    // If the type were still incomplete in the asm, GCC 12 would think that it touches no memory.
    static_assert(sizeof(memory) == avx2::vector_bytes);

public:
    __attribute__((target("avx2"))) explicit first_bytes(index_t count)
        : mask_(words{0, 4, 8, 12, 16, 20, 24, 28} <
                static_cast<std::int32_t>(std::min<index_t>(count, sizeof(words)))) {}

    template <class V>
    __attribute__((target("avx2"))) void load(V& to, const void* from) const {
        asm("vmaskmovps {%1, %2, %0|%0, %2, %1}"
            : "=x"(to)
            : "m"(*static_cast<const memory*>(from)), "x"(mask_));
    }

    template <class V>
    __attribute__((target("avx2"))) void store(void* to, const V& from) const {
        asm("vmaskmovps {%1, %2, %0|%0, %2, %1}"
            : "+m"(*static_cast<memory*>(to))
            : "x"(from), "x"(mask_));
    }

private:
    words mask_;
};

template <std::derived_from<avx512> Isa>
class first_bytes<Isa> {
    using memory = stored_vec<avx512, std::int32_t>;
    static_assert(sizeof(memory) == avx512::vector_bytes); // completes the type, as above

public:
    explicit first_bytes(index_t count)
        : mask_(count >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1) {}

    template <class V>
    __attribute__((target("avx512f,avx512bw"))) void load(V& to, const void* from) const {
        asm("vmovdqu8 {%1, %0|%0}%{%2%}%{z%}{|, %1}"
            : "=v"(to)
            : "m"(*static_cast<const memory*>(from)), "Yk"(mask_));
    }

    template <class V>
    __attribute__((target("avx512f,avx512bw"))) void store(void* to, const V& from) const {
        asm("vmovdqu8 {%1, %0|%0}%{%2%}{|, %1}"
            : "+m"(*static_cast<memory*>(to))
            : "v"(from), "Yk"(mask_));
    }

private:
    std::uint64_t mask_;
};

#endif

} // namespace tessel::detail::host::inline TESSEL_BUILD
