// Between sparse matrices on a device and the file formats, which work on the host.
#pragma once

#include <tessel/io/formats/matrix_market.hpp>
#include <tessel/io/formats/scipy_npz.hpp>
#include <tessel/io/formats/zip_writer.hpp>
#include <tessel/numeric/impl/csr_pattern.hpp>
#include <tessel/numeric/sparse_files.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

inline void check_read_options(const char* function, const stream& s,
                               const sparse::read_options& options) {
    queue_of(s).refuse_in_capture(function);
    if (options.type && *options.type != dtype::f32 && *options.type != dtype::f64)
        fail(function, "the type must be float32 or float64, not ", *options.type);
}

/// Repeated entries are summed here, in double and in the file's order.
inline sparse::csr_matrix matrix_from(const char* function, const stream& s,
                                      const sparse_entries& found, std::optional<dtype> type) {
    const compressed_rows sorted(found);
    std::vector<double> sums(sorted.indices.size());
    for (std::size_t k = 0; k < found.values.size(); ++k)
        sums[sorted.entry_of[k]] += found.values[k];
    return {
        std::make_shared<csr_pattern>(s, function, found.columns, sorted.offsets, sorted.indices),
        as_type(uploaded(s, function, sums), type.value_or(found.type))};
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::sparse::inline TESSEL_ARRAYS {

TESSEL_SPARSE_ONCE csr_matrix read_matrix_market(const stream& s, const std::filesystem::path& path,
                                                 const read_options& options) {
    using namespace detail;
    constexpr const char* function = "read_matrix_market";
    check_read_options(function, s, options);
    matrix_market::parser file(std::make_shared<const input_file>(path), options.codec);
    return matrix_from(function, s, std::move(file).read(options.max_extent), options.type);
}

TESSEL_SPARSE_ONCE void write_matrix_market(const std::filesystem::path& path,
                                            const csr_matrix& a) {
    using namespace detail;
    const sparse_positions at = pattern_of(a)->positions();
    const std::vector<double> values = a.values().values<double>();
    const char* const digits = a.type() == dtype::f32 ? "%.9g" : "%.17g";
    atomic_file file(path);
    file.write(detail::concat("%%MatrixMarket matrix coordinate real general\n", at.rows, " ",
                              at.columns, " ", values.size(), "\n"));
    for (std::size_t k = 0; k < values.size(); ++k) {
        file.write(detail::concat(at.row_of[k] + 1, " ", at.column_of[k] + 1, " ",
                                  formatted(digits, values[k]), "\n"));
    }
    file.commit();
}

TESSEL_SPARSE_ONCE csr_matrix load_npz(const stream& s, const std::filesystem::path& path,
                                       const read_options& options) {
    using namespace detail;
    check_read_options("load_npz", s, options);
    return matrix_from("load_npz", s,
                       scipy_npz_reader(path, options.codec).read(options.max_extent),
                       options.type);
}

TESSEL_SPARSE_ONCE void save_npz(const std::filesystem::path& path, const csr_matrix& a,
                                 const compression& codec) {
    using namespace detail;
    const std::vector<index_t> shape{a.rows(), a.columns()};
    zip::writer archive(path, codec);
    const auto add = [&](const char* name, const ndarray& x) {
        const array_info info{x.type(), {x.size()}};
        const std::string header = npy_header(name, info);
        std::vector<std::byte> bytes(info.size_in_bytes());
        download_elements("save_npz", x, bytes.data(), x.type());
        archive.add(name, std::as_bytes(std::span(header)), bytes);
    };
    add("indices.npy", a.indices());
    add("indptr.npy", a.offsets());
    const std::string format = scipy_csr_format();
    archive.add("format.npy", std::as_bytes(std::span(format)), {});
    add("shape.npy", uploaded(a.stream(), "save_npz", shape));
    add("data.npy", a.values());
    archive.commit("");
}

} // namespace tessel::sparse::inline TESSEL_ARRAYS
