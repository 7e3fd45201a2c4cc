// cuSOLVER, and the solvers in cuBLAS, as a `solver_library`. Including this header installs it.
#pragma once

#include <tessel/backend/cuda/linalg/cusolver_session.hpp>
#include <tessel/backend/cuda/linalg/solver_library.hpp>

namespace tessel::detail::gpu {

/// The routines that have a name for each element type.
template <class T>
struct cusolver_routines;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TESSEL_CUSOLVER_ROUTINES(T, letter)                                                        \
    template <>                                                                                    \
    struct cusolver_routines<T> {                                                                  \
        static constexpr auto getrf_batched = cublas##letter##getrfBatched;                        \
        static constexpr auto potrf_batched = cusolverDn##letter##potrfBatched;                    \
        static constexpr auto trsm = cublas##letter##trsm;                                         \
        static constexpr auto trsm_batched = cublas##letter##trsmBatched;                          \
        static constexpr auto orgqr = cusolverDn##letter##orgqr;                                   \
        static constexpr auto orgqr_size = cusolverDn##letter##orgqr_bufferSize;                   \
        static constexpr auto ormqr = cusolverDn##letter##ormqr;                                   \
        static constexpr auto ormqr_size = cusolverDn##letter##ormqr_bufferSize;                   \
        static constexpr T one = 1;                                                                \
                                                                                                   \
        static T* at(void* data) { return static_cast<T*>(data); }                                 \
        static T** all(void** addresses) { return reinterpret_cast<T**>(addresses); }              \
    }
// NOLINTEND(bugprone-macro-parentheses)

TESSEL_CUSOLVER_ROUTINES(float, S);
TESSEL_CUSOLVER_ROUTINES(double, D);
#undef TESSEL_CUSOLVER_ROUTINES

class cusolver_library final : public solver_library {
public:
    void lu(queue& q, const batch& a, void* pivots, int* info) const override {
        cusolver_session call("lu", q);
        if (a.addresses != nullptr) {
            return with_routines(a, [&](auto r) {
                const int n = call.narrow(a.rows);
                call(r.getrf_batched(call.blas(), n, r.all(a.addresses), n,
                                     static_cast<int*>(pivots), info, call.narrow(a.count)));
            });
        }
        auto* const handle = call.solver();
        const cudaDataType type = type_of(a);
        workspace w;
        call(cusolverDnXgetrf_bufferSize(handle, nullptr, a.rows, a.columns, type, a.data,
                                         a.leading, type, &w.device_bytes, &w.host_bytes));
        call.provide(w);
        for (index_t i = 0; i < a.count; ++i) {
            call(cusolverDnXgetrf(handle, nullptr, a.rows, a.columns, type, a[i], a.leading,
                                  static_cast<index_t*>(pivots) + i * std::min(a.rows, a.columns),
                                  type, w.device, w.device_bytes, w.host.data(), w.host_bytes,
                                  info + i));
        }
    }

    void cholesky(queue& q, const batch& a, int* info) const override {
        cusolver_session call("cholesky", q);
        auto* const handle = call.solver();
        constexpr auto upper = CUBLAS_FILL_MODE_UPPER;
        if (a.addresses != nullptr) {
            return with_routines(a, [&](auto r) {
                const int n = call.narrow(a.rows);
                call(r.potrf_batched(handle, upper, n, r.all(a.addresses), n, info,
                                     call.narrow(a.count)));
            });
        }
        const cudaDataType type = type_of(a);
        workspace w;
        call(cusolverDnXpotrf_bufferSize(handle, nullptr, upper, a.rows, type, a.data, a.leading,
                                         type, &w.device_bytes, &w.host_bytes));
        call.provide(w);
        for (index_t i = 0; i < a.count; ++i) {
            call(cusolverDnXpotrf(handle, nullptr, upper, a.rows, type, a[i], a.leading, type,
                                  w.device, w.device_bytes, w.host.data(), w.host_bytes, info + i));
        }
    }

    void solve_triangular(queue& q, const batch& a, const batch& b,
                          triangular_form form) const override {
        cusolver_session call("solve_triangular", q);
        auto* const handle = call.blas();
        const auto side = form.from_right ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT;
        const auto triangle = form.upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
        const auto op = form.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
        const auto diagonal = form.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
        const int m = call.narrow(b.rows);
        const int n = call.narrow(b.columns);
        const int leading = call.narrow(a.leading);
        with_routines(a, [&](auto r) {
            if (a.addresses != nullptr) {
                return call(r.trsm_batched(handle, side, triangle, op, diagonal, m, n, &r.one,
                                           r.all(a.addresses), leading, r.all(b.addresses), m,
                                           call.narrow(b.count)));
            }
            for (index_t i = 0; i < b.count; ++i) {
                call(r.trsm(handle, side, triangle, op, diagonal, m, n, &r.one, r.at(a[i]), leading,
                            r.at(b[i]), m));
            }
        });
    }

