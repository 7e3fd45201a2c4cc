// Matrices whose size is known at compile time, for use inside kernels.
//
// Every loop is unrolled, and rows are exchanged by selection and not through a run-time index. The
// elements can therefore live in registers, and the threads of a warp do not diverge.
#pragma once

#include <tessel/core/math.hpp>
#include <tessel/core/view.hpp>

#include <concepts>
#include <type_traits>

#if defined(__CUDA_ARCH__)
#define TESSEL_UNROLL_FIXED _Pragma("unroll")
#elif defined(__CUDACC__)
#define TESSEL_UNROLL_FIXED
#else
#define TESSEL_UNROLL_FIXED _Pragma("GCC unroll 16")
#endif

namespace tessel::linalg {

template <std::floating_point T, int N>
struct fixed_lu;

/// A row-major aggregate: `fixed_matrix<float, 2, 2> a{{{1, 2}, {3, 4}}}`. Nothing here throws.
template <std::floating_point T, int Rows, int Columns = Rows>
struct fixed_matrix {
    static_assert(Rows >= 1 && Columns >= 1, "a fixed_matrix needs a row and a column");

    T values[Rows][Columns];

    /// The matrix whose element (i, j) is `element(i, j)`.
    TESSEL_FORWARDS_CALL
    template <class F>
    TESSEL_INLINE static fixed_matrix generate(const F& element) {
        fixed_matrix result;
        TESSEL_UNROLL_FIXED
        for (int i = 0; i < Rows; ++i) {
            TESSEL_UNROLL_FIXED
            for (int j = 0; j < Columns; ++j) result(i, j) = static_cast<T>(element(i, j));
        }
        return result;
    }

    TESSEL_INLINE static fixed_matrix identity() {
        return generate([](int i, int j) { return i == j ? 1 : 0; });
    }

    /// Item `index` of a view of [count, Rows, Columns] or, for a vector, of [count, Rows].
    template <class Element, int Rank, class Backend>
    TESSEL_INLINE static fixed_matrix load(const tensor_view<Element, Rank, Backend>& batch,
                                           index_t index) {
        return generate([&](int i, int j) { return element_of(batch, index, i, j); });
    }

    template <class Element, int Rank, class Backend>
    TESSEL_INLINE void store(const tensor_view<Element, Rank, Backend>& batch,
                             index_t index) const {
        TESSEL_UNROLL_FIXED
        for (int i = 0; i < Rows; ++i) {
            TESSEL_UNROLL_FIXED
            for (int j = 0; j < Columns; ++j)
                element_of(batch, index, i, j) = convert<Element>(values[i][j]);
        }
    }

    TESSEL_INLINE T& operator()(int i, int j) { return values[i][j]; }
    TESSEL_INLINE const T& operator()(int i, int j) const { return values[i][j]; }

    TESSEL_INLINE T& operator[](int i)
        requires(Columns == 1)
    {
        return values[i][0];
    }

    TESSEL_INLINE const T& operator[](int i) const
        requires(Columns == 1)
    {
        return values[i][0];
    }

    TESSEL_INLINE fixed_matrix<T, Columns, Rows> transposed() const {
        return fixed_matrix<T, Columns, Rows>::generate([&](int i, int j) { return values[j][i]; });
    }

    TESSEL_INLINE fixed_matrix operator+(const fixed_matrix& other) const {
        return generate([&](int i, int j) { return values[i][j] + other(i, j); });
    }

    TESSEL_INLINE fixed_matrix operator-(const fixed_matrix& other) const {
        return generate([&](int i, int j) { return values[i][j] - other(i, j); });
    }

    TESSEL_INLINE fixed_matrix operator*(T factor) const {
        return generate([&](int i, int j) { return values[i][j] * factor; });
    }

    TESSEL_INLINE fixed_matrix operator-() const { return *this * T{-1}; }
    TESSEL_INLINE friend fixed_matrix operator*(T factor, const fixed_matrix& a) {
        return a * factor;
    }

    /// The matrix product.
    template <int Width>
    TESSEL_INLINE fixed_matrix<T, Rows, Width>
    operator*(const fixed_matrix<T, Columns, Width>& other) const {
        return fixed_matrix<T, Rows, Width>::generate([&](int i, int j) {
            T sum = values[i][0] * other(0, j);
            TESSEL_UNROLL_FIXED
            for (int k = 1; k < Columns; ++k) sum += values[i][k] * other(k, j);
            return sum;
        });
    }

    /// Factors a square matrix, to solve with it more than once or to see whether it is singular.
    TESSEL_INLINE fixed_lu<T, Rows> lu() const {
        static_assert(Rows == Columns, "only a square matrix can be factored");
        return fixed_lu<T, Rows>(*this);
    }

    /// These two give infinities or NaN for a singular matrix.
    template <int Width>
    TESSEL_INLINE fixed_matrix<T, Rows, Width> solve(const fixed_matrix<T, Rows, Width>& b) const {
        return lu().solve(b);
    }
    TESSEL_INLINE fixed_matrix inverse() const { return solve(identity()); }

