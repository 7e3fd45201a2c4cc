// Rows of a table, picked by a vector of indices.
#pragma once

#include <tessel/backend/shared/index_guard.hpp>
#include <tessel/core/any_integer.hpp>
#include <tessel/core/element.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
struct strided_rows {
    T* data;
    index_t row_stride;
    index_t column_stride;

    TESSEL_INLINE T* operator[](index_t row) const { return data + row * row_stride; }
};

/// Pairs row i of `batch` with row `row_of(i)` of `table`.
template <class Table, class Batch>
struct indexed_rows {
    strided_rows<Table> table;
    integer_vector indices;
    strided_rows<Batch> batch;
    index_guard guard;

    TESSEL_INLINE index_t row_of(index_t i) const { return indices[i]; }

    /// Has `team` call `visit(element of the table, element of the batch)` along a pair of rows.
    TESSEL_FORWARDS_CALL
    template <class Team, class Visit>
    TESSEL_INLINE void each_pair(const Team& team, index_t row, index_t i,
                                 const Visit& visit) const {
        Table* const a = table[row];
        Batch* const b = batch[i];
        const index_t a_step = table.column_stride;
        const index_t b_step = batch.column_stride;
        if (a_step == 1 && b_step == 1) { // apart, so that it vectorises
            team.each([&](index_t j) { visit(a[j], b[j]); });
        } else {
            team.each([&](index_t j) { visit(a[j * a_step], b[j * b_step]); });
        }
    }
};

template <class T, class Out>
struct gather_row {
    indexed_rows<const T, Out> rows;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t i) const {
        if (const index_t row = rows.row_of(i); rows.guard.admits(row)) {
            rows.each_pair(team, row, i, [](const T& from, Out& to) { put(to, from); });
        } else {
            team.each([&](index_t j) { rows.batch[i][j * rows.batch.column_stride] = Out{}; });
        }
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD
