// LU with partial pivoting of a tall block of at most 16 columns, by Crout's method.
//
// The block is column-major, so vectors run down its columns. Step j brings column j up to date
// while it looks for the pivot, and then finishes row j of U. A finished row moves to a small
// square of its own and leaves zeros behind, so every sweep covers whole, aligned vectors with no
// mask.
#pragma once

#include <tessel/backend/cpu/linalg/triangular.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::linalg {

template <class T>
struct lu_leaf {
    /// A sweep takes four vectors at a time, so the columns are padded with zeros to this unit.
    static constexpr index_t row_unit = 4 * per_cache_line<T>;

    block<T> columns;     // a row for each column of the block
    T* top;               // receives the first rows of the factors, `leaf_size` apart
    std::int32_t* pivots; // counted from the block's first row

    template <class Isa>
    TESSEL_HOST_INLINE static void run(lu_leaf self) {
        const index_t height = self.columns.columns;
        for (index_t j = 0; j < self.columns.rows; ++j) {
            index_t pivot = self.template update_column<Isa>(j);
            if (pivot < j || pivot >= height) pivot = j; // infinities can turn the zeros into NaN
            self.pivots[j] = static_cast<std::int32_t>(pivot);
            for (index_t k = 0; k < self.columns.rows; ++k) {
                T* const column = self.columns.row(k);
                self.top[j * leaf_size + k] = column[pivot];
                column[pivot] = column[j];
                column[j] = 0;
            }
            self.template divide_column<Isa>(j, self.top[j * leaf_size + j]);
            self.template finish_row<Isa>(j);
        }
    }

private:
    using word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

    /// Gives the first row of the greatest magnitude. Magnitudes are compared as integers, by which
    /// NaN is the greatest and so cannot pass for a zero pivot.
    template <class Isa>
    TESSEL_HOST_INLINE index_t update_column(index_t j) const {
        using words = vec<Isa, word>;
        constexpr int n = lanes<Isa, T>;
        constexpr word all_but_sign = std::numeric_limits<word>::max();
        words greatest{};
        words found_at{};
        for (index_t i = 0; i < columns.columns; i += 4 * n) {
            vec<Isa, T> sums[4];
            TESSEL_UNROLL
            for (int v = 0; v < 4; ++v) load<Isa>(sums[v], columns.row(j) + i + v * n);
            for (index_t k = 0; k < j; ++k) {
                TESSEL_UNROLL
                for (int v = 0; v < 4; ++v) {
                    vec<Isa, T> multipliers;
                    load<Isa>(multipliers, columns.row(k) + i + v * n);
                    sums[v] -= multipliers * top[k * leaf_size + j];
                }
            }
            TESSEL_UNROLL
            for (int v = 0; v < 4; ++v) {
                store<Isa>(columns.row(j) + i + v * n, sums[v]);
                const words magnitude = reinterpret_cast<words>(sums[v]) & all_but_sign;
                const words is_greater = (greatest - magnitude) >> (8 * sizeof(word) - 1);
                greatest ^= (greatest ^ magnitude) & is_greater;
                found_at ^= (found_at ^ static_cast<word>(i + v * n)) & is_greater;
            }
        }
        word most = 0;
        word row = all_but_sign;
        for (int lane = 0; lane < n; ++lane) most = std::max<word>(most, greatest[lane]);
        for (int lane = 0; lane < n; ++lane) {
            const word unless_most = greatest[lane] == most ? 0 : all_but_sign;
            row = std::min<word>(row, (found_at[lane] + lane) | unless_most);
        }
        return row;
    }

    template <class Isa>
    TESSEL_HOST_INLINE void divide_column(index_t j, T pivot) const {
        if (pivot == 0) return; // and so is the whole column
        T* const column = columns.row(j);
        if (!has_reciprocal(pivot)) {
            for (index_t i = j + 1; i < columns.columns; ++i) column[i] /= pivot;
            return;
        }
        const T reciprocal = 1 / pivot;
        for (index_t i = 0; i < columns.columns; i += lanes<Isa, T>) {
            vec<Isa, T> x;
            load<Isa>(x, column + i);
            store<Isa>(column + i, x * reciprocal);
        }
    }

    /// Eliminates from the part of row j that lies right of the diagonal.
    template <class Isa>
    TESSEL_HOST_INLINE void finish_row(index_t j) const {
        constexpr int n = lanes<Isa, T>;
        T* const row = top + j * leaf_size;
        for (index_t first = (j + 1) / n * n; first < columns.rows; first += n) {
            vec<Isa, T> before;
            load<Isa>(before, row + first);
            vec<Isa, T> sums = before;
            for (index_t k = 0; k < j; ++k) {
                vec<Isa, T> above;
                load<Isa>(above, top + k * leaf_size + first);
                sums -= row[k] * above;
            }
            replace_first<Isa, T>(std::max<index_t>(j + 1 - first, 0), sums, before);
            store<Isa>(row + first, sums);
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::linalg
