// Householder reductions of a symmetric matrix to tridiagonal form, and of any matrix to bidiagonal
// form.
//
// Each step multiplies the whole trailing matrix by a vector, so memory sets the pace, and blocking
// can hide at most half the work in a GEMM. Here a step's update waits for the next step's product
// instead, and the two share one pass over the matrix. Threads are dealt bands of rows in turn, and
// keep them from step to step, so that the matrix stays in their own caches.
#pragma once

#include <tessel/backend/cpu/linalg/spectral/arena.hpp>
#include <tessel/backend/cpu/linalg/team.hpp>
#include <tessel/core/branchless.hpp>

#include <cmath>
#include <limits>

namespace tessel::detail::host::inline TESSEL_BUILD::spectral {

/// The most reflections that are applied as one.
inline constexpr index_t largest_block = 64;

/// The reflections I - tau v v^T. Row j holds 1 in column j + shift, and then the rest of v. Before
/// that it holds zeros, from where the largest block that it may be in starts.
template <class T>
struct reflections {
    block<T> vectors;
    T* tau = nullptr;
    index_t shift = 0;
};

template <class T>
class reduction {
public:
    /// The matrix is multiplied by 2^-exponent, to keep squares in range.
    int exponent = 0;
    double* diagonal;
    double* off_diagonal;
    /// The reflections from the right, which take the matrix's place, and those from the left.
    reflections<T> right;
    reflections<T> left;

    /// For a matrix with no more rows than columns.
    TESSEL_OUTLINE reduction(arena& memory, index_t rows, index_t columns, bool is_symmetric)
        : diagonal(memory.take<double>(rows)), off_diagonal(memory.take<double>(rows)),
          right{memory.take<T>(rows, columns), memory.take<T>(rows), is_symmetric ? 1 : 0},
          a_(right.vectors), is_symmetric_(is_symmetric),
          products_(memory.take<T>(parts_for(rows, columns), columns)),
          vectors_(memory.take<T>(2, columns)) {
        if (!is_symmetric) left = {memory.take<T>(rows, rows), memory.take<T>(rows), 1};
    }

    /// Copies the matrix, of which a symmetric one gives its upper triangle, and reduces it. The
    /// bidiagonal is a lower one. Gives false if an element is not finite.
    TESSEL_OUTLINE bool run(const linalg::team<T>& team, const block<const T>& source) {
        threads_ = team.threads;
        load_matrix(team.member(0), source);
        if (!bring_into_range()) return false;
        clear_with_padding(vectors_);
        is_symmetric_ ? tridiagonalize() : bidiagonalize();
        return true;
    }

private:
    using pass_fn = void (*)(const fused_pass<T>*, index_t, index_t, T*);

    column_range columns_from(index_t first) const {
        return column_range::covering(first, a_.columns);
    }

    column_range held_in_row(index_t i) const { return columns_from(is_symmetric_ ? i : 0); }

    T dot(const T* x, const T* y, column_range columns) const {
        T result;
        dot_(&result, x, y, columns);
        return result;
    }

    void load_matrix(const linalg::worker<T>& worker, const block<const T>& source) const {
        const index_t padded = columns_from(0).end;
        for (index_t first = 0; first < a_.rows; first += band) {
            const index_t rows = std::min(band, a_.rows - first);
            const index_t column = held_in_row(first).begin;
            worker.copy(a_.part(first, column, rows, a_.columns - column),
                        source.part(first, column, rows, a_.columns - column));
            for (index_t i = first; i < first + rows; ++i) {
                std::fill(a_.row(i) + a_.columns, a_.row(i) + padded, T{});
                for (index_t j = first; is_symmetric_ && j < i; ++j) a_(i, j) = a_(j, i);
            }
        }
        for (index_t i = a_.rows; i % row_group != 0; ++i) std::fill_n(a_.row(i), padded, T{});
    }

    T sum_of_squares() const {
        T sum = 0;
        for (index_t i = 0; i < a_.rows; ++i) sum += dot(a_.row(i), a_.row(i), held_in_row(i));
        return sum;
    }

    bool bring_into_range() {
        T squares = sum_of_squares();
        if (is_nan(squares)) return false;
        exponent = 0;
        if (squares < T(1e-6) || squares > T(1e20)) {
            T largest = 0;
            for_each_held([&](T x) { largest = std::max(largest, std::abs(x)); });
            if (!is_finite(largest)) return false;
            std::frexp(largest, &exponent);
            // One factor might itself be out of range.
            const T factors[] = {std::ldexp(T(1), -exponent / 2),
                                 std::ldexp(T(1), exponent / 2 - exponent)};
            for_each_held([&](T& x) { x = x * factors[0] * factors[1]; });
            squares = sum_of_squares();
        }
        constexpr T epsilon = std::numeric_limits<T>::epsilon();
        negligible_squares_ = squares * (epsilon * epsilon * epsilon * epsilon);
        return true;
    }

    template <class Body>
    void for_each_held(const Body& body) const {
        for (index_t i = 0; i < a_.rows; ++i) {
            for (index_t j = held_in_row(i).begin; j < a_.columns; ++j) body(a_(i, j));
        }
    }

    struct reflected {
        T pivot; // what the reflection leaves in the pivot's place
        T scale; // of the other elements, on their way into v
    };