    void qr(queue& q, const batch& a, const batch& tau) const override {
        cusolver_session call("qr", q);
        auto* const handle = call.solver();
        const cudaDataType type = type_of(a);
        workspace w;
        call(cusolverDnXgeqrf_bufferSize(handle, nullptr, a.rows, a.columns, type, a.data,
                                         a.leading, type, tau.data, type, &w.device_bytes,
                                         &w.host_bytes));
        call.provide(w);
        int* const info = call.unread_info();
        for (index_t i = 0; i < a.count; ++i) {
            call(cusolverDnXgeqrf(handle, nullptr, a.rows, a.columns, type, a[i], a.leading, type,
                                  tau[i], type, w.device, w.device_bytes, w.host.data(),
                                  w.host_bytes, info));
        }
    }

    void form_q(queue& q, const batch& a, const batch& tau) const override {
        cusolver_session call("qr", q);
        auto* const handle = call.solver();
        const int m = call.narrow(a.rows);
        const int n = call.narrow(a.columns);
        const int k = call.narrow(tau.rows);
        int* const info = call.unread_info();
        with_routines(a, [&](auto r) {
            int size = 0;
            call(r.orgqr_size(handle, m, n, k, r.at(a.data), m, r.at(tau.data), &size));
            auto* const work = r.at(call.scratch(sizeof r.one * static_cast<std::size_t>(size)));
            for (index_t i = 0; i < a.count; ++i)
                call(r.orgqr(handle, m, n, k, r.at(a[i]), m, r.at(tau[i]), work, size, info));
        });
    }

    void multiply_by_q(queue& q, const batch& c, const batch& reflectors, const batch& tau,
                       bool transposed) const override {
        cusolver_session call("qr", q);
        auto* const handle = call.solver();
        constexpr auto side = CUBLAS_SIDE_RIGHT;
        const auto op = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
        const int m = call.narrow(c.rows);
        const int n = call.narrow(c.columns);
        const int k = call.narrow(tau.rows);
        int* const info = call.unread_info();
        with_routines(c, [&](auto r) {
            int size = 0;
            call(r.ormqr_size(handle, side, op, m, n, k, r.at(reflectors.data), n, r.at(tau.data),
                              r.at(c.data), m, &size));
            auto* const work = r.at(call.scratch(sizeof r.one * static_cast<std::size_t>(size)));
            for (index_t i = 0; i < c.count; ++i) {
                call(r.ormqr(handle, side, op, m, n, k, r.at(reflectors[i]), n, r.at(tau[i]),
                             r.at(c[i]), m, work, size, info));
            }
        });
    }

    void eigh(queue& q, const batch& a, const batch& values, bool vectors,
              int* info) const override {
        cusolver_session call("eigh", q);
        call.refuse_capture();
        auto* const handle = call.solver();
        const cudaDataType type = type_of(a);
        const auto job = vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
        constexpr auto upper = CUBLAS_FILL_MODE_UPPER;
        workspace w;
        call(cusolverDnXsyevd_bufferSize(handle, nullptr, job, upper, a.rows, type, a.data,
                                         a.leading, type, values.data, type, &w.device_bytes,
                                         &w.host_bytes));
        call.provide(w);
        for (index_t i = 0; i < a.count; ++i) {
            call(cusolverDnXsyevd(handle, nullptr, job, upper, a.rows, type, a[i], a.leading, type,
                                  values[i], type, w.device, w.device_bytes, w.host.data(),
                                  w.host_bytes, info + i));
        }
    }

    void svd(queue& q, const batch& a, const batch& values, const batch& u, const batch& vt,
             int* info) const override {
        cusolver_session call("svd", q);
        call.refuse_capture();
        auto* const handle = call.solver();
        const cudaDataType type = type_of(a);
        const signed char job = u.columns == 0 ? 'N' : u.columns == a.rows ? 'A' : 'S';
        workspace w;
        call(cusolverDnXgesvd_bufferSize(handle, nullptr, job, job, a.rows, a.columns, type, a.data,
                                         a.leading, type, values.data, type, u.data, u.leading,
                                         type, vt.data, vt.leading, type, &w.device_bytes,
                                         &w.host_bytes));
        call.provide(w);
        for (index_t i = 0; i < a.count; ++i) {
            call(cusolverDnXgesvd(handle, nullptr, job, job, a.rows, a.columns, type, a[i],
                                  a.leading, type, values[i], type, u[i], u.leading, type, vt[i],
                                  vt.leading, type, w.device, w.device_bytes, w.host.data(),
                                  w.host_bytes, info + i));
        }
    }

private:
    using workspace = cusolver_session::workspace;

    static cudaDataType type_of(const batch& a) {
        return a.type == dtype::f32 ? CUDA_R_32F : CUDA_R_64F;
    }

    template <class Body>
    static void with_routines(const batch& a, const Body& body) {
        a.type == dtype::f32 ? body(cusolver_routines<float>{}) : body(cusolver_routines<double>{});
    }
};

inline const bool cusolver_is_installed = [] {
    static constexpr cusolver_library library;
    installed_solver_library = &library;
    return true;
}();

} // namespace tessel::detail::gpu
