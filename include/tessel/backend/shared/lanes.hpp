// A loop that compilers vectorise even at -O2, where GCC requires a known trip count. It runs in
// inner loops of `lane_count` iterations, and then a scalar tail.
#pragma once

#include <tessel/core/config.hpp>

namespace tessel::detail {

/// The floats in an AVX-512 vector, the widest that the kernels use.
inline constexpr int lane_count = 16;

/// Calls `body(i)` for each i in [begin, end). The calls must not depend on each other.
template <class Index, class Body>
TESSEL_HOST_INLINE void each_in_lanes(Index begin, Index end, const Body& body) {
    for (; end - begin >= lane_count; begin += lane_count) {
        TESSEL_INDEPENDENT
        for (Index lane = 0; lane < lane_count; ++lane) body(begin + lane);
    }
    for (; begin < end; ++begin) body(begin);
}

} // namespace tessel::detail
