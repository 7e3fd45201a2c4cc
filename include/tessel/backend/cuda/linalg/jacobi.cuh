// Eigenvalues and singular values of small matrices by the two-sided Jacobi method, with a thread
// for each matrix. cuSOLVER would take a call, and a wait, for each.
//
// The matrices are interleaved in scratch, so that a warp's accesses are coalesced. U and V are
// products of rotations, and so stay orthogonal at any rank.
#pragma once

#include <tessel/backend/cuda/linalg/batches.cuh>
#include <tessel/backend/shared/spectral.hpp>
#include <tessel/core/branchless.hpp>

#include <limits>

namespace tessel::detail::gpu::inline TESSEL_BUILD::solvers {

/// One thread is slow, so larger matrices need a large batch. The bounds have not been measured on
/// a GPU.
inline bool suits_jacobi(index_t batches, index_t rows) {
    return rows <= 8 || (rows <= 32 && batches >= 64);
}

/// One thread's matrix in scratch. One that is not wanted has no columns, and so ignores rotations.
template <class T>
struct interleaved {
    T* data;
    int rows, columns;
    index_t row_stride, column_stride;

    __device__ T& operator()(int i, int j) const {
        return data[i * row_stride + j * column_stride];
    }
    __device__ interleaved transposed() const {
        return {data, columns, rows, column_stride, row_stride};
    }

    __device__ void set_identity() const {
        for (int i = 0; i < rows * columns; ++i) (*this)(0, i) = T(i % (columns + 1) == 0);
    }
};

template <class T>
struct plane_rotation {
    T cosine = 1, sine = 0;

    /// The one that takes (x, y) to the first axis.
    __device__ static plane_rotation along(T x, T y) {
        constexpr T negligible = sizeof(T) == 4 ? T(1e-15) : T(1e-100); // its square is in range
        const T length = ::sqrt(x * x + y * y);
        return length > negligible ? plane_rotation{x / length, y / length} : plane_rotation{};
    }

    __device__ plane_rotation then(const plane_rotation& next) const {
        return {cosine * next.cosine - sine * next.sine, sine * next.cosine + cosine * next.sine};
    }

    __device__ void apply(T& x, T& y) const {
        const T first = x;
        x = cosine * first + sine * y;
        y = cosine * y - sine * first;
    }

    __device__ void apply_to_rows(const interleaved<T>& a, int p, int q) const {
#pragma unroll 1
        for (int j = 0; j < a.columns; ++j) apply(a(p, j), a(q, j));
    }
};

template <class T>
class jacobi {
public:
    /// The elements of scratch that one matrix takes.
    static index_t scratch_for(const svd_problem<T>& p) {
        return p.m * p.n + (p.u != nullptr ? p.m * p.m : 0) + (p.vh != nullptr ? p.n * p.n : 0);
    }

    jacobi(const svd_problem<T>& p, bool is_svd, T* scratch)
        : p_(p), is_svd_(is_svd), scratch_(scratch) {}

    __device__ void operator()(index_t batch) const {
        const int m = static_cast<int>(p_.m);
        const int n = static_cast<int>(p_.n);
        T* next = scratch_ + batch;
        const auto take = [&](int rows, int columns) {
            const interleaved<T> taken{next, rows, columns, columns * p_.batches, p_.batches};
            next += rows * taken.row_stride;
            return taken;
        };
        const interleaved<T> a = take(m, n);
        const interleaved<T> ut = take(m, p_.u != nullptr ? m : 0);
        const interleaved<T> vt = take(n, p_.vh != nullptr ? n : 0);
        ut.set_identity();
        vt.set_identity();
        int exponent = 0;
        const bool is_valid = load(a, batch, exponent);
        if (is_valid) diagonalize(a, ut, vt);

        // Each value finds its own place in the order. The columns of U beyond n keep theirs.
        const T one = is_valid ? T(1) : T(NAN);
        const auto key = [&](int i) { return is_svd_ ? -::fabs(a(i, i)) : a(i, i); };
        for (int i = 0; i < n || i < p_.u_columns; ++i) {
            int place = i;
            T sign = one;
            if (i < n) {
                for (int j = 0; is_valid && j < n; ++j)
                    place += j < i ? -int{key(j) > key(i)} : int{key(j) < key(i)};
                if (is_svd_) sign = ::copysign(one, a(i, i));
                p_.values[batch * n + place] = ::ldexp(sign * a(i, i), exponent);
                for (int j = 0; j < vt.columns; ++j)
                    p_.vh[(batch * n + place) * n + j] = one * vt(i, j);
            }
            for (int j = 0; j < ut.columns; ++j)
                p_.u[(batch * m + j) * p_.u_columns + place] = sign * ut(i, j);
        }
    }

private:
    static constexpr T epsilon = std::numeric_limits<T>::epsilon();

