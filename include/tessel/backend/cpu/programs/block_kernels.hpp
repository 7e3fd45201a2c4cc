// The loops that the interpreter of elementwise programs calls, each on one block of elements.
#pragma once

#include <tessel/backend/cpu/launch/map.hpp>
#include <tessel/backend/shared/programs/register_program.hpp>
#include <tessel/backend/shared/programs/scalar_value.hpp>

#include <algorithm>
#include <cstring>

namespace tessel::detail::host::inline TESSEL_BUILD {

/// A function or a conversion. It works on whole chunks, whose length the compiler knows. Its loop
/// then needs no scalar remainder, which would be compiled too, and might round differently.
struct block_function {
    static constexpr int longest_chunk = 64;

    void (*run)(void* out, const void* a, const void* b, const void* c, index_t count, dtype type);
    std::uint8_t chunk;
    std::uint8_t arity;
    std::uint8_t result_size;
    std::uint8_t argument_sizes[3];

    /// `count` may be any number: its last chunk goes through padded copies.
    void operator()(std::byte* out, const std::byte* const (&in)[3], index_t count,
                    dtype type = {}) const {
        const index_t whole = count & -index_t{chunk};
        if (whole > 0) run(out, in[0], in[1], in[2], whole, type);
        if (whole == count) return;
        alignas(cache_line) std::byte padded[4][longest_chunk * sizeof(complex128)];
        for (int i = 0; i < arity; ++i) {
            // Stray bytes might be subnormal numbers, which are very slow.
            std::memset(padded[i], 0, std::size_t{chunk} * argument_sizes[i]);
            std::memcpy(padded[i], in[i] + whole * argument_sizes[i],
                        (count - whole) * argument_sizes[i]);
        }
        run(padded[3], padded[0], padded[1], padded[2], chunk, type);
        std::memcpy(out + whole * result_size, padded[3], (count - whole) * result_size);
    }
};

/// Enough elements to fill the widest vector with the narrowest type.
template <class... T>
inline constexpr int chunk_for =
    (complex_number<T> || ...) ? 4 : std::max<int>(16, 64 / std::min({sizeof(T)...}));

/// `Kernel` for the instruction set in use. Loops that would not vectorise get only one version.
template <class Kernel, bool Vectorises>
auto chosen_version() {
    if constexpr (Vectorises) {
        return best_kernel<Kernel>();
    } else {
        return &Kernel::template run<baseline>;
    }
}

template <scalar_fn Function, class T>
struct function_kernel {
    using function = scalar::function_of<Function, T>;
    using First = typename function::first_type;
    using Result = decltype(function::value(First{}, T{}, T{}, dtype{}));
    static constexpr int chunk = chunk_for<First, T, Result>;
    static constexpr bool vectorises =
        !complex_number<T> && Function != scalar_fn::pow && Function != scalar_fn::floor_divide &&
        Function != scalar_fn::remainder && Function != scalar_fn::nextafter;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(void* out, const void* a, const void* b, const void* c,
                                       index_t count, dtype type) {
        for (index_t first = 0; first < count; first += chunk) {
            Result* const to = static_cast<Result*>(out) + first;
            const First* const x = static_cast<const First*>(a) + first;
            const T* const y = function::arity > 1 ? static_cast<const T*>(b) + first : nullptr;
            const T* const z = function::arity > 2 ? static_cast<const T*>(c) + first : nullptr;
            TESSEL_INDEPENDENT
            for (int i = 0; i < chunk; ++i) {
                to[i] = function::value(x[i], function::arity > 1 ? y[i] : T{},
                                        function::arity > 2 ? z[i] : T{}, type);
            }
        }
    }
};

template <scalar_fn Function, class T>
block_function block_function_of() {
    if constexpr (scalar::function_of<Function, T>::exists) {
        using kernel = function_kernel<Function, T>;
        return {chosen_version<kernel, kernel::vectorises>(),
                kernel::chunk,
                kernel::function::arity,
                sizeof(typename kernel::Result),
                {sizeof(typename kernel::First), sizeof(T), sizeof(T)}};
    } else {
        return {};
    }
}

inline block_function find_function(scalar_fn function, dtype lane) {
    return scalar::visit_lane(lane, [function]<class T>(T) {
#define TESSEL_FINDER(name, ...) block_function_of<scalar_fn::name, T>,
        static constexpr block_function (*finders[])() = {TESSEL_SCALAR_FUNCTIONS(TESSEL_FINDER)};
#undef TESSEL_FINDER
        return finders[static_cast<int>(function)]();
    });
}

template <class To, class From>
struct conversion_kernel {
    using Stored = std::conditional_t<std::same_as<To, bool>, scalar::flag, To>;
    static constexpr int chunk = chunk_for<To, From>;

