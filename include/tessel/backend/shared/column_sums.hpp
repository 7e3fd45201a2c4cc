// What the two back ends' column kernels share.
#pragma once

#include <tessel/core/config.hpp>

namespace tessel::detail {

/// A column is summed in chunks of this many rows, side by side.
inline constexpr index_t column_chunk_rows = 512;

template <class T, int Count>
struct column_sums {
    using value_type = T;
    static constexpr int count = Count;
    static_assert(Count == 1 || Count == 2);

    T of[Count];
};

} // namespace tessel::detail
