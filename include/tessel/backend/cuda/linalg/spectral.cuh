// Eigenvalues and singular values on a GPU. All but small matrices go to the installed library. It
// iterates until it converges, so it is never shown a NaN: such elements become 0, and the results
// NaN afterwards.
#pragma once

#include <tessel/backend/cuda/linalg/jacobi.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {
namespace solvers {

template <class T>
struct clear_if_not_finite {
    matrix<T> a;
    int* is_spoiled;
    bool reads_upper;

    __device__ void operator()(index_t batch, index_t i, index_t j) const {
        if (is_finite(element(a, batch, i, j))) return;
        element(a, batch, i, j) = 0;
        if (j <= i || reads_upper) is_spoiled[batch] = 1;
    }
};

template <class T>
struct spoil_element {
    T* results;
    index_t length;
    const int* is_spoiled;
    const int* info;

    __device__ void operator()(index_t batch, index_t i) const {
        if ((is_spoiled[batch] | info[batch]) != 0) results[batch * length + i] = T(NAN);
    }
};

/// Notes the matrices that were not finite, or on which the library did not converge.
template <class T>
class failures {
public:
    /// `a` is a dense row-major batch of this shape.
    failures(queue& q, T* a, const dims<3>& shape, bool reads_upper)
        : queue_(q), batches_(shape[0]), flags_(q, 2 * batches_) {
        check_status("eigh",
                     cudaMemsetAsync(flags_.data(), 0, 2 * batches_ * sizeof(int), q.native()));
        const matrix<T> rows{a, shape[2], 1, shape[1] * shape[2]};
        for_each_index(q, shape, 1, clear_if_not_finite<T>{rows, flags_.data(), reads_upper});
    }

    int* info() const { return flags_.data() + batches_; }

    /// Fills with NaN the `length` results of each matrix that failed.
    void spoil(T* results, index_t length) const {
        for_each_index(queue_, dims<2>{batches_, length}, 1,
                       spoil_element<T>{results, length, flags_.data(), info()});
    }

private:
    queue& queue_;
    index_t batches_;
    temporary<int> flags_;
};

} // namespace solvers

template <class T>
void decompose(queue& q, const eigen_problem<T>& p) {
    using namespace solvers;
    if (suits_jacobi(p.batches, p.n)) return decompose_by_jacobi(q, p.as_svd(), false);
    const solver_library& library = solver_library_for("eigh");
    const working_copy<T> a(q, transposed(p.a), p.batches, p.n, p.n);
    const failures<T> failed(q, a.elements(), {p.batches, p.n, p.n}, false);
    library.eigh(q, a, column_major(p.values, p.batches, p.n, 1), p.vectors != nullptr,
                 failed.info());
    failed.spoil(p.values, p.n);
    if (p.vectors == nullptr) return;
    copy_to_rows(q, p.vectors, a);
    failed.spoil(p.vectors, p.n * p.n);
}

template <class T>
void decompose(queue& q, const svd_problem<T>& p) {
    using namespace solvers;
    if (suits_jacobi(p.batches, p.m)) return decompose_by_jacobi(q, p, true);
    const solver_library& library = solver_library_for("svd");
    const working_copy<T> a(q, p.a, p.batches, p.m, p.n);
    const failures<T> failed(q, a.elements(), {p.batches, p.n, p.m}, true);
    const index_t v_columns = p.u_columns > 0 ? p.n : 0;
    const temporary<T> u_memory(q, p.batches * p.m * p.u_columns);
    const temporary<T> vt_memory(q, p.batches * p.n * v_columns);
    const column_major_batch u = column_major(u_memory.data(), p.batches, p.m, p.u_columns);
    const column_major_batch vt = column_major(vt_memory.data(), p.batches, p.n, v_columns);
    library.svd(q, a, column_major(p.values, p.batches, p.n, 1), u, vt, failed.info());
    failed.spoil(p.values, p.n);
    if (p.u_columns == 0) return;
    copy_to_rows(q, p.u, u);
    copy_to_rows(q, p.vh, vt);
    failed.spoil(p.u, p.m * p.u_columns);
    failed.spoil(p.vh, p.n * p.n);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
