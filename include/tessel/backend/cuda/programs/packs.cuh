// What a thread does to its share of an elementwise program's register. That is a pack of 16 bytes:
// four numbers, two if the program has 64-bit lanes, or one if it has complex ones. A step is thus
// decoded once for several elements, and an operand moves in the widest loads that there are.
#pragma once

#include <tessel/backend/shared/programs/register_program.hpp>
#include <tessel/backend/shared/programs/scalar_value.hpp>

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

// A lambda that stayed a call would keep all that it captures in local memory.
#define TESSEL_INLINE_LAMBDA __attribute__((always_inline))

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Elements are shifted in and out of whole words. Copying their bytes would put it in local
/// memory.
struct alignas(16) program_pack {
    std::uint32_t words[4];

    template <class T>
    __device__ __forceinline__ T get(int i) const {
        if constexpr (complex_number<T>) {
            return {get<typename T::part_type>(2 * i), get<typename T::part_type>(2 * i + 1)};
        } else if constexpr (narrow_float<T>) {
            T x;
            x.bits = get<std::uint16_t>(i);
            return x;
        } else if constexpr (sizeof(T) == 8) {
            return from_bits<T>(std::uint64_t{words[2 * i + 1]} << 32 | words[2 * i]);
        } else if constexpr (sizeof(T) == 4) {
            return from_bits<T>(words[i]);
        } else {
            return static_cast<T>(words[i * sizeof(T) / 4] >> 8 * (i * sizeof(T) % 4));
        }
    }

    /// The element must be 0 so far.
    template <class T>
    __device__ __forceinline__ void set(int i, T x) {
        if constexpr (complex_number<T>) {
            set(2 * i, x.real());
            set(2 * i + 1, x.imag());
        } else if constexpr (narrow_float<T>) {
            set(i, x.bits);
        } else if constexpr (sizeof(T) == 8) {
            words[2 * i] = static_cast<std::uint32_t>(to_bits(x));
            words[2 * i + 1] = static_cast<std::uint32_t>(to_bits(x) >> 32);
        } else if constexpr (sizeof(T) == 4) {
            words[i] = to_bits(x);
        } else {
            words[i * sizeof(T) / 4] |= std::uint32_t{static_cast<unsigned_of_size<sizeof(T)>>(x)}
                                        << 8 * (i * sizeof(T) % 4);
        }
    }
};

/// Whether a pack of `Width` elements can have the type `T`.
template <class T, int Width>
concept fits_pack = Width * sizeof(T) <= sizeof(program_pack) && (Width == 1 || !complex_number<T>);

/// The pack of `element(i)` for each i.
template <int Width, class Element>
__device__ __forceinline__ program_pack pack_of(const Element& element) {
    program_pack pack{};
    if constexpr (fits_pack<decltype(element(0)), Width>) {
#pragma unroll
        for (int i = 0; i < Width; ++i) pack.set(i, element(i));
    }
    return pack;
}

/// `visit(T{})` for the lane's type.
template <int Width, class Visit>
__device__ __forceinline__ program_pack for_lane(dtype lane, const Visit& visit) {
    return scalar::visit_lane(lane, [&](auto zero) TESSEL_INLINE_LAMBDA -> program_pack {
        if constexpr (fits_pack<decltype(zero), Width>) {
            return visit(zero);
        } else {
            return {};
        }
    });
}

template <scalar_fn Function, class T, int Width>
__device__ __forceinline__ program_pack apply_to(const program_pack& a, const program_pack& b,
                                                 const program_pack& c, dtype type) {
    using function = scalar::function_of<Function, T>;
    if constexpr (function::exists) {
        return pack_of<Width>([&](int i) TESSEL_INLINE_LAMBDA {
            return function::value(a.get<typename function::first_type>(i), b.get<T>(i),
                                   c.get<T>(i), type);
        });
    } else {
        return {};
    }
}

