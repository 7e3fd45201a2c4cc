// The scan behind `cumulative_prod`.
#pragma once

#include <tessel/ops/scan_along.hpp>

namespace tessel::detail {

struct multiplies {
    template <class T>
    static constexpr T neutral = T(1);
    template <class T>
    TESSEL_INLINE T operator()(T a, T b) const {
        return a * b;
    }

    bool operator==(const multiplies&) const = default;
};

} // namespace tessel::detail

namespace tessel::op {

struct running_product : basic_scan_along<false, detail::multiplies> {
    static constexpr const char* name = "running_product";
    /// An unsigned product wraps around, and has the bits of the signed one.
    using types = type_list<float, double, std::uint64_t>;
};

} // namespace tessel::op

TESSEL_COMPILED_OP(ALGORITHMS, running_product);
