// Sparse matrices in compressed rows, and their products with arrays.
#pragma once

#include <tessel/ndarray/array.hpp>

#include <memory>

namespace tessel::detail::inline TESSEL_ARRAYS {
class csr_pattern;
}

namespace tessel::sparse::inline TESSEL_ARRAYS {

/// A handle to a pattern of entries, which never changes, and to an array of their values, which
/// are float or double. Gradients reach the values. Rows, columns and entries are each under 2^31.
class csr_matrix {
public:
    /// No matrix. Functions refuse it.
    csr_matrix() = default;

    /// Row i has the entries from `offsets[i]` up to `offsets[i + 1]`. Their columns, `indices`,
    /// may be in any order, but may not repeat. It waits, to check and copy those two arrays, and
    /// shares `values`. Integer values become doubles.
    csr_matrix(const array_shape& shape, const ndarray& offsets, const ndarray& indices,
               const ndarray& values);

    bool has_value() const { return pattern_ != nullptr; }

    any_dims shape() const;
    index_t rows() const { return shape()[0]; }
    index_t columns() const { return shape()[1]; }
    index_t entries() const { return values_.size(); } ///< SciPy's `nnz`
    dtype type() const { return values_.type(); }
    const tessel::stream& stream() const { return values_.stream(); }

    /// These two are read-only, and int32.
    const ndarray& offsets() const;
    const ndarray& indices() const;

    /// Writing into them changes the matrix.
    const ndarray& values() const { return values_; }

    /// The same pattern with other values. It copies nothing, and does not wait.
    csr_matrix with_values(const ndarray& values) const;

    /// For the library's own use.
    csr_matrix(std::shared_ptr<const detail::csr_pattern> pattern, ndarray values)
        : pattern_(std::move(pattern)), values_(std::move(values)) {}

    /// For the library's own use.
    friend const std::shared_ptr<const detail::csr_pattern>& pattern_of(const csr_matrix& a) {
        if (!a.pattern_)
            detail::fail("csr_matrix", "it holds no matrix: it was never set, or was moved");
        return a.pattern_;
    }

private:
    std::shared_ptr<const detail::csr_pattern> pattern_;
    ndarray values_;
};

/// Has `values[k]` in row `rows[k]` and column `columns[k]`. Values at one position are summed.
csr_matrix from_triplets(const array_shape& shape, const ndarray& rows, const ndarray& columns,
                         const ndarray& values);

/// The elements of a matrix that are not zero.
csr_matrix from_dense(const ndarray& x);
ndarray to_dense(const csr_matrix& a);

/// The main diagonal, with zeros where there is no entry.
ndarray diagonal(const csr_matrix& a);

/// The square matrix with this vector on its diagonal.
csr_matrix from_diagonal(const ndarray& values);

} // namespace tessel::sparse::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

/// `x` is a vector, a matrix or a batch of matrices, and the result is dense.
ndarray matmul(const sparse::csr_matrix& a, const ndarray& x);
ndarray matmul(const ndarray& x, const sparse::csr_matrix& a);

/// It copies the values. The first call for a pattern waits, and later ones reuse its work.
sparse::csr_matrix matrix_transpose(const sparse::csr_matrix& a);

} // namespace tessel::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_SPARSE
#include <tessel/numeric/impl/sparse_matrix.hpp>
#endif