    TESSEL_INLINE T determinant() const { return lu().determinant(); }

    /// The lower triangular factor, from the lower triangle. Where the matrix stops being positive
    /// definite, the factor's diagonal stops being positive.
    TESSEL_INLINE fixed_matrix cholesky() const {
        static_assert(Rows == Columns, "only a square matrix can be factored");
        fixed_matrix l{};
        TESSEL_UNROLL_FIXED
        for (int j = 0; j < Rows; ++j) {
            TESSEL_UNROLL_FIXED
            for (int i = j; i < Rows; ++i) {
                T rest = values[i][j];
                TESSEL_UNROLL_FIXED
                for (int k = 0; k < j; ++k) rest -= l(i, k) * l(j, k);
                l(i, j) = i == j ? tessel::sqrt(rest) : rest / l(j, j);
            }
        }
        return l;
    }

private:
    template <class View>
    TESSEL_INLINE static auto& element_of(const View& batch, index_t index, int i,
                                          [[maybe_unused]] int j) {
        static_assert(View::rank == 3 || (View::rank == 2 && Columns == 1),
                      "a batch of matrices has three axes, and a batch of vectors two");
        if constexpr (View::rank == 3) {
            return batch(index, i, j);
        } else {
            return batch(index, i);
        }
    }
};

/// A column: `fixed_vector<float, 3> v{{{1}, {2}, {3}}}`, whose elements are `v[i]`.
template <std::floating_point T, int N>
using fixed_vector = fixed_matrix<T, N, 1>;

/// An LU factorisation with partial pivoting.
template <std::floating_point T, int N>
struct fixed_lu {
    fixed_matrix<T, N> factors; ///< U, and L without its diagonal of ones
    int pivots[N];              ///< step k exchanged rows k and `pivots[k]`
    int info = 0;               ///< 0, or the number of the first zero pivot, counted from 1

    TESSEL_INLINE explicit fixed_lu(const fixed_matrix<T, N>& a) : factors(a) {
        TESSEL_UNROLL_FIXED
        for (int k = 0; k < N; ++k) {
            pivots[k] = pivot_row(k);
            exchange_rows(factors, k);
            const bool is_zero = factors(k, k) == 0;
            info = info == 0 && is_zero ? k + 1 : info;
            const T pivot = select(is_zero, T{1}, factors(k, k));
            TESSEL_UNROLL_FIXED
            for (int i = k + 1; i < N; ++i) {
                factors(i, k) /= pivot;
                TESSEL_UNROLL_FIXED
                for (int j = k + 1; j < N; ++j) factors(i, j) -= factors(i, k) * factors(k, j);
            }
        }
    }

    template <int Width>
    TESSEL_INLINE fixed_matrix<T, N, Width> solve(fixed_matrix<T, N, Width> b) const {
        TESSEL_UNROLL_FIXED
        for (int k = 0; k < N; ++k) exchange_rows(b, k);
        TESSEL_UNROLL_FIXED
        for (int j = 0; j < Width; ++j) {
            TESSEL_UNROLL_FIXED
            for (int i = 1; i < N; ++i) {
                TESSEL_UNROLL_FIXED
                for (int k = 0; k < i; ++k) b(i, j) -= factors(i, k) * b(k, j);
            }
            TESSEL_UNROLL_FIXED
            for (int i = N - 1; i >= 0; --i) {
                TESSEL_UNROLL_FIXED
                for (int k = i + 1; k < N; ++k) b(i, j) -= factors(i, k) * b(k, j);
                b(i, j) /= factors(i, i);
            }
        }
        return b;
    }

    TESSEL_INLINE T determinant() const {
        T product = 1;
        TESSEL_UNROLL_FIXED
        for (int k = 0; k < N; ++k)
            product *= select(pivots[k] == k, factors(k, k), -factors(k, k));
        return product;
    }

private:
    /// Magnitudes are compared by their bits, so that a NaN is chosen and not taken for a zero.
    TESSEL_INLINE int pivot_row(int k) const {
        int row = k;
        auto largest = detail::to_bits(tessel::abs(factors(k, k)));
        TESSEL_UNROLL_FIXED
        for (int i = k + 1; i < N; ++i) {
            const auto magnitude = detail::to_bits(tessel::abs(factors(i, k)));
            row = magnitude > largest ? i : row;
            largest = magnitude > largest ? magnitude : largest;
        }
        return row;
    }

    template <int Width>
    TESSEL_INLINE void exchange_rows(fixed_matrix<T, N, Width>& m, int k) const {
        TESSEL_UNROLL_FIXED
        for (int i = k + 1; i < N; ++i) {
            TESSEL_UNROLL_FIXED
            for (int j = 0; j < Width; ++j) {
                const T upper = m(k, j);
                m(k, j) = select(pivots[k] == i, m(i, j), upper);
                m(i, j) = select(pivots[k] == i, upper, m(i, j));
            }
        }
    }
};

} // namespace tessel::linalg

#undef TESSEL_UNROLL_FIXED
