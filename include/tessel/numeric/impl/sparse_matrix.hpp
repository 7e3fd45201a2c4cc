// Making and checking sparse matrices, and the product with its gradient.
#pragma once

#include <tessel/numeric/impl/csr_pattern.hpp>
#include <tessel/numeric/sparse_matrix.hpp>
#include <tessel/ops/sparse_product.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// Floats and doubles as they are, and integers as doubles.
inline ndarray as_sparse_reals(const char* function, const char* what, const ndarray& x) {
    const dtype type = inexact_type(x.type());
    if (type != dtype::f32 && type != dtype::f64)
        fail(function, what, " must be float32 or float64, not ", type);
    return as_type(x, type);
}

inline ndarray as_sparse_values(const char* function, const ndarray& values, index_t count) {
    if (values.ndim() != 1 || values.size() != count)
        fail(function, "there are ", count, " entries, but the values are ", values.shape());
    return as_sparse_reals(function, "the values", values);
}

inline void check_sparse_shape(const char* function, const any_dims& shape) {
    if (shape.rank != 2 || (std::min)(shape[0], shape[1]) < 0 ||
        (std::max)(shape[0], shape[1]) > most_sparse_entries)
        fail(function, "the shape must be two extents from 0 to 2^31 - 1, not ", shape);
}

/// Downloads a vector of integers, and refuses one outside [0, `limit`).
inline csr_pattern::numbers checked_numbers(const char* function, const char* what,
                                            const ndarray& x, index_t limit) {
    if (x.ndim() != 1 || !is_integer(x.type()) || x.size() > most_sparse_entries)
        fail(function, what, " must be a vector of under 2^31 integers, not ", x.type(), " ",
             x.shape());
    std::vector<index_t> given(static_cast<std::size_t>(x.size()));
    download_elements(function, x, given.data(), dtype::i64);
    csr_pattern::numbers result(given.size());
    for (std::size_t k = 0; k < given.size(); ++k) {
        if (given[k] < 0 || given[k] >= limit)
            fail(function, what, "[", k, "] is ", given[k], ", which is outside [0, ", limit, ")");
        result[k] = static_cast<std::int32_t>(given[k]);
    }
    return result;
}

inline void check_rows(const char* function, const csr_pattern::numbers& offsets,
                       const csr_pattern::numbers& indices) {
    if (offsets[0] != 0 || offsets.back() != std::ssize(indices)) {
        fail(function, "the offsets must go from 0 to the number of indices, ", indices.size(),
             ", but go from ", offsets[0], " to ", offsets.back());
    }
    csr_pattern::numbers row;
    for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
        if (offsets[i + 1] < offsets[i])
            fail(function, "the offsets must not fall, but offsets[", i + 1, "] is ",
                 offsets[i + 1], " after ", offsets[i]);
        row.assign(indices.begin() + offsets[i], indices.begin() + offsets[i + 1]);
        std::sort(row.begin(), row.end());
        if (const auto twice = std::adjacent_find(row.begin(), row.end()); twice != row.end())
            fail(function, "row ", i, " has column ", *twice,
                 " twice; from_triplets sums such entries");
    }
}

/// The gradient of the values of a pattern in `sum(left * (A right))`, for matrices of its columns.
inline ndarray sampled_product(const csr_pattern& pattern, const ndarray& left,
                               const ndarray& right) {
    const ndarray terms =
        take(left, pattern.transposed().row_of, 0) * take(right, pattern.indices, 0);
    return terms.ndim() == 1 ? terms : sum(terms, 1);
}

/// Its inputs are those of `op::sparse_product`. They identify the pattern to the engine.
struct sparse_product_op final : operation_of<sparse_product_op> {
    std::shared_ptr<const csr_pattern> pattern;

    const char* name() const override { return "sparse_product"; }

    void infer(any_views inputs, std::span<spec> outputs) const override {
        outputs[0] = spec(inputs[3].type, inputs[3].shape().with(0, pattern->rows));
    }

    void run(const stream& s, any_views outputs, any_views inputs) const override {
        dispatch(op::sparse_product{}, s, outputs, inputs);
    }

    void backward(backward_pass& pass) const override {
        const ndarray g = pass.gradient();
        if (pass.needs(0)) pass.add(0, sampled_product(*pattern, g, pass.input(3)));
        if (!pass.needs(3)) return;
        const sparse::csr_matrix a(pattern, pass.input(0));
        pass.add(3, tessel::matmul(tessel::matrix_transpose(a), g));
    }
};

