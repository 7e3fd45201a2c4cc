// A batch of small square matrices, and what to compute from each.
#pragma once

#include <tessel/core/config.hpp>

#include <cstdint>

namespace tessel::detail {

/// The greatest order that each back end's kernels take.
inline constexpr int small_order_on_cpu = 16;
inline constexpr int small_order_on_gpu = 8;

/// Elements of [count, rows, columns], with any strides.
template <class T>
struct small_batch_view {
    T* data = nullptr;
    index_t item_stride = 0;
    index_t row_stride = 0;
    index_t column_stride = 0;

    TESSEL_INLINE T& operator()(index_t item, index_t i = 0, index_t j = 0) const {
        return data[item * item_stride + i * row_stride + j * column_stride];
    }
};

enum class small_task { solve, lu, cholesky };

template <class T>
struct small_problem {
    small_task task;
    index_t count;
    int order;
    index_t width; ///< the columns of the result
    small_batch_view<T> result;
    small_batch_view<std::int32_t> info;
    small_batch_view<const T> a;
    small_batch_view<const T> b = {};           ///< without data, the identity
    small_batch_view<std::int32_t> pivots = {}; ///< only for `lu`
    int first_row = 0;                          ///< the number of the first row in `pivots`
};

} // namespace tessel::detail
