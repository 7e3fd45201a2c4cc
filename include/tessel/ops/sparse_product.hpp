// The product of a CSR matrix and a vector or a dense matrix.
#pragma once

#include <tessel/backend/cpu/sparse/product.hpp>
#include <tessel/runtime/dispatch.hpp>
#include <tessel/runtime/staging.hpp>
#ifdef TESSEL_WITH_CUDA
#include <tessel/backend/cuda/sparse/sparse_library.hpp>
#endif

namespace tessel::detail {

/// The elements of the offsets and indices are not checked. A `csr_matrix` has done that.
inline void check_csr_operands(const char* op, index_t rows, const spec& values,
                               const spec& offsets, const spec& indices) {
    if (offsets.count == rows + 1 && indices.count == values.count && offsets.is_contiguous() &&
        indices.is_contiguous())
        return;
    fail(op, "a matrix of ", rows, " rows and ", values.count,
         " values needs contiguous offsets and indices to match, but they are ", offsets.shape(),
         " and ", indices.shape());
}

} // namespace tessel::detail

namespace tessel::op {

struct sparse_product {
    static constexpr const char* name = "sparse_product";
    static constexpr std::array outputs{operand("y").of_ranks(1, 2)};
    static constexpr std::array inputs{operand("values").of_rank(1), operand("offsets").of_rank(1),
                                       operand("indices").of_rank(1), operand("x").of_ranks(1, 2)};
    using types = type_list<float, double>;
    template <class T>
    using signatures = type_list<signature<T, T, std::int32_t, std::int32_t, T>>;

    static void validate(const spec& y, const spec& values, const spec& offsets,
                         const spec& indices, const spec& x) {
        detail::check_csr_operands(name, y.extent(0), values, offsets, indices);
        if (y.rank != x.rank || (y.rank == 2 && y.extent(1) != x.extent(1)))
            fail(name, "y ", y.shape(), " must have the columns of x ", x.shape());
    }

    bool operator==(const sparse_product&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, std::floating_point T>
void run(const op::sparse_product&, const basic_stream<Backend>& s, const typed_view<T>& y,
         const typed_view<const T>& values, const typed_view<const std::int32_t>& offsets,
         const typed_view<const std::int32_t>& indices, const typed_view<const T>& x) {
    const auto to = as_flat(s, y);
    const auto entries = as_flat(s, values);
    const auto from = as_flat(s, x);
    const csr_view<T> a{y.extent(0),        x.extent(0),        values.count,
                        offsets.elements(), indices.elements(), entries.elements()};
    multiply_csr(queue_of(s), csr_product<T>{a, to.elements(), from.elements(), y.count / a.rows});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(SPARSE, sparse_product);
