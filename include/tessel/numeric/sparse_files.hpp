// Sparse matrices in Matrix Market files and in SciPy's .npz archives. Failures are `io_error`s. If
// writing fails, a file that was at the path stays whole.
#pragma once

#include <tessel/io/compression.hpp>
#include <tessel/numeric/sparse_matrix.hpp>

#include <filesystem>
#include <optional>

namespace tessel::sparse::inline TESSEL_ARRAYS {

struct read_options {
    std::optional<dtype> type = {}; ///< by default double, or float if an archive holds floats
    compression codec = {};         ///< `ts::zlib()`, for a compressed file
    /// The most rows or columns. Each row takes memory, however short the file that claims it.
    index_t max_extent = 100'000'000;
};

/// Reads real, integer and pattern matrices, in coordinate or array form, with any symmetry.
csr_matrix read_matrix_market(const stream& s, const std::filesystem::path& path,
                              const read_options& options = {});

/// Writes a general matrix of coordinates, with enough digits to read the same values back.
void write_matrix_market(const std::filesystem::path& path, const csr_matrix& a);

/// Reads what `scipy.sparse.save_npz` writes, in any of its formats.
csr_matrix load_npz(const stream& s, const std::filesystem::path& path,
                    const read_options& options = {});

/// Writes what `scipy.sparse.load_npz` reads.
void save_npz(const std::filesystem::path& path, const csr_matrix& a,
              const compression& codec = {});

} // namespace tessel::sparse::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_SPARSE
#include <tessel/numeric/impl/sparse_files.hpp>
#endif
