// The interface to cuSOLVER. It is virtual, so the kernels and the compiled library neither include
// nor link cuSOLVER, and a program that does can still install it. It follows LAPACK: matrices are
// column-major and are overwritten, and pivots and `info` are counted from 1.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>
#include <tessel/core/dtype.hpp>

#include <atomic>
#include <cstddef>

namespace tessel::detail::gpu {

/// Column-major matrices of float or double on the device.
struct column_major_batch {
    dtype type;
    index_t count, rows, columns;
    void* data;
    index_t leading = rows;
    index_t stride = rows * columns; // from one matrix to the next
    /// The address of each matrix, on the device. If it is not null, one call takes them all.
    void** addresses = nullptr;

    void* operator[](index_t index) const {
        return static_cast<std::byte*>(data) + index * stride * static_cast<index_t>(size_of(type));
    }
};

/// op(a) x = b, or x op(a) = b from the right.
struct triangular_form {
    bool from_right, upper, transposed, unit_diagonal;
};

/// Each `info` is on the device, and has an element for each matrix.
class solver_library {
public:
    using batch = column_major_batch;

    /// The pivots are int32 if `a` has addresses, and otherwise int64.
    virtual void lu(queue& q, const batch& a, void* pivots, int* info) const = 0;
    /// a = U^T U. It reads the upper triangle, and may spoil the lower.
    virtual void cholesky(queue& q, const batch& a, int* info) const = 0;
    virtual void solve_triangular(queue& q, const batch& a, const batch& b,
                                  triangular_form form) const = 0;

    virtual void qr(queue& q, const batch& a, const batch& tau) const = 0;
    /// Replaces the reflectors, which are the first columns of `a`, with the first columns of Q.
    virtual void form_q(queue& q, const batch& a, const batch& tau) const = 0;
    /// Replaces c with c Q or c Q^T.
    virtual void multiply_by_q(queue& q, const batch& c, const batch& reflectors, const batch& tau,
                               bool transposed) const = 0;

    /// It reads the upper triangle. These two wait for the device, and refuse to be captured.
    virtual void eigh(queue& q, const batch& a, const batch& values, bool vectors,
                      int* info) const = 0;
    /// `a` has no more columns than rows. If `u` has no columns, no vectors are computed.
    virtual void svd(queue& q, const batch& a, const batch& values, const batch& u, const batch& vt,
                     int* info) const = 0;

protected:
    ~solver_library() = default;
};

inline std::atomic<const solver_library*> installed_solver_library{nullptr};

inline const solver_library& solver_library_for(const char* op) {
    if (const solver_library* const library = installed_solver_library) return *library;
    fail<device_error>(op, "on a GPU this needs cuSOLVER: include <tessel/linalg.hpp>, and link "
                           "tessel::cusolver");
}

} // namespace tessel::detail::gpu
