// Simple kernels for LU and triangular solves, which serve ONNX's Det and its gradient in a program
// that does not link cuSOLVER. They work in place, on dense row-major matrices in global memory.
#pragma once

#include <tessel/backend/cuda/launch/blocks.cuh>
#include <tessel/backend/cuda/linalg/batches.cuh>
#include <tessel/backend/shared/linalg.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD::solvers {

/// A block eliminates one matrix, a column at a time.
template <class T>
struct plain_lu {
    lu_problem<T> p;

    struct candidate {
        T magnitude;
        int row;
    };

    __device__ static candidate better(candidate a, candidate b) {
        return b.magnitude > a.magnitude || (b.magnitude == a.magnitude && b.row < a.row) ? b : a;
    }

    __device__ void operator()(block& team) const {
        const index_t m = p.m;
        const index_t n = p.n;
        const int steps = static_cast<int>(m < n ? m : n);
        const int threads = team.threads();
        T* const a = p.factors + team.index() * m * n;
        int info = 0;
        for (int k = 0; k < steps; ++k) {
            const int row = team.reduce(better,
                                        [&](int t) {
                                            candidate best{-1, k};
                                            for (int i = k + t; i < m; i += threads)
                                                best = better(best, {fabs(a[i * n + k]), i});
                                            return best;
                                        })
                                .row;
            const T pivot = a[row * n + k];
            team.each_thread([&](int t) {
                if (t == 0) p.pivots[team.index() * steps + k] = row;
                for (index_t j = t; j < n; j += threads) {
                    const T above = a[k * n + j];
                    a[k * n + j] = a[row * n + j];
                    a[row * n + j] = above;
                }
            });
            if (pivot == 0) {
                if (info == 0) info = k + 1;
                continue;
            }
            team.each_thread([&](int t) {
                for (index_t i = k + 1 + t; i < m; i += threads) a[i * n + k] /= pivot;
            });
            team.each_thread([&](int t) { // a warp to a row
                for (index_t i = k + 1 + t / warp_size; i < m; i += threads / warp_size) {
                    for (index_t j = k + 1 + t % warp_size; j < n; j += warp_size)
                        a[i * n + j] -= a[i * n + k] * a[k * n + j];
                }
            });
        }
        if (threadIdx.x == 0) p.info[team.index()] = info;
    }
};

template <class T>
void factorize_plainly(queue& q, const lu_problem<T>& p) {
    copy_to_rows(q, p.factors, p.a, {p.batches, p.m, p.n});
    const int warps = static_cast<int>(std::min<index_t>(ceil_div(p.m, 4), 16));
    launch_blocks(q, {.grid = {p.batches, 1, 1}, .threads = warps * warp_size}, plain_lu<T>{p});
}

/// A thread solves for one right-hand side.
template <class T>
struct plain_substitution {
    triangular_problem<T> p;

    __device__ void operator()(index_t batch, index_t column) const {
        T* const x = p.x + batch * p.n * p.right_sides + column;
        const auto row = [this](index_t step) { return p.upper ? p.n - 1 - step : step; };
        for (index_t step = 0; step < p.n; ++step) {
            const index_t i = row(step);
            T rest = element(p.b, batch, i, column);
            for (index_t known = 0; known < step; ++known)
                rest -= element(p.a, batch, i, row(known)) * x[row(known) * p.right_sides];
            x[i * p.right_sides] = p.unit_diagonal ? rest : rest / element(p.a, batch, i, i);
        }
    }
};

} // namespace tessel::detail::gpu::inline TESSEL_BUILD::solvers