/// Runs a step that is a function. `read(k)` gives the pack of its k-th argument.
template <int Width, class Read>
__device__ __forceinline__ program_pack apply_step(scalar_fn function, dtype lane, dtype type,
                                                   const Read& read) {
    const program_pack a = read(0);
    return for_lane<Width>(lane, [&](auto zero) TESSEL_INLINE_LAMBDA -> program_pack {
        switch (function) {
#define TESSEL_CASE(name, arity, ...)                                                              \
    case scalar_fn::name:                                                                          \
        return apply_to<scalar_fn::name, decltype(zero), Width>(a, (arity) > 1 ? read(1) : a,      \
                                                                (arity) > 2 ? read(2) : a, type);
            TESSEL_SCALAR_FUNCTIONS(TESSEL_CASE)
#undef TESSEL_CASE
        default: return a;
        }
    });
}

template <class To, class From, int Width>
__device__ __forceinline__ program_pack converted(const program_pack& pack) {
    if constexpr (fits_pack<From, Width>) {
        return pack_of<Width>([&](int i)
                                  TESSEL_INLINE_LAMBDA { return convert<To>(pack.get<From>(i)); });
    } else {
        return {};
    }
}

/// From a lane type to any type.
template <int Width>
__device__ __noinline__ program_pack convert_pack(program_pack pack, dtype lane, dtype type) {
    return for_lane<Width>(lane, [&](auto zero) TESSEL_INLINE_LAMBDA {
        using From = decltype(zero);
        switch (type) {
        case dtype::boolean: return converted<bool, From, Width>(pack);
        case dtype::u8: return converted<std::uint8_t, From, Width>(pack);
        case dtype::i8: return converted<std::int8_t, From, Width>(pack);
        case dtype::u16: return converted<std::uint16_t, From, Width>(pack);
        case dtype::i16: return converted<std::int16_t, From, Width>(pack);
        case dtype::u32: return converted<std::uint32_t, From, Width>(pack);
        case dtype::i32: return converted<std::int32_t, From, Width>(pack);
        case dtype::u64: return converted<std::uint64_t, From, Width>(pack);
        case dtype::i64: return converted<std::int64_t, From, Width>(pack);
        case dtype::f16: return converted<half, From, Width>(pack);
        case dtype::bf16: return converted<bfloat16, From, Width>(pack);
        case dtype::f32: return converted<float, From, Width>(pack);
        case dtype::f64: return converted<double, From, Width>(pack);
        case dtype::c64: return converted<complex64, From, Width>(pack);
        default: return converted<complex128, From, Width>(pack);
        }
    });
}

/// From any type to its lane type.
template <int Width>
__device__ __forceinline__ program_pack widen_pack(const program_pack& pack, dtype type) {
    switch (type) {
    case dtype::u8: return converted<std::int32_t, std::uint8_t, Width>(pack);
    case dtype::i8: return converted<std::int32_t, std::int8_t, Width>(pack);
    case dtype::u16: return converted<std::int32_t, std::uint16_t, Width>(pack);
    case dtype::i16: return converted<std::int32_t, std::int16_t, Width>(pack);
    case dtype::u32: return converted<std::int64_t, std::uint32_t, Width>(pack);
    case dtype::f16: return converted<float, half, Width>(pack);
    case dtype::bf16: return converted<float, bfloat16, Width>(pack);
    default: return pack;
    }
}

/// A whole pack of `value`.
inline program_pack repeated(const lane_value& value, dtype lane) {
    program_pack pack;
    const std::size_t size = size_of(lane);
    for (std::size_t at = 0; at < sizeof pack; at += size)
        std::memcpy(reinterpret_cast<std::byte*>(&pack) + at, &value, size);
    return pack;
}

template <class T>
__device__ __forceinline__ T combined(reduction_kind kind, T a, T b) {
    switch (kind) {
    case reduction_kind::sum: return scalar::combined<reduction_kind::sum>(a, b);
    case reduction_kind::product: return scalar::combined<reduction_kind::product>(a, b);
    case reduction_kind::min: return scalar::combined<reduction_kind::min>(a, b);
    default: return scalar::combined<reduction_kind::max>(a, b);
    }
}

