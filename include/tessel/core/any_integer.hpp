// Indices of any integer type. A kernel reads one for each row, so choosing the type at run time
// costs it next to nothing, and it need not be compiled for each of them.
#pragma once

#include <tessel/core/any_view.hpp>

#include <cstdint>

namespace tessel::detail {

/// The element type of an operand that may hold any integers.
struct any_integer {};

/// A scalar or a vector of integers, with any stride. It goes into a kernel by value.
class integer_vector {
public:
    integer_vector(const any_view& x)
        : data_(x.data), stride_(x.rank == 0 ? 0 : x.stride(0)), type_(x.type) {}

    TESSEL_INLINE index_t operator[](index_t i) const {
        switch (type_) {
        case dtype::i64:
        case dtype::u64: return at<std::int64_t>(i);
        case dtype::i32: return at<std::int32_t>(i);
        case dtype::u32: return at<std::uint32_t>(i);
        case dtype::i16: return at<std::int16_t>(i);
        case dtype::u16: return at<std::uint16_t>(i);
        case dtype::i8: return at<std::int8_t>(i);
        default: return at<std::uint8_t>(i);
        }
    }

    TESSEL_INLINE void set(index_t i, index_t value) const {
        switch (type_) {
        case dtype::i64:
        case dtype::u64: at<std::int64_t>(i) = value; break;
        case dtype::i32:
        case dtype::u32: at<std::int32_t>(i) = static_cast<std::int32_t>(value); break;
        case dtype::i16:
        case dtype::u16: at<std::int16_t>(i) = static_cast<std::int16_t>(value); break;
        default: at<std::uint8_t>(i) = static_cast<std::uint8_t>(value);
        }
    }

private:
    template <class T>
    TESSEL_INLINE T& at(index_t i) const {
        return reinterpret_cast<T*>(data_)[i * stride_];
    }

    std::byte* data_;
    index_t stride_;
    dtype type_;
};

inline bool is_signed(dtype type) {
    return type == dtype::i8 || type == dtype::i16 || type == dtype::i32 || type == dtype::i64;
}

/// Whether elements of the integer type of `x` can hold `number`, which is not below -1.
inline bool can_hold(const spec& x, index_t number) {
    const index_t bits =
        x.type == dtype::boolean ? 1 : 8 * x.element_size - (is_signed(x.type) ? 1 : 0);
    return bits >= 63 || number < index_t{1} << bits;
}

inline void check_holds_index(const char* op, const spec& out, index_t index) {
    if (!can_hold(out, index)) fail(op, "the output's type cannot hold the index ", index);
}

} // namespace tessel::detail
