// Factors and solves many small matrices, with one matrix in the registers of each thread.
//
// There are kernels for two sizes. A smaller matrix is extended with the identity, which changes
// neither its factors nor its pivots.
#pragma once

#include <tessel/backend/cuda/launch/launch.cuh>
#include <tessel/backend/shared/small_matrices.hpp>
#include <tessel/core/fixed_matrix.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

template <class T, int N>
struct matrix_in_registers {
    template <int Width>
    using block = tessel::linalg::fixed_matrix<T, N, Width>;

    const small_problem<T>& p;
    index_t item;

    __device__ void compute() const {
        const auto a = block<N>::generate([&](int i, int j) {
            return i < p.order && j < p.order ? p.a(item, i, j) : T(i == j ? 1 : 0);
        });
        if (p.task == small_task::cholesky) return factor_cholesky(a);
        const auto lu = a.lu();
        p.info(item) = lu.info <= p.order ? lu.info : 0;
        if (p.task == small_task::lu) {
            write(lu.factors, 0);
#pragma unroll
            for (int k = 0; k < N; ++k) {
                if (k < p.order) p.pivots(item, k) = ::min(lu.pivots[k], p.order - 1) + p.first_row;
            }
            return;
        }
#pragma unroll 1
        for (index_t column = 0; column < p.width; ++column) {
            const auto b = block<1>::generate([&](int i, int) {
                return i < p.order && p.b.data != nullptr ? p.b(item, i, column)
                                                          : T(i == column && i < p.order ? 1 : 0);
            });
            write(lu.solve(b), column);
        }
    }

    __device__ void factor_cholesky(const block<N>& a) const {
        const block<N> l = a.cholesky();
        int info = 0;
#pragma unroll
        for (int k = N - 1; k >= 0; --k) info = k < p.order && !(l(k, k) > 0) ? k + 1 : info;
        p.info(item) = info;
        write(l, 0);
    }

    template <int Width>
    __device__ void write(const block<Width>& m, index_t start) const {
#pragma unroll
        for (int i = 0; i < N; ++i) {
#pragma unroll
            for (int j = 0; j < Width; ++j) {
                if (i < p.order && j < p.order) p.result(item, i, start + j) = m(i, j);
            }
        }
    }
};

template <class T, int N>
__global__ void small_matrix_kernel(TESSEL_GRID_CONSTANT small_problem<T> problem) {
#pragma unroll 1
    for (index_t item = global_thread(); item < problem.count; item += grid_threads())
        matrix_in_registers<T, N>{problem, item}.compute();
}

template <class T>
void run_small_matrices(queue& q, const small_problem<T>& problem) {
    if (problem.order <= 4)
        return launch_over<small_matrix_kernel<T, 4>>(q, problem.count, problem);
    launch_over<small_matrix_kernel<T, small_order_on_gpu>>(q, problem.count, problem);
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
