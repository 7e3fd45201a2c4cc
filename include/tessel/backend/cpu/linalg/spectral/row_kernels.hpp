// The SIMD kernels of the Householder reductions. They work on rows of scratch that are padded with
// zeros to a multiple of `band` elements, and on four rows at a time, so none of them has a tail.
#pragma once

#include <tessel/backend/cpu/simd/vector.hpp>

namespace tessel::detail::host::inline TESSEL_BUILD::spectral {

/// A whole number of the widest vectors.
inline constexpr index_t band = 16;
inline constexpr int row_group = 4;

constexpr index_t round_down(index_t count, index_t unit) { return count / unit * unit; }

/// The columns that a kernel works on.
struct column_range {
    index_t begin, end;

    /// Whole bands that cover the columns from `first` up to `count`.
    static column_range covering(index_t first, index_t count) {
        return {round_down(first, band), round_up(count, band)};
    }
};

template <class T>
struct dot_rows {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(T* result, const T* x, const T* y, column_range columns) {
        vec<Isa, T> sum{};
        for (index_t j = columns.begin; j < columns.end; j += lanes<Isa, T>) {
            vec<Isa, T> xs;
            vec<Isa, T> ys;
            load<Isa>(xs, x + j);
            load<Isa>(ys, y + j);
            sum += xs * ys;
        }
        *result = horizontal_sum<T, lanes<Isa, T>>(sum);
    }
};

/// to = a x + b y, where `to` may be x or y.
template <class T>
struct combine_rows {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(T* to, T a, const T* x, T b, const T* y,
                                       column_range columns) {
        for (index_t j = columns.begin; j < columns.end; j += lanes<Isa, T>) {
            vec<Isa, T> xs;
            vec<Isa, T> ys;
            load<Isa>(xs, x + j);
            load<Isa>(ys, y + j);
            store<Isa>(to + j, a * xs + b * ys);
        }
    }
};

/// One pass over the trailing matrix. It subtracts the last step's update, which has rank 2, and
/// multiplies by this step's reflector v while the elements are still in registers.
template <class T>
struct fused_pass {
    T* a;
    index_t stride;
    index_t first_row, columns;
    // The update is the sum of left[i] right[i]^T. Rows before the first are finished, and keep out
    // of it. Finished columns may hold anything finite, as v is 0 there.
    const T* left[2];
    const T* right[2];
    const T* v;
    // The rest is only for the bidiagonal reduction.
    T tau = 0;
    T* row_products = nullptr; // may be left[0]
    T* next_column = nullptr;
};

/// Updates four rows and adds to their products with v. If `Mirrors`, it also adds what their
/// mirror images below the diagonal contribute to the product.
template <class Isa, bool Mirrors, class T>
TESSEL_HOST_INLINE void update_rows(const fused_pass<T>& p, index_t row, index_t begin, index_t end,
                                    vec<Isa, T> (&sums)[row_group], T* product) {
    T* const rows = p.a + row * p.stride;
    const index_t stride = p.stride;
    const T* const vectors[3] = {p.right[0], p.right[1], p.v};
    T factors[row_group][3];
    TESSEL_UNROLL
    for (int r = 0; r < row_group; ++r) {
        const bool is_active = row + r >= p.first_row;
        factors[r][0] = is_active ? p.left[0][row + r] : 0;
        factors[r][1] = is_active ? p.left[1][row + r] : 0;
        factors[r][2] = Mirrors ? p.v[row + r] : 0;
    }
    for (index_t j = begin; j < end; j += lanes<Isa, T>) {
        vec<Isa, T> parts[3];
        vec<Isa, T> mirrored{};
        TESSEL_UNROLL
        for (int i = 0; i < 3; ++i) load<Isa>(parts[i], vectors[i] + j);
        if constexpr (Mirrors) load<Isa>(mirrored, product + j);
        TESSEL_UNROLL
        for (int r = 0; r < row_group; ++r) {
            vec<Isa, T> x;
            load<Isa>(x, rows + r * stride + j);
            x = x - factors[r][0] * parts[0] - factors[r][1] * parts[1];
            store<Isa>(rows + r * stride + j, x);
            sums[r] += x * parts[2];
            if constexpr (Mirrors) mirrored += x * factors[r][2];
        }
        if constexpr (Mirrors) store<Isa>(product + j, mirrored);
    }
}

/// Adds these rows' share of A v to `product`. A is symmetric, and is held as its upper triangle
/// and the whole of each square on its diagonal, so that every row starts with a full vector.
template <class T>
struct symmetric_pass {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const fused_pass<T>* p, index_t begin, index_t end,
                                       T* product) {
        constexpr index_t square = std::max(lanes<Isa, T>, row_group);
        for (index_t row = begin; row < end; row += row_group) {
            const index_t diagonal = round_down(row, square);
            vec<Isa, T> sums[row_group] = {};
            update_rows<Isa, false>(*p, row, diagonal, diagonal + square, sums, product);
            update_rows<Isa, true>(*p, row, diagonal + square, p->columns, sums, product);
            TESSEL_UNROLL
            for (int r = 0; r < row_group; ++r)
                product[row + r] += horizontal_sum<T, lanes<Isa, T>>(sums[r]);
        }
    }
};

/// Computes tau A v. That gives c, the column that the next reflector clears, so while the
/// rows are in L1 it also adds their share of c^T A to `product`, leaving out c's first element.
template <class T>
struct rectangular_pass {
    template <class Isa>
    TESSEL_HOST_INLINE static void run(const fused_pass<T>* p, index_t begin, index_t end,
                                       T* product) {
        const index_t pivot = p->first_row - 1;
        const index_t first = round_down(pivot, lanes<Isa, T>);
        const index_t columns = p->columns;
        const index_t stride = p->stride;
        for (index_t row = begin; row < end; row += row_group) {
            const T* const rows = p->a + row * stride;
            vec<Isa, T> sums[row_group] = {};
            update_rows<Isa, false>(*p, row, first, columns, sums, product);
            T weights[row_group] = {};
            TESSEL_UNROLL
            for (int r = 0; r < row_group; ++r) {
                if (row + r <= pivot) continue;
                const T amount = p->tau * horizontal_sum<T, lanes<Isa, T>>(sums[r]);
                const T element = rows[r * stride + pivot] - amount;
                p->row_products[row + r] = amount;
                p->next_column[row + r] = element;
                if (row + r > p->first_row) weights[r] = element;
            }
            for (index_t j = first; j < columns; j += lanes<Isa, T>) {
                vec<Isa, T> sum;
                load<Isa>(sum, product + j);
                TESSEL_UNROLL
                for (int r = 0; r < row_group; ++r) {
                    vec<Isa, T> x;
                    load<Isa>(x, rows + r * stride + j);
                    sum += weights[r] * x;
                }
                store<Isa>(product + j, sum);
            }
        }
    }
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::spectral