    /// Copies the matrix, divided by 2^exponent to bring it near 1. Gives whether it is finite.
    __device__ bool load(const interleaved<T>& a, index_t batch, int& exponent) const {
        T largest = 0;
        for (int i = 0; i < a.rows; ++i) {
            for (int j = 0; j < a.columns; ++j) {
                a(i, j) =
                    is_svd_ || j <= i ? element(p_.a, batch, i, j) : element(p_.a, batch, j, i);
                largest = maximum(largest, ::fabs(a(i, j)));
            }
        }
        if (!is_finite(largest)) return false;
        ::frexp(largest, &exponent);
        for (int i = 0; i < a.rows * a.columns; ++i) a(0, i) = ::ldexp(a(0, i), -exponent);
        return true;
    }

    __device__ void diagonalize(const interleaved<T>& a, const interleaved<T>& ut,
                                const interleaved<T>& vt) const {
        using rotation = plane_rotation<T>;
        // A tall matrix is first reduced to the square R of its QR.
        for (int p = 0; a.rows > a.columns && p < a.columns; ++p) {
            for (int q = p + 1; q < a.rows; ++q) {
                const rotation left = rotation::along(a(p, p), a(q, p));
                left.apply_to_rows(a, p, q);
                left.apply_to_rows(ut, p, q);
            }
        }
        constexpr int most_sweeps = 60; // it takes fewer than ten as a rule
        bool has_rotated = true;
        for (int sweep = 0; has_rotated && sweep < most_sweeps; ++sweep) {
            has_rotated = false;
            for (int p = 0; p < a.columns; ++p) {
                for (int q = p + 1; q < a.columns; ++q) {
                    T pp = a(p, p), pq = a(p, q), qp = a(q, p), qq = a(q, q);
                    if (::fabs(pq) + ::fabs(qp) <= epsilon / 2) continue;
                    has_rotated = true;
                    // One rotation makes the pair symmetric, and another then makes it diagonal.
                    const rotation first = is_svd_ ? rotation::along(pp + qq, qp - pq) : rotation{};
                    first.apply(pp, qp);
                    first.apply(pq, qq);
                    const T gap = pp - qq;
                    const T twice = pq + qp;
                    const rotation right = rotation::along(
                        ::fabs(gap) + ::sqrt(gap * gap + twice * twice), gap < 0 ? -twice : twice);
                    const rotation left = first.then(right);
                    left.apply_to_rows(a, p, q);
                    left.apply_to_rows(ut, p, q);
                    right.apply_to_rows(a.transposed(), p, q);
                    right.apply_to_rows(vt, p, q);
                    a(p, q) = a(q, p) = 0;
                }
            }
        }
    }

    svd_problem<T> p_;
    bool is_svd_;
    T* scratch_;
};

template <class T>
void decompose_by_jacobi(queue& q, const svd_problem<T>& p, bool is_svd) {
    const temporary<T> scratch(q, p.batches * jacobi<T>::scratch_for(p));
    for_each_index(q, dims<1>{p.batches}, 1, jacobi<T>(p, is_svd, scratch.data()));
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD::solvers
