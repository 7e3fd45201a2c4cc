// Where the entries of a sparse matrix lie. Patterns are made and checked on the host, so that no
// kernel has to distrust one.
#pragma once

#include <tessel/io/formats/sparse_entries.hpp>
#include <tessel/ndarray/impl/common.hpp>
#ifdef TESSEL_BACKEND_CUDA
#include <tessel/backend/cuda/sparse/sparse_library.hpp>
#endif

#include <mutex>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline ndarray read_only_view(const stream& s, any_view elements) {
    elements.read_only = true;
    return {s, elements};
}

template <class T>
ndarray uploaded(const stream& s, const char* function, const std::vector<T>& elements) {
    const spec layout(dtype_of<T>, {std::ssize(elements)});
    return copy_to_device(s, function, any_view(elements.data(), layout, cpu{}));
}

class csr_pattern {
public:
    using numbers = std::vector<std::int32_t>;

    /// What gradients and transposes need.
    struct transposition {
        std::shared_ptr<const csr_pattern> pattern;
        ndarray order;  ///< for each of its entries, the entry of this pattern
        ndarray row_of; ///< for each entry of this pattern, its row
    };

    index_t rows;
    index_t columns;
    ndarray offsets;
    ndarray indices;
    ndarray diagonal_entries; ///< -1 where the diagonal has none
    bool is_diagonal;         ///< it is square, and its entries are those of the diagonal

    /// The arrays must be valid.
    csr_pattern(const stream& s, const char* function, index_t width, const numbers& row_offsets,
                const numbers& column_indices)
        : rows(std::ssize(row_offsets) - 1), columns(width),
          offsets(constant(s, function, row_offsets)),
          indices(constant(s, function, column_indices)),
          is_diagonal(rows == columns && rows == indices.size()) {
        numbers found(static_cast<std::size_t>((std::min)(rows, columns)), -1);
        for (index_t i = 0; i < std::ssize(found); ++i) {
            for (std::int32_t k = row_offsets[i]; k < row_offsets[i + 1]; ++k) {
                if (column_indices[k] == i) found[i] = k;
            }
            is_diagonal = is_diagonal && found[i] >= 0;
        }
        diagonal_entries = constant(s, function, found);
#ifdef TESSEL_BACKEND_CUDA
        gpu::the_sparse_library().prepare(queue_of(s));
#endif
    }

    /// Downloads the pattern.
    sparse_positions positions() const {
        const numbers ends = offsets.values<std::int32_t>();
        sparse_positions all{rows, columns, {}, indices.values<std::int32_t>()};
        for (std::int32_t i = 0; i < rows; ++i) all.row_of.resize(ends[i + 1], i);
        return all;
    }

    /// It is made at first use, which waits.
    const transposition& transposed() const {
        const std::lock_guard lock(mutex_);
        if (transposed_.pattern) return transposed_;
        constexpr const char* function = "matrix_transpose";
        const stream& s = offsets.stream();
        if (queue_of(s).capturing()) {
            fail<capture_error>(function,
                                "the first transpose or gradient of a sparse matrix waits; "
                                "call matrix_transpose on it once before the capture");
        }
        sparse_positions all = positions();
        std::swap(all.rows, all.columns);
        std::swap(all.row_of, all.column_of);
        const compressed_rows sorted(all);
        numbers order(sorted.indices.size());
        for (std::int32_t k = 0; const std::int32_t entry : sorted.entry_of) order[entry] = k++;
        transposed_ = {
            std::make_shared<csr_pattern>(s, function, rows, sorted.offsets, sorted.indices),
            constant(s, function, order), constant(s, function, all.column_of)};
        return transposed_;
    }

private:
    static ndarray constant(const stream& s, const char* function, const numbers& elements) {
        return read_only_view(s, value_of(uploaded(s, function, elements)).view);
    }

    mutable std::mutex mutex_;
    mutable transposition transposed_;
};

} // namespace tessel::detail::inline TESSEL_ARRAYS
