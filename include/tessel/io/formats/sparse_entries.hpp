// The entries of a sparse matrix on the host: as files list them, and sorted into rows.
#pragma once

#include <tessel/core/dtype.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace tessel::detail {

/// Rows, columns and entries are counted in 32 bits.
inline constexpr index_t most_sparse_entries = INT32_MAX;

/// Positions inside the matrix, in any order. They may repeat.
struct sparse_positions {
    index_t rows = 0;
    index_t columns = 0;
    std::vector<std::int32_t> row_of = {};
    std::vector<std::int32_t> column_of = {};

    void add(index_t row, index_t column) {
        row_of.push_back(static_cast<std::int32_t>(row));
        column_of.push_back(static_cast<std::int32_t>(column));
    }
};

struct sparse_entries : sparse_positions {
    std::vector<double> values = {};
    dtype type = dtype::f64; ///< the type that suits the values

    void add_entry(index_t row, index_t column, double value) {
        add(row, column);
        values.push_back(value);
    }
};

/// The distinct positions, sorted by row and then by column.
struct compressed_rows {
    std::vector<std::int32_t> offsets;
    std::vector<std::int32_t> indices;
    std::vector<std::int32_t> entry_of; ///< for each given position, the entry that it became

    explicit compressed_rows(const sparse_positions& given)
        : offsets(static_cast<std::size_t>(given.rows) + 1), entry_of(given.row_of.size()) {
        // A counting sort by row. It leaves in each offset the end of its row.
        for (const std::int32_t row : given.row_of) ++offsets[row + 1];
        std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
        std::vector<std::uint64_t> keys(entry_of.size()); // the column, and below it the position
        for (std::size_t i = 0; i < keys.size(); ++i)
            keys[offsets[given.row_of[i]]++] = std::uint64_t(given.column_of[i]) << 32 | i;

        indices.reserve(keys.size());
        auto first = keys.begin();
        for (index_t row = 0; row < given.rows; ++row) {
            const auto last = keys.begin() + std::exchange(offsets[row], count());
            std::sort(first, last);
            for (; first != last; ++first) {
                const auto column = static_cast<std::int32_t>(*first >> 32);
                if (count() == offsets[row] || indices.back() != column) indices.push_back(column);
                entry_of[*first & UINT32_MAX] = count() - 1;
            }
        }
        offsets.back() = count();
    }

    std::int32_t count() const { return static_cast<std::int32_t>(indices.size()); }
};

} // namespace tessel::detail
