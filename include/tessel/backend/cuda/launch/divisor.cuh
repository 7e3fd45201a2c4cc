// Division by a number that is the same for a whole launch. A GPU has no instruction for integer
// division, so the host works out a multiplier and a shift that give the same quotients: the
// round-up method of Granlund and Montgomery.
#pragma once

#include <tessel/core/config.hpp>

#include <bit>
#include <cstdint>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

class divisor {
public:
    divisor() = default;

    /// `value` must be positive.
    explicit divisor(index_t value)
        : value_(value), shift_(std::bit_width(static_cast<std::uint64_t>(value - 1))) {
        // The multiplier is 2^(64 + shift) / value + 1, without its leading bit.
        const __uint128_t excess = (std::uint64_t{1} << shift_) - value;
        multiplier_ = static_cast<std::uint64_t>((excess << 64) / value) + 1;
    }

    /// Divides `n`, which must not be negative, and gives the remainder.
    TESSEL_INLINE index_t divide(index_t& n) const {
        const auto dividend = static_cast<std::uint64_t>(n);
#ifdef __CUDA_ARCH__
        n = static_cast<index_t>((__umul64hi(dividend, multiplier_) + dividend) >> shift_);
#else
        n /= value_;
#endif
        return static_cast<index_t>(dividend) - n * value_;
    }

    TESSEL_INLINE index_t quotient(index_t n) const {
        divide(n);
        return n;
    }

private:
    index_t value_ = 1;
    int shift_ = 0;
    std::uint64_t multiplier_ = 1;
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
