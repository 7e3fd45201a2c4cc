// Reading and adding to rows of a table by index. A row is all that lies at one index of the first
// axis. An index out of range is skipped, and the stream's next wait throws `invalid_argument`.
#pragma once

#include <tessel/backend/cpu/algorithms/gather.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/gather.cuh>
#endif

namespace tessel::detail::inline TESSEL_BUILD {

template <class T, class Index, class Out>
struct gather_row {
    indexed_rows<const T, Index, Out> rows;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t i) const {
        if (const index_t row = rows.row_of(i); rows.guard.admits(row)) {
            rows.each_pair(team, row, i, [](const T& from, Out& to) { put(to, from); });
        } else {
            team.each([&](index_t j) { rows.batch[i][j * rows.batch.column_stride] = Out{}; });
        }
    }
};

/// `source` with all axes but the first folded into one.
template <class View>
class table_rows : public folded<2, View> {
public:
    table_rows(const basic_stream<typename View::backend>& s, const View& source,
               bool is_read = true)
        : folded<2, View>(s, axis_last("", source, 0), last_axis::any_stride, is_read) {}

    index_t width() const { return this->view().extent(0); }

    strided_rows<typename View::element_type> strided() const {
        return {this->view().data(), this->view().stride(1), this->view().stride(0)};
    }
};

template <class Table, class Indices, class Batch>
void check_picked_rows(const char* op, const Table& table, const Indices& indices,
                       const char* batch_is, const Batch& batch) {
    static_assert(Indices::rank == 1 && std::integral<value_t<Indices>>,
                  "the indices are a vector of integers");
    static_assert(Table::rank >= 1 && Batch::rank == Table::rank,
                  "the picked rows have the rank of the table");
    auto picked = table.shape();
    picked[0] = indices.size();
    if (batch.shape() != picked) {
        fail(op, indices.size(), " rows of ", table.shape(), " are ", picked, ", but ", batch_is,
             batch.shape());
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// out[i] = table[indices[i]], converted to the output's type. A bad index gives a row of zeros.
template <class Backend, writable Out, viewable Table, viewable Indices>
void gather(const basic_stream<Backend>& s, Out&& out, const Table& table, const Indices& indices) {
    detail::require_kernels<Backend>();
    const auto picks = detail::read_only(indices);
    detail::check_picked_rows("gather", table.view(), picks, "the output is ", out.view());
    detail::check_output("gather", out.view(), {table.view(), picks}, detail::in_place::refused);
    if (out.empty()) return;
    const detail::op_scope scope(s, "gather", out.view(), table.view(), picks);
    const detail::index_guard guard(scope.queue().fault(), "gather: the index", table.extent(0));
    const detail::table_rows from(s, detail::read_only(table));
    const detail::table_rows to(s, out.view(), /*is_read=*/false);
    for_each_row(scope.queue(), picks.size(), to.width(),
                 detail::gather_row<value_t<const Table>, value_t<const Indices>, value_t<Out>>{
                     {from.strided(), {picks.data(), picks.stride(0), 0}, to.strided(), guard}});
    to.commit(s);
}

/// table[indices[i]] += values[i], converted to the table's type. Indices may repeat. The CPU adds
/// in their order. A GPU adds atomically, so the last bits of a float may vary from run to run.
template <class Backend, writable Table, viewable Indices, viewable Values>
void scatter_add(const basic_stream<Backend>& s, Table&& table, const Indices& indices,
                 const Values& values) {
    static_assert(atomic_element<value_t<Table>>,
                  "the table holds 32- or 64-bit integers or floats");
    constexpr const char* op = "scatter_add";
    detail::require_kernels<Backend>();
    const auto picks = detail::read_only(indices);
    detail::check_picked_rows(op, table.view(), picks, "the values are ", values.view());
    detail::check_output(op, table.view(), {picks, values.view()}, detail::in_place::refused);
    if (values.empty()) return;
    const detail::op_scope scope(s, op, table.view(), picks, values.view());
    const detail::index_guard guard(scope.queue().fault(), "scatter_add: the index",
                                    table.extent(0));
    const detail::table_rows from(s, detail::read_only(values));
    const detail::table_rows to(s, table.view());
    const detail::indexed_rows<value_t<Table>, value_t<const Indices>, const value_t<const Values>>
        rows{to.strided(), {picks.data(), picks.stride(0), 0}, from.strided(), guard};
    scatter_add_rows(scope.queue(), rows, picks.size(), to.width());
    to.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
