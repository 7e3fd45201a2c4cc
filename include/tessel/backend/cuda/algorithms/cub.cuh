// What the calls into CUB have in common.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/reduce.hpp>
#include <tessel/core/operators.hpp>

#include <cub/version.cuh>
#include <cuda/std/functional>

#include <algorithm>
#include <climits>
#include <concepts>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Runs a CUB algorithm, which takes two calls of `call(scratch, bytes)`: the first to learn how
/// much scratch it needs, and the second with that memory from the pool.
template <class Call>
void call_cub(queue& q, const char* op, const Call& call) {
    std::size_t bytes = 0;
    check_status(op, call(nullptr, bytes));
    const auto scratch = q.allocate(std::max<std::size_t>(bytes, 1));
    check_status(op, call(scratch->data, bytes));
}

/// A length for CUB's scan and select, which take only an int before version 2.8.
inline auto cub_length([[maybe_unused]] const char* op, index_t length) {
#if CUB_VERSION >= 200800
    return length;
#else
    if (length > INT_MAX) fail(op, length, " elements need CUB 2.8 or later");
    return static_cast<int>(length);
#endif
}

/// Passes addition as CUB's own operator type, because that is what selects its tuned kernels.
template <class T, class Op>
auto cub_operator(const closed_over<T, Op>& combine) {
    if constexpr (std::same_as<Op, plus> && std::is_arithmetic_v<T> && sizeof(T) >= sizeof(int)) {
        return ::cuda::std::plus<>{};
    } else {
        return combine;
    }
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
