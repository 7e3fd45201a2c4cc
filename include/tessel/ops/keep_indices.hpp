// The compaction behind `nonzero`.
#pragma once

#include <tessel/ops/select.hpp>

namespace tessel::detail {

struct is_not_negative {
    TESSEL_INLINE bool operator()(std::int64_t index) const { return index >= 0; }
};

} // namespace tessel::detail

namespace tessel::op {

/// Keeps the indices that are not negative.
struct keep_indices : select_if<detail::is_not_negative> {
    using types = type_list<std::int64_t>;
    template <class T>
    using signatures = signature<T, T, T>;
};

} // namespace tessel::op

TESSEL_COMPILED_OP(ALGORITHMS, keep_indices);
