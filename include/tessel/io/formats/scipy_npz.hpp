// The archives of scipy.sparse.save_npz: a matrix's arrays, its shape, and the name of its format.
#pragma once

#include <tessel/io/array_file.hpp>
#include <tessel/io/formats/npy.hpp>
#include <tessel/io/formats/sparse_entries.hpp>
#include <tessel/io/formats/zip.hpp>

namespace tessel::detail {

class scipy_npz_reader {
public:
    scipy_npz_reader(const std::filesystem::path& path, const compression& codec)
        : format_(read_format(std::make_shared<const input_file>(path), codec)),
          file_(path, codec) {}

    sparse_entries read(index_t max_extent) && {
        const std::vector<index_t> shape = integers("shape");
        const index_t most = (std::min)(max_extent, most_sparse_entries);
        if (shape.size() != 2 || shape[0] < 0 || shape[1] < 0)
            refuse("the shape ", shape_text(shape), " is not that of a matrix");
        if (shape[0] > most || shape[1] > most)
            refuse("the shape ", shape_text(shape), " is over the limit of ", most,
                   " rows or columns; see max_extent");
        found_.rows = shape[0];
        found_.columns = shape[1];

        const array data = file_.read("data");
        if (is_complex(data.type)) refuse("complex matrices are not supported");
        if (data.size() > most_sparse_entries)
            refuse("the matrix is over the limit of ", most_sparse_entries, " entries");
        if (data.type == dtype::f32) found_.type = dtype::f32;
        values_ = data.values<double>();

        const std::size_t rank = format_ == "bsr" ? 3 : format_ == "dia" ? 2 : 1;
        if (data.shape.size() != rank)
            refuse("\"data\" of the format ", excerpt(format_), " cannot be ", array_info(data));
        if (format_ == "csr" || format_ == "csc") {
            read_blocks(data.shape[0], 1, 1);
        } else if (format_ == "bsr") {
            read_blocks(data.shape[0], data.shape[1], data.shape[2]);
        } else if (format_ == "coo") {
            read_coordinates();
        } else if (format_ == "dia") {
            read_diagonals(data.shape[0], data.shape[1]);
        } else {
            refuse("the format ", excerpt(format_), " is unknown");
        }
        return std::move(found_);
    }

private:
    /// The format is an array of one string, which `array_file` does not read.
    static std::string read_format(const shared_file& file, const compression& codec) {
        for (const auto& [offset, m] : zip::read_directory(*file).members) {
            if (m.name != "format.npy") continue;
            const bool is_packed = m.method == zip::deflated;
            if (is_packed && codec.unpacker == nullptr)
                file->refuse("this is compressed; include <tessel/io/zlib.hpp>, link tessel::zlib, "
                             "and pass {.codec = ts::zlib()}");
            part_reader in({file, zip::data_offset(*file, m), m.packed_bytes,
                            is_packed ? packing::deflate : packing::none},
                           codec, file->name());
            stored_array header;
            read_npy_header(in, header);
            std::string name(16, '\0');
            name.resize(in.read_some(std::as_writable_bytes(std::span(name))));
            std::erase(name, '\0'); // old files have it in UTF-32
            return name;
        }
        file->refuse("it has no \"format\", so scipy.sparse.save_npz did not write it");
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<io_error>(file_.path(), parts...);
    }

    /// A negative `count` takes any number of them.
    std::vector<index_t> integers(const char* name, index_t count = -1) const {
        const array_info& info = file_.info(name);
        if (!is_integer(info.type) || (count >= 0 && info.size() != count))
            refuse(excerpt(name), " must hold ", count >= 0 ? concat(count, " ") : "",
                   "integers, but is ", info);
        try {
            return file_.read(name).values<index_t>();
        } catch (const invalid_argument& beyond_int64) {
            throw io_error(beyond_int64.what());
        }
    }

    index_t within(const char* name, index_t index, index_t count) const {
        if (index < 0 || index >= count)
            refuse(excerpt(name), " holds ", index, ", which is outside [0, ", count, ")");
        return index;
    }

    void read_blocks(index_t count, index_t height, index_t width) {
        if (height == 0 || width == 0 || found_.rows % height != 0 || found_.columns % width != 0)
            refuse("blocks of ", height, " by ", width, " do not tile the matrix");
        const bool by_columns = format_ == "csc";
        const index_t outer = by_columns ? found_.columns : found_.rows / height;
        const index_t inner = by_columns ? found_.rows : found_.columns / width;
        const std::vector<index_t> offsets = integers("indptr", outer + 1);
        const std::vector<index_t> indices = integers("indices", count);
        if (offsets[0] != 0 || offsets.back() > count ||
            !std::is_sorted(offsets.begin(), offsets.end()))
            refuse("\"indptr\" must rise from 0 to at most ", count);
        for (index_t i = 0, next = 0; i < outer; ++i) {
            for (index_t k = offsets[i]; k < offsets[i + 1]; ++k) {
                const index_t j = within("indices", indices[k], inner);
                for (index_t e = 0; e < height * width; ++e) {
                    found_.add_entry((by_columns ? j : i) * height + e / width,
                                     (by_columns ? i : j) * width + e % width, values_[next++]);
                }
            }
        }
    }

    void read_coordinates() {
        const index_t count = std::ssize(values_);
        const std::vector<index_t> rows = integers("row", count);
        const std::vector<index_t> columns = integers("col", count);
        for (index_t k = 0; k < count; ++k) {
            found_.add_entry(within("row", rows[k], found_.rows),
                             within("col", columns[k], found_.columns), values_[k]);
        }
    }

    /// Element j of a diagonal lies in column j. Zeros are padding, and SciPy drops them too.
    void read_diagonals(index_t count, index_t length) {
        for (index_t k = 0; const index_t offset : integers("offsets", count)) {
            for (index_t j = 0; j < length; ++j, ++k) {
                if (j < found_.columns && offset <= j && offset > j - found_.rows &&
                    values_[k] != 0)
                    found_.add_entry(j - offset, j, values_[k]);
            }
        }
    }

    std::string format_;
    array_file file_;
    std::vector<double> values_;
    sparse_entries found_;
};

/// The member that names the format: NumPy's header for one string of three bytes, and "csr".
inline std::string scipy_csr_format() {
    std::string header = npy_header("format", {dtype::u8, {}});
    return header.replace(header.find("|u1"), 3, "|S3") + "csr";
}

} // namespace tessel::detail
