// Reading and adding to rows of a table by index. A row is all that lies at one index of the first
// axis. An index out of range is skipped, and the stream's next wait throws `invalid_argument`.
#pragma once

#include <tessel/backend/cpu/algorithms/gather.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/algorithms/gather.cuh>
#endif

namespace tessel::detail {

inline void check_picked_rows(const char* op, const spec& table, const spec& indices,
                              const char* batch_is, const spec& batch) {
    if (const any_dims picked = table.shape().with(0, indices.count); batch.shape() != picked)
        fail(op, indices.count, " rows of ", table.shape(), " are ", picked, ", but ", batch_is,
             batch.shape());
}

} // namespace tessel::detail

namespace tessel::op {

struct gather {
    static constexpr const char* name = "gather";
    static constexpr std::array outputs{operand("the output").of_ranks(1)};
    static constexpr std::array inputs{operand("the table").of_ranks(1),
                                       operand("the indices").of_rank(1)};
    using types =
        type_list<float, half, bfloat16, double, std::int64_t, std::int32_t, std::uint8_t>;
    template <class T>
    using signatures =
        type_list<signature<T, T, any_integer>, signature<compute_t<T>, T, any_integer>>;

    static spec infer(const spec& table, const spec& indices) {
        return table.with_shape(table.shape().with(0, indices.count));
    }

    static void validate(const spec& out, const spec& table, const spec& indices) {
        detail::check_picked_rows(name, table, indices, "the output is ", out);
    }

    bool operator==(const gather&) const = default;
};

struct scatter_add {
    static constexpr const char* name = "scatter_add";
    static constexpr std::array outputs{operand("the table").of_ranks(1)};
    static constexpr std::array inputs{operand("the indices").of_rank(1),
                                       operand("the values").of_ranks(1)};
    using types = type_list<float, half, bfloat16, double, std::int64_t, std::int32_t>;
    template <class T>
    using signatures = signature<compute_t<T>, any_integer, T>;

    static void validate(const spec& table, const spec& indices, const spec& values) {
        detail::check_picked_rows(name, table, indices, "the values are ", values);
    }

    /// Even a table with no rows has indices to refuse.
    static bool has_work(const spec&, const spec&, const spec& values) { return values.count > 0; }

    bool operator==(const scatter_add&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// `source` as a matrix with a column for each index of its first axis.
template <class Backend, class T>
staged<T, Backend> as_columns(const basic_stream<Backend>& s, const typed_view<T>& source,
                              bool is_read) {
    return as_matrices(s, with_axis_last(source, 0), 2, is_read);
}

template <class T>
strided_rows<T> rows_of_columns(const typed_view<T>& columns) {
    return {columns.elements(), columns.stride(1), columns.stride(0)};
}

template <class Backend, class Out, class T>
void run(const op::gather&, const basic_stream<Backend>& s, const typed_view<Out>& out,
         const typed_view<const T>& table, const typed_view<const any_integer>& indices) {
    const index_guard guard(queue_of(s).fault(), "gather: the index", table.extent(0));
    const auto from = as_columns(s, table, /*is_read=*/true);
    const auto to = as_columns(s, out, /*is_read=*/false);
    gather_rows(
        queue_of(s),
        indexed_rows<const T, Out>{rows_of_columns(from), indices, rows_of_columns(to), guard},
        indices.count, to.extent(0));
    to.commit();
}

template <class Backend, class T, class Value>
void run(const op::scatter_add&, const basic_stream<Backend>& s, const typed_view<T>& table,
         const typed_view<const any_integer>& indices, const typed_view<const Value>& values) {
    const index_guard guard(queue_of(s).fault(), "scatter_add: the index", table.extent(0));
    const auto from = as_columns(s, values, /*is_read=*/true);
    const auto to = as_columns(s, table, /*is_read=*/true);
    const indexed_rows<T, const Value> rows{rows_of_columns(to), indices, rows_of_columns(from),
                                            guard};
    scatter_add_rows(queue_of(s), rows, indices.count, to.extent(0));
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(TRAINING, gather);
TESSEL_COMPILED_OP(TRAINING, scatter_add);

namespace tessel::inline TESSEL_BUILD {

/// out[i] = table[indices[i]], converted to the output's type. A bad index gives a row of zeros.
template <class Backend, writable Out, viewable Table, viewable Indices>
void gather(const basic_stream<Backend>& s, Out&& out, const Table& table, const Indices& indices) {
    static_assert(rank_v<const Indices> == 1, "the indices are a vector of integers");
    detail::call(op::gather{}, s, out, table, detail::integers(s, indices));
}

/// table[indices[i]] += values[i], converted to the table's type. Indices may repeat. The CPU adds
/// in their order. A GPU adds atomically, so the last bits of a float may vary from run to run.
template <class Backend, writable Table, viewable Indices, viewable Values>
void scatter_add(const basic_stream<Backend>& s, Table&& table, const Indices& indices,
                 const Values& values) {
    static_assert(atomic_element<value_t<Table>>,
                  "the table holds 32- or 64-bit integers or floats");
    static_assert(rank_v<const Indices> == 1, "the indices are a vector of integers");
    detail::call(op::scatter_add{}, s, table, detail::integers(s, indices), values);
}

TESSEL_EXPLAIN_MISUSE(gather, 1, 3);
TESSEL_EXPLAIN_MISUSE(scatter_add, 1, 3);

} // namespace tessel::inline TESSEL_BUILD
