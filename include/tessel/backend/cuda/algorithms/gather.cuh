// Gathers rows, and adds to them, which is the backward pass of a gather. A team of threads takes
// each row. It adds with atomics, so the order of additions to a repeated index varies from run to
// run.
#pragma once

#include <tessel/backend/cuda/launch/rows.cuh>
#include <tessel/backend/shared/gather.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T>
bool has_whole_words(const strided_rows<T>& rows, index_t width) {
    const auto bytes =
        reinterpret_cast<std::uintptr_t>(rows.data) | (rows.row_stride | width) * sizeof(T);
    return rows.column_stride == 1 && bytes % sizeof(uint4) == 0;
}

template <class Word, class T>
strided_rows<Word> as_words(const strided_rows<T>& rows) {
    return {reinterpret_cast<Word*>(rows.data),
            rows.row_stride * index_t{sizeof(T)} / index_t{sizeof(Word)}, 1};
}

/// Rows that need no conversion move 16 bytes at a time if they can.
template <class T, class Out>
void gather_rows(queue& q, const indexed_rows<const T, Out>& rows, index_t count, index_t width) {
    if constexpr (std::same_as<T, Out> && has_dtype<T>) {
        if (has_whole_words(rows.table, width) && has_whole_words(rows.batch, width)) {
            const indexed_rows<const uint4, uint4> words{as_words<const uint4>(rows.table),
                                                         rows.indices, as_words<uint4>(rows.batch),
                                                         rows.guard};
            return for_each_row(q, count, width * sizeof(T) / sizeof(uint4),
                                gather_row<uint4, uint4>{words});
        }
    }
    for_each_row(q, count, width, gather_row<T, Out>{rows});
}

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
