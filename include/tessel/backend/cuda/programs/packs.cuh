// What a thread does to its share of an elementwise program's register. That is a pack of 16 bytes:
// four numbers, two if the program has 64-bit lanes, or one if it has complex ones. A step is thus
// decoded once for several elements, and an operand moves in the widest loads that there are.
#pragma once

#include <tessel/backend/shared/programs/register_program.hpp>
#include <tessel/backend/shared/programs/scalar_value.hpp>

#include <cuda_runtime.h>

#include <cstring>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

using program_pack = uint4;

/// Whether a pack of `Width` elements can have the type `T`.
template <class T, int Width>
concept fits_pack = Width * sizeof(T) <= sizeof(program_pack) && (Width == 1 || !complex_number<T>);

template <class T, int Width>
struct unpacked {
    T elements[Width];

    unpacked() = default;
    __device__ explicit unpacked(const program_pack& pack) {
        memcpy(elements, &pack, sizeof elements);
    }

    __device__ program_pack packed() const {
        program_pack pack{};
        memcpy(&pack, elements, sizeof elements);
        return pack;
    }
};

/// The pack of `element(i)` for each i.
template <int Width, class Element>
__device__ __forceinline__ program_pack pack_of(const Element& element) {
    using T = decltype(element(0));
    if constexpr (fits_pack<T, Width>) {
        unpacked<T, Width> result;
#pragma unroll
        for (int i = 0; i < Width; ++i) result.elements[i] = element(i);
        return result.packed();
    } else {
        return {};
    }
}

/// `visit(T{})` for the lane's type.
template <int Width, class Visit>
__device__ __forceinline__ program_pack for_lane(dtype lane, const Visit& visit) {
    return scalar::visit_lane(lane, [&](auto zero) -> program_pack {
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
        const unpacked<typename function::first_type, Width> x(a);
        const unpacked<T, Width> y(b);
        const unpacked<T, Width> z(c);
        return pack_of<Width>([&](int i) {
            return function::value(x.elements[i], y.elements[i], z.elements[i], type);
        });
    } else {
        return {};
    }
}

/// Runs a step that is a function. `read(k)` gives the pack of its k-th argument.
template <int Width, class Read>
__device__ __forceinline__ program_pack apply_step(const register_program::step& step,
                                                   const Read& read) {
    const program_pack a = read(0);
    return for_lane<Width>(step.lane, [&](auto zero) -> program_pack {
        switch (step.function) {
#define TESSEL_CASE(name, arity, ...)                                                              \
    case scalar_fn::name:                                                                          \
        return apply_to<scalar_fn::name, decltype(zero), Width>(                                   \
            a, (arity) > 1 ? read(1) : a, (arity) > 2 ? read(2) : a, step.type);
            TESSEL_SCALAR_FUNCTIONS(TESSEL_CASE)
#undef TESSEL_CASE
        default: return a;
        }
    });
}

template <class To, class From, int Width>
__device__ __forceinline__ program_pack converted(const program_pack& pack) {
    if constexpr (fits_pack<From, Width>) {
        const unpacked<From, Width> from(pack);
        return pack_of<Width>([&](int i) { return convert<To>(from.elements[i]); });
    } else {
        return {};
    }
}

/// From a lane type to any type.
template <int Width>
__device__ __noinline__ program_pack convert_pack(program_pack pack, dtype lane, dtype type) {
    return for_lane<Width>(lane, [&](auto zero) {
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

template <int Width>
__device__ __forceinline__ program_pack repeated(const lane_value& value, dtype lane) {
    return for_lane<Width>(lane, [&](auto zero) {
        memcpy(&zero, &value, sizeof zero);
        return pack_of<Width>([&](int) { return zero; });
    });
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
    return for_lane<Width>(lane, [&](auto zero) {
        const unpacked<decltype(zero), Width> a(totals);
        const unpacked<decltype(zero), Width> b(values);
        return pack_of<Width>([&](int i) {
            return i < count ? combined(kind, a.elements[i], b.elements[i]) : a.elements[i];
        });
    });
}

/// Combines all the elements into the first.
template <int Width>
__device__ __forceinline__ program_pack fold(reduction_kind kind, dtype lane,
                                             const program_pack& pack) {
    return for_lane<Width>(lane, [&](auto zero) {
        unpacked<decltype(zero), Width> x(pack);
#pragma unroll
        for (int i = 1; i < Width; ++i)
            x.elements[0] = combined(kind, x.elements[0], x.elements[i]);
        return x.packed();
    });
}

/// Up to `Width` elements of an operand.
struct pack_place {
    std::byte* first;
    index_t stride; // in bytes
    int count;
};

/// The type that moves `Bytes` bytes in one instruction.
template <int Bytes>
using word_of = std::conditional_t<Bytes == 16, uint4, unsigned_of_size<Bytes>>;

/// Loads or stores elements that are `Parts` words each. A complex number is aligned only as its
/// parts are.
template <class Word, int Parts, int Width, bool Stores>
__device__ __forceinline__ void move_words(program_pack& pack, const pack_place& place) {
    constexpr int size = Parts * sizeof(Word);
    if constexpr (Width * size <= sizeof(program_pack)) {
        const auto move = [](auto& held, std::byte* address) {
            auto* const stored =
                reinterpret_cast<std::remove_reference_t<decltype(held)>*>(address);
            Stores ? * stored = held : held = *stored;
        };
        if ((Width == 1 || (place.count == Width && place.stride == size)) &&
            reinterpret_cast<std::uintptr_t>(place.first) % (Width * size) == 0) {
            unpacked<word_of<Width * size>, 1> whole(pack);
            move(whole.elements[0], place.first);
            pack = whole.packed();
            return;
        }
        unpacked<Word, Width * Parts> words(pack);
#pragma unroll
        for (int i = 0; i < Width * Parts; ++i) {
            if (i / Parts < place.count)
                move(words.elements[i],
                     place.first + i / Parts * place.stride + i % Parts * sizeof(Word));
        }
        pack = words.packed();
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
