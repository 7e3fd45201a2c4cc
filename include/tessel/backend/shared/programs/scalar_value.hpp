// The rows of the scalar table as code, for the kernels of both back ends.
#pragma once

#include <tessel/core/complex_math.hpp>
#include <tessel/core/operators.hpp>
#include <tessel/core/program.hpp>
#include <tessel/core/scalar_math.hpp>

#include <cstdint>
#include <type_traits>

namespace tessel::detail::scalar {

/// Bool is computed with as a byte, which compilers vectorise and may load whatever it holds.
using flag = std::uint8_t;

template <class T>
inline constexpr dtype lane_type_of = std::same_as<T, flag> ? dtype::boolean : dtype_of<T>;

template <scalar_fn Function>
struct row;

#define TESSEL_ROW(name, arity, takes, gives, ...)                                                 \
    template <>                                                                                    \
    struct row<scalar_fn::name> {                                                                  \
        template <class First, class T>                                                            \
        TESSEL_INLINE static auto value(First a, [[maybe_unused]] T b, [[maybe_unused]] T c,       \
                                        [[maybe_unused]] dtype type) {                             \
            return __VA_ARGS__;                                                                    \
        }                                                                                          \
    };
TESSEL_SCALAR_FUNCTIONS(TESSEL_ROW)
#undef TESSEL_ROW

/// `Function` for arguments in lanes of `T`.
template <scalar_fn Function, class T>
struct function_of {
    static constexpr scalar_facts known = facts(Function);
    static constexpr int arity = known.arity;
    static constexpr result_rule gives = known.gives;
    static constexpr bool exists = contains(known.takes, lane_type_of<T>) &&
                                   (!std::same_as<T, flag> || needs_no_rounding(Function));

    using first_type = std::conditional_t<Function == scalar_fn::where, flag, T>;

    TESSEL_INLINE static auto value(first_type a, T b, T c, dtype type) {
        const auto result = row<Function>::value(a, b, c, type);
        if constexpr (gives == result_rule::boolean) {
            return static_cast<flag>(result);
        } else if constexpr (gives == result_rule::same) {
            return static_cast<T>(result);
        } else {
            return result;
        }
    }
};

/// Calls `visit(T{})` with the C++ type of a lane. See `lane_type`.
TESSEL_FORWARDS_CALL
template <class Visit>
TESSEL_INLINE auto visit_lane(dtype lane, const Visit& visit) {
    switch (lane) {
    case dtype::boolean: return visit(flag{});
    case dtype::i32: return visit(std::int32_t{});
    case dtype::i64: return visit(std::int64_t{});
    case dtype::u64: return visit(std::uint64_t{});
    case dtype::f32: return visit(float{});
    case dtype::c64: return visit(complex64{});
    case dtype::c128: return visit(complex128{});
    default: return visit(double{});
    }
}

/// Two partial results of a reduction as one.
template <reduction_kind Kind, class T>
TESSEL_INLINE T combined(T a, T b) {
    if constexpr (Kind == reduction_kind::sum) {
        return static_cast<T>(wrapping(a) + wrapping(b));
    } else if constexpr (Kind == reduction_kind::product) {
        return static_cast<T>(wrapping(a) * wrapping(b));
    } else if constexpr (complex_number<T>) {
        return a; // complex numbers have no order, and the op refuses them
    } else {
        return Kind == reduction_kind::min ? minimum(a, b) : maximum(a, b);
    }
}

} // namespace tessel::detail::scalar
