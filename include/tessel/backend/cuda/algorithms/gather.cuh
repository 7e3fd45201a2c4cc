// Scatter-add of rows, which is the backward pass of a gather. A team of threads adds each row with
// atomics, so the order of additions to a repeated index varies from run to run.
#pragma once

#include <tessel/backend/cuda/launch/rows.cuh>
#include <tessel/backend/shared/gather.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T, class Value>
struct scatter_add_row {
    indexed_rows<T, const Value> rows;

    __device__ void operator()(const row_team& team, index_t i) const {
        const index_t row = rows.row_of(i);
        if (!rows.guard.admits(row)) return;
        rows.each_pair(team, row, i,
                       [](T& total, const Value& value) { atomic_add(total, convert<T>(value)); });
    }
};

template <class T, class Value>
void scatter_add_rows(queue& q, const indexed_rows<T, const Value>& rows, index_t count,
                      index_t width) {
    for_each_row(q, count, width, scatter_add_row<T, Value>{rows});
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