/// Sums over one axis of `x`, which has been checked. All its other axes count as columns.
inline ndarray multiply_along(const sparse::csr_matrix& a, const ndarray& x, int axis) {
    const dtype type = tessel::result_type(a.type(), x.type());
    if (is_complex(type)) fail("matmul", "a sparse matrix takes real factors, not ", x.type());
    sparse_product_op op;
    op.pattern = pattern_of(a);
    const auto times = [&](const ndarray& columns) {
        return call_on(op, as_type(a.values(), type), a.offsets(), a.indices(),
                       as_type(columns, type));
    };
    if (x.ndim() <= 2 && axis == 0) return times(x);
    const ndarray moved = moveaxis(x, axis, 0);
    const ndarray y =
        times(tessel::reshape(moved, {a.columns(), moved.shape().without(0).count()}));
    return moveaxis(tessel::reshape(y, moved.shape().with(0, a.rows())), 0, axis);
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::sparse::inline TESSEL_ARRAYS {

TESSEL_SPARSE_ONCE csr_matrix::csr_matrix(const array_shape& shape, const ndarray& offsets,
                                          const ndarray& indices, const ndarray& values) {
    using namespace detail;
    constexpr const char* function = "csr_matrix";
    check_sparse_shape(function, shape);
    if (offsets.size() != shape[0] + 1)
        fail(function, shape[0], " rows need ", shape[0] + 1, " offsets, not ", offsets.shape());
    const auto row_offsets = checked_numbers(function, "offsets", offsets, indices.size() + 1);
    const auto column_indices = checked_numbers(function, "indices", indices, shape[1]);
    check_rows(function, row_offsets, column_indices);
    values_ = as_sparse_values(function, values, indices.size());
    pattern_ = std::make_shared<csr_pattern>(values.stream(), function, shape[1], row_offsets,
                                             column_indices);
}

TESSEL_SPARSE_ONCE any_dims csr_matrix::shape() const {
    return {pattern_of(*this)->rows, pattern_of(*this)->columns};
}

TESSEL_SPARSE_ONCE const ndarray& csr_matrix::offsets() const { return pattern_of(*this)->offsets; }
TESSEL_SPARSE_ONCE const ndarray& csr_matrix::indices() const { return pattern_of(*this)->indices; }

TESSEL_SPARSE_ONCE csr_matrix csr_matrix::with_values(const ndarray& values) const {
    return {pattern_, detail::as_sparse_values("with_values", values, indices().size())};
}

TESSEL_SPARSE_ONCE csr_matrix from_triplets(const array_shape& shape, const ndarray& rows,
                                            const ndarray& columns, const ndarray& values) {
    using namespace detail;
    constexpr const char* function = "from_triplets";
    check_sparse_shape(function, shape);
    if (rows.shape() != columns.shape())
        fail(function, "the rows ", rows.shape(), " and columns ", columns.shape(), " must match");
    const compressed_rows sorted({shape[0], shape[1],
                                  checked_numbers(function, "rows", rows, shape[0]),
                                  checked_numbers(function, "columns", columns, shape[1])});
    const stream& s = values.stream();
    return {std::make_shared<csr_pattern>(s, function, shape[1], sorted.offsets, sorted.indices),
            segment_sum(as_sparse_values(function, values, rows.size()),
                        uploaded(s, function, sorted.entry_of), sorted.count())};
}

TESSEL_SPARSE_ONCE csr_matrix from_dense(const ndarray& x) {
    detail::check_sparse_shape("from_dense", x.shape());
    const ndarray reals = detail::as_sparse_reals("from_dense", "x", x);
    const std::vector<ndarray> at = nonzero(reals);
    return from_triplets(x.shape(), at[0], at[1], reals[{at[0], at[1]}]);
}

TESSEL_SPARSE_ONCE csr_matrix from_diagonal(const ndarray& values) {
    using namespace detail;
    constexpr const char* function = "from_diagonal";
    if (values.ndim() != 1) fail(function, "the values must be a vector, not ", values.shape());
    const ndarray reals = as_sparse_reals(function, "the values", values);
    check_sparse_shape(function, {values.size(), values.size()});
    csr_pattern::numbers offsets(static_cast<std::size_t>(values.size()) + 1);
    for (std::size_t i = 0; i < offsets.size(); ++i) offsets[i] = static_cast<std::int32_t>(i);
    const csr_pattern::numbers indices(offsets.begin(), offsets.end() - 1);
    return {
        std::make_shared<csr_pattern>(values.stream(), function, values.size(), offsets, indices),
        reals};
}

TESSEL_SPARSE_ONCE ndarray to_dense(const csr_matrix& a) {
    detail::check_size("to_dense", a.shape(), a.type());
    const ndarray rows = astype(pattern_of(a)->transposed().row_of, dtype::i64);
    const ndarray flat = zeros(a.stream(), a.shape().count(), a.type());
    return reshape(scatter(flat, rows * a.columns() + a.indices(), a.values()), a.shape());
}

TESSEL_SPARSE_ONCE ndarray diagonal(const csr_matrix& a) {
    const ndarray& entries = pattern_of(a)->diagonal_entries;
    if (a.entries() == 0) return zeros(a.stream(), entries.shape(), a.type());
    return where(entries >= 0, take(a.values(), entries), 0);
}

} // namespace tessel::sparse::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

TESSEL_SPARSE_ONCE ndarray matmul(const sparse::csr_matrix& a, const ndarray& x) {
    const int axis = (std::max)(x.ndim() - 2, 0);
    if (x.ndim() == 0 || x.extent(axis) != a.columns())
        detail::fail("matmul", "a's columns must equal x's rows, but a is ", a.shape(),
                     " and x is ", x.shape());
    return detail::multiply_along(a, x, axis);
}

TESSEL_SPARSE_ONCE ndarray matmul(const ndarray& x, const sparse::csr_matrix& a) {
    if (x.ndim() == 0 || x.extent(-1) != a.rows())
        detail::fail("matmul", "x's columns must equal a's rows, but x is ", x.shape(),
                     " and a is ", a.shape());
    return detail::multiply_along(matrix_transpose(a), x, x.ndim() - 1);
}

TESSEL_SPARSE_ONCE sparse::csr_matrix matrix_transpose(const sparse::csr_matrix& a) {
    const detail::csr_pattern::transposition& swapped = pattern_of(a)->transposed();
    return {swapped.pattern, take(a.values(), swapped.order)};
}

} // namespace tessel::inline TESSEL_ARRAYS
