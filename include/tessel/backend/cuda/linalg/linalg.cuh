// Factorisations and solves on a GPU. The installed library does the arithmetic. This file brings
// the operands into its layout, and its results into the form that the CPU gives.
#pragma once

#include <tessel/backend/cuda/linalg/plain.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {
namespace solvers {

/// The library counts rows from 1, in 32 or 64 bits.
struct renumber_pivot {
    std::int32_t* pivots;
    const std::int64_t* wide; // null if they lie in `pivots` already

    __device__ void operator()(index_t i) const {
        pivots[i] = (wide != nullptr ? static_cast<std::int32_t>(wide[i]) : pivots[i]) - 1;
    }
};

/// Clears the upper triangle, and reports a NaN on the diagonal, which cuSOLVER may let pass.
template <class T>
struct finish_cholesky {
    cholesky_problem<T> p;

    __device__ void operator()(index_t batch, index_t i, index_t j) const {
        T* const a = p.lower + batch * p.n * p.n;
        if (j > i) a[i * p.n + j] = 0;
        // A NaN spreads to every later pivot, so the last one tells whether to look.
        if (i > 0 || j > 0 || p.info[batch] != 0 || a[p.n * p.n - 1] > 0) return;
        int pivot = 0;
        while (a[pivot * (p.n + 1)] > 0) ++pivot;
        p.info[batch] = pivot + 1;
    }
};

} // namespace solvers

template <class T>
void factorize(queue& q, const lu_problem<T>& p) {
    using namespace solvers;
    const solver_library* const library = installed_solver_library;
    if (library == nullptr) return factorize_plainly(q, p);
    working_copy<T> a(q, p.a, p.batches, p.m, p.n);
    const bool at_once = p.m == p.n && suits_one_call(p.batches, p.n);
    const auto addresses = list_addresses(q, a, at_once);
    const index_t pivots = p.batches * std::min(p.m, p.n);
    const temporary<std::int64_t> wide(q, at_once ? 0 : pivots);
    library->lu(q, a, at_once ? static_cast<void*>(p.pivots) : wide.data(), p.info);
    for_each_index(q, dims<1>{pivots}, 1, renumber_pivot{p.pivots, wide.data()});
    copy_to_rows(q, p.factors, a);
}

template <class T>
void factorize(queue& q, const cholesky_problem<T>& p) {
    using namespace solvers;
    const solver_library& library = solver_library_for("cholesky");
    const dims<3> shape{p.batches, p.n, p.n};
    copy_to_rows(q, p.lower, p.a, shape);
    column_major_batch upper = column_major(p.lower, p.batches, p.n, p.n);
    const auto addresses = list_addresses(q, upper, suits_one_call(p.batches, p.n));
    library.cholesky(q, upper, p.info);
    for_each_index(q, shape, 1, finish_cholesky<T>{p});
}

template <class T>
void solve_triangular(queue& q, const triangular_problem<T>& p) {
    using namespace solvers;
    const solver_library* const library = installed_solver_library;
    constexpr index_t largest_for_one_thread = 16;
    if (library == nullptr || p.n <= largest_for_one_thread)
        return for_each_index(q, dims<2>{p.batches, p.right_sides}, 1, plain_substitution<T>{p});

    const bool is_column_major = p.a.row_stride == 1 && p.a.column_stride >= p.n;
    const bool is_row_major = p.a.column_stride == 1 && p.a.row_stride >= p.n;
    if (!is_column_major && !is_row_major) {
        const temporary<T> dense(q, p.batches * p.n * p.n);
        copy_to_rows(q, dense.data(), p.a, {p.batches, p.n, p.n});
        triangular_problem<T> copied = p;
        copied.a = {dense.data(), p.n, 1, p.n * p.n};
        return solve_triangular(q, copied);
    }
    column_major_batch a = column_major(p.a.data, p.batches, p.n, p.n);
    a.leading = is_row_major ? p.a.row_stride : p.a.column_stride;
    a.stride = p.a.batch_stride;

    // To the library, x is its transpose, which solves x^T a^T = b^T. A vector is its own.
    copy_to_rows(q, p.x, p.b, {p.batches, p.n, p.right_sides});
    const bool from_right = p.right_sides > 1;
    column_major_batch x = from_right ? column_major(p.x, p.batches, p.right_sides, p.n)
                                      : column_major(p.x, p.batches, p.n, 1);
    const bool at_once = suits_one_call(p.batches, p.n);
    const auto addresses_of_a = list_addresses(q, a, at_once);
    const auto addresses_of_x = list_addresses(q, x, at_once);
    library->solve_triangular(
        q, a, x,
        {from_right, p.upper != is_row_major, from_right != is_row_major, p.unit_diagonal});
}

template <class T>
void factorize(queue& q, const qr_problem<T>& p) {
    using namespace solvers;
    const solver_library& library = solver_library_for("qr");
    copy_to_rows(q, p.reflectors, transposed(p.a), {p.batches, p.n, p.m});
    library.qr(q, column_major(p.reflectors, p.batches, p.m, p.n),
               column_major(p.tau, p.batches, std::min(p.m, p.n), 1));
}

template <class T>
void apply_reflections(queue& q, const reflection_problem<T>& p) {
    using namespace solvers;
    const solver_library& library = solver_library_for("qr");
    const column_major_batch tau = column_major(p.tau, p.batches, p.count, 1);
    if (p.c.data == nullptr) {
        const temporary<T> memory(q, p.batches * p.m * p.right_sides);
        const column_major_batch a = column_major(memory.data(), p.batches, p.m, p.right_sides);
        copy_to_rows(q, memory.data(), a.stride, {p.reflectors, p.m, 1, p.reflectors_stride},
                     {p.batches, p.count, p.m});
        library.form_q(q, a, tau);
        return copy_to_rows(q, p.result, a);
    }
    // To the library, the result is its transpose, and (Q c)^T is c^T Q^T.
    column_major_batch reflectors = column_major(p.reflectors, p.batches, p.m, p.count);
    reflectors.stride = p.reflectors_stride;
    copy_to_rows(q, p.result, p.c, {p.batches, p.m, p.right_sides});
    library.multiply_by_q(q, column_major(p.result, p.batches, p.right_sides, p.m), reflectors, tau,
                          !p.transposed);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