/// Combines the first `count` elements of `values` with those of `totals`.
template <int Width>
__device__ __forceinline__ program_pack accumulate(reduction_kind kind, dtype lane,
                                                   const program_pack& totals,
                                                   const program_pack& values, int count) {
    return for_lane<Width>(lane, [&](auto zero) TESSEL_INLINE_LAMBDA {
        using T = decltype(zero);
        return pack_of<Width>([&](int i) TESSEL_INLINE_LAMBDA {
            return i < count ? combined(kind, totals.get<T>(i), values.get<T>(i))
                             : totals.get<T>(i);
        });
    });
}

/// Combines all the elements into the first.
template <int Width>
__device__ __forceinline__ program_pack fold(reduction_kind kind, dtype lane,
                                             const program_pack& pack) {
    return for_lane<Width>(lane, [&](auto zero) TESSEL_INLINE_LAMBDA {
        using T = decltype(zero);
        T total = pack.get<T>(0);
#pragma unroll
        for (int i = 1; i < Width; ++i) total = combined(kind, total, pack.get<T>(i));
        return pack_of<1>([&](int) { return total; });
    });
}

/// Up to `Width` elements of an operand.
struct pack_place {
    std::byte* first;
    index_t stride; // in bytes
    int count;
};

/// Moves the `i`-th `Word` of a pack to or from `address`. The pack of a load starts as zeros.
template <class Word, bool Stores>
__device__ __forceinline__ void move_word(program_pack& pack, int i, std::byte* address) {
    Word* const stored = reinterpret_cast<Word*>(address);
    if constexpr (std::same_as<Word, uint4>) {
        if constexpr (Stores) {
            *stored = {pack.words[0], pack.words[1], pack.words[2], pack.words[3]};
        } else {
            const uint4 all = *stored;
            pack = {{all.x, all.y, all.z, all.w}};
        }
    } else if constexpr (Stores) {
        *stored = pack.get<Word>(i);
    } else {
        pack.set(i, *stored);
    }
}

/// Moves elements that are `Parts` words each. A complex number is aligned only as its parts are.
template <class Word, int Parts, int Width, bool Stores>
__device__ __forceinline__ void move_words(program_pack& pack, const pack_place& place) {
    constexpr int size = Parts * sizeof(Word);
    constexpr int bytes = Width * size;
    if constexpr (bytes <= sizeof(program_pack)) {
        if ((Width == 1 || (place.count == Width && place.stride == size)) &&
            reinterpret_cast<std::uintptr_t>(place.first) % bytes == 0) {
            using whole = std::conditional_t<bytes == 16, uint4, unsigned_of_size<bytes>>;
            return move_word<whole, Stores>(pack, 0, place.first);
        }
#pragma unroll
        for (int i = 0; i < Width * Parts; ++i) {
            if (i / Parts < place.count)
                move_word<Word, Stores>(
                    pack, i, place.first + i / Parts * place.stride + i % Parts * sizeof(Word));
        }
    }
}

template <int Width, bool Stores>
__device__ __forceinline__ void move_pack(program_pack& pack, const pack_place& place, dtype type) {
    switch (type) {
    case dtype::u32:
    case dtype::i32:
    case dtype::f32: return move_words<std::uint32_t, 1, Width, Stores>(pack, place);
    case dtype::u64:
    case dtype::i64:
    case dtype::f64: return move_words<std::uint64_t, 1, Width, Stores>(pack, place);
    case dtype::u16:
    case dtype::i16:
    case dtype::f16:
    case dtype::bf16: return move_words<std::uint16_t, 1, Width, Stores>(pack, place);
    case dtype::c64: return move_words<std::uint32_t, 2, Width, Stores>(pack, place);
    case dtype::c128: return move_words<std::uint64_t, 2, Width, Stores>(pack, place);
    default: return move_words<std::uint8_t, 1, Width, Stores>(pack, place);
    }
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD

#undef TESSEL_INLINE_LAMBDA