    /// Turns row j of `set` into the reflection that clears what follows its pivot. A remainder far
    /// below the rounding errors is dropped, before it can sink into slow subnormal numbers.
    reflected make_reflection(const reflections<T>& set, index_t j) const {
        T* const x = set.vectors.row(j);
        const index_t pivot = j + set.shift;
        const column_range columns = column_range::covering(j, set.vectors.columns);
        const T alpha = x[pivot];
        std::fill(x + round_down(j, largest_block), x + pivot + 1, T{});
        const T squares = dot(x, x, columns);
        reflected result{alpha, 0};
        set.tau[j] = 0;
        if (squares > negligible_squares_) {
            const T beta = -std::copysign(std::sqrt(alpha * alpha + squares), alpha);
            result = {beta, 1 / (alpha - beta)};
            set.tau[j] = (beta - alpha) / beta;
        }
        combine_(x, result.scale, x, 0, x, columns);
        x[pivot] = 1;
        return result;
    }

    /// Applies the pending update to row j, which then leaves the trailing matrix.
    void finish_row(const fused_pass<T>& pass, index_t j) const {
        for (int i = 0; i < 2; ++i)
            combine_(a_.row(j), 1, a_.row(j), -pass.left[i][j], pass.right[i], columns_from(j));
    }

    /// How many partial products a pass makes. It follows the shape, and not the number of threads.
    index_t parts_for(index_t rows, index_t columns) const {
        constexpr index_t least_shared_bytes = 512 << 10;
        constexpr index_t most_parts = 16;
        index_t bytes = rows * columns * index_t{sizeof(T)} / (is_symmetric_ ? 2 : 1);
        index_t parts = 1;
        for (; bytes >= least_shared_bytes && parts < most_parts; bytes /= 4) parts *= 2;
        return parts;
    }

    /// Runs the pass that follows step j, and gives its product.
    const T* run_pass(pass_fn kernel, const fused_pass<T>& pass, index_t j) const {
        const column_range columns = columns_from(j);
        const index_t parts = parts_for(a_.rows - j, a_.columns - j);
        const index_t first = round_down(pass.first_row, row_group);
        const auto run_part = [&](index_t part, int) {
            T* const product = products_.row(part);
            std::fill(product + columns.begin, product + columns.end, T{});
            if (parts == 1) return kernel(&pass, first, a_.rows, product);
            constexpr index_t dealt = 32;
            for (index_t row = part * dealt; row < a_.rows; row += parts * dealt)
                kernel(&pass, std::max(row, first), std::min(row + dealt, a_.rows), product);
        };
        parts == 1 ? run_part(0, 0) : parallel_tasks(parts, threads_, run_part);
        for (index_t part = 1; part < parts; ++part)
            combine_(products_.data, 1, products_.data, 1, products_.row(part), columns);
        return products_.data;
    }

    /// A step turns A into A - v w^T - w v^T.
    void tridiagonalize() {
        const index_t n = a_.rows;
        const auto kernel = best_kernel<symmetric_pass<T>>();
        T* const w = vectors_.row(0);
        fused_pass<T> pass{a_.data, a_.row_stride, 0, columns_from(0).end, {w, w}, {w, w}, nullptr};
        for (index_t j = 0;; ++j) {
            finish_row(pass, j);
            diagonal[j] = a_(j, j);
            if (j + 1 == n) break;
            off_diagonal[j] = make_reflection(right, j).pivot;
            pass.first_row = j + 1;
            pass.v = a_.row(j);
            const T* const product = run_pass(kernel, pass, j);
            const column_range columns = columns_from(j);
            const T tau = right.tau[j];
            const T along_v = tau * tau / 2 * dot(product, pass.v, columns);
            combine_(w, tau, product, -along_v, pass.v, columns);
            pass.left[0] = pass.right[1] = pass.v;
        }
    }

    /// A step reflects by v from the right and by u from the left, which turns A into
    /// A - y v^T - u z^T.
    void bidiagonalize() {
        const index_t n = a_.rows;
        const auto kernel = best_kernel<rectangular_pass<T>>();
        T* const y = vectors_.row(0);
        T* const z = vectors_.row(1);
        fused_pass<T> pass{a_.data, a_.row_stride, 0, columns_from(0).end, {y, y}, {z, z}, nullptr};
        pass.row_products = y;
        for (index_t j = 0;; ++j) {
            finish_row(pass, j);
            diagonal[j] = make_reflection(right, j).pivot;
            if (j + 1 == n) break;
            const column_range rows = column_range::covering(j, n);
            const column_range columns = columns_from(j);
            pass.first_row = j + 1;
            pass.v = a_.row(j);
            pass.tau = right.tau[j];
            pass.next_column = left.vectors.row(j);
            std::fill(pass.next_column + n, pass.next_column + rows.end, T{});
            const T* const product = run_pass(kernel, pass, j);
            const reflected column = make_reflection(left, j);
            off_diagonal[j] = column.pivot;
            const T* const u = pass.left[1] = pass.next_column;
            const T* const v = pass.right[0] = pass.v;
            const T tau = left.tau[j];
            combine_(z, 1, a_.row(j + 1), column.scale, product, columns);
            combine_(z, tau, z, -tau * dot(u, y, rows), v, columns);
        }
    }

    block<T> a_;
    bool is_symmetric_;
    block<T> products_;
    block<T> vectors_; // they start as zeros, so that the first step has no update to apply
    int threads_ = 1;
    T negligible_squares_ = 0;
    void (*dot_)(T*, const T*, const T*, column_range) = best_kernel<dot_rows<T>>();
    void (*combine_)(T*, T, const T*, T, const T*, column_range) = best_kernel<combine_rows<T>>();
};

} // namespace tessel::detail::host::inline TESSEL_BUILD::spectral