    template <class Isa>
    TESSEL_HOST_INLINE static void run(void* out, const void* in, const void*, const void*,
                                       index_t count, dtype) {
        for (index_t first = 0; first < count; first += chunk) {
            const input_block<Isa, chunk, From> from(static_cast<const From*>(in) + first);
            output_block<Isa, chunk, Stored> to;
            to.to = static_cast<Stored*>(out) + first;
            TESSEL_INDEPENDENT
            for (int i = 0; i < chunk; ++i) {
                if constexpr (narrow_float<To> && !complex_number<From>) {
                    to.set(i, from[i]);
                } else {
                    put(to.to[i], convert<To>(from[i]));
                }
            }
            if constexpr (!complex_number<From>) to.finish();
        }
    }
};

template <class To, class From>
block_function conversion_of() {
    using kernel = conversion_kernel<To, From>;
    // Most pairs of types are too rare to be worth a version for each instruction set.
    constexpr bool is_wide = sizeof(From) == 8 || std::same_as<From, scalar::flag>;
    constexpr bool is_narrow = lane_type(dtype_of<To>) != dtype_of<To>;
    constexpr bool is_common =
        !complex_number<To> && !complex_number<From> && !std::same_as<To, std::uint64_t> &&
        !std::same_as<From, std::uint64_t> &&
        !(is_wide && is_narrow && std::integral<To> && !std::same_as<To, std::uint32_t>);
    return {chosen_version<kernel, is_common>(), kernel::chunk, 1, sizeof(To), {sizeof(From)}};
}

/// From a lane type to any type.
inline block_function find_conversion(dtype type, dtype lane) {
    return scalar::visit_lane(lane, [type]<class From>(From) {
        if (type == dtype::boolean) return conversion_of<bool, From>();
        block_function found{};
        visit_dtype(type, [&]<class To>(To) {
            if constexpr (!float8<To>) found = conversion_of<To, From>();
        });
        return found;
    });
}

/// From a type that is not a lane type to the one that holds it.
inline block_function find_widening(dtype type) {
    switch (type) {
    case dtype::u8: return conversion_of<std::int32_t, std::uint8_t>();
    case dtype::i8: return conversion_of<std::int32_t, std::int8_t>();
    case dtype::u16: return conversion_of<std::int32_t, std::uint16_t>();
    case dtype::i16: return conversion_of<std::int32_t, std::int16_t>();
    case dtype::u32: return conversion_of<std::int64_t, std::uint32_t>();
    case dtype::f16: return conversion_of<float, half>();
    default: return conversion_of<float, bfloat16>();
    }
}

/// A matrix of elements of any type. The strides are in bytes.
struct strided_block {
    std::byte* data;
    index_t row_stride;
    index_t column_stride;
};

inline strided_block dense_block(const std::byte* data, tile_shape shape, index_t size) {
    return {const_cast<std::byte*>(data), shape.columns * size, size};
}

template <int Size>
struct block_copy_kernel : plain_loops {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const strided_block* to, const strided_block* from,
                                       tile_shape shape) {
        const strided_block target = *to;
        const strided_block source = *from;
        if (shape.columns < 8 && shape.rows > shape.columns) { // the longer loop goes inside
            for (index_t i = 0; i < shape.columns; ++i) {
                copy_line(target.data + i * target.column_stride, target.row_stride,
                          source.data + i * source.column_stride, source.row_stride, shape.rows);
            }
            return;
        }
        for (index_t row = 0; row < shape.rows; ++row) {
            std::byte* const out = target.data + row * target.row_stride;
            const std::byte* const in = source.data + row * source.row_stride;
            // With a constant stride the loop vectorises. These are a broadcast, a slice, and the
            // channels of a picture.
            switch (target.column_stride == Size ? source.column_stride : -1) {
            case 0: repeat(out, in, shape.columns); break;
            case Size: std::memmove(out, in, shape.columns * Size); break;
            case 2 * Size: copy_line(out, Size, in, 2 * Size, shape.columns); break;
            case 3 * Size: copy_line(out, Size, in, 3 * Size, shape.columns); break;
            case 4 * Size: copy_line(out, Size, in, 4 * Size, shape.columns); break;
            default: copy_line(out, target.column_stride, in, source.column_stride, shape.columns);
            }
        }
    }

    TESSEL_HOST_INLINE static void copy_line(std::byte* out, index_t out_stride,
                                             const std::byte* in, index_t in_stride,
                                             index_t count) {
        TESSEL_INDEPENDENT
        for (index_t i = 0; i < count; ++i)
            std::memcpy(out + i * out_stride, in + i * in_stride, Size);
    }

    TESSEL_HOST_INLINE static void repeat(std::byte* out, const std::byte* in, index_t count) {
        unsigned_of_size<Size> value[Size == 16 ? 2 : 1];
        std::memcpy(value, in, Size);
        for (index_t i = 0; i < count; ++i) std::memcpy(out + i * Size, value, Size);
    }
};

/// Copies elements of `size` bytes. A stride of 0 in `from` repeats them.
inline void copy_block(const strided_block& to, const strided_block& from, tile_shape shape,
                       index_t size) {
    const auto kernel = size == 8   ? best_kernel<block_copy_kernel<8>>()
                        : size == 4 ? best_kernel<block_copy_kernel<4>>()
                        : size == 2 ? best_kernel<block_copy_kernel<2>>()
                        : size == 1 ? best_kernel<block_copy_kernel<1>>()
                                    : best_kernel<block_copy_kernel<16>>();
    kernel(&to, &from, shape);
}

inline void fill_block(std::byte* to, const lane_value& value, index_t count, index_t size) {
    const tile_shape row{1, count};
    copy_block(dense_block(to, row, size),
               dense_block(reinterpret_cast<const std::byte*>(&value), row, 0), row, size);
}

} // namespace tessel::detail::host::inline TESSEL_BUILD
