// The sparse product as an OpenMP loop, and conjugate gradients as three fused loops in one
// parallel region. The rows are shared out in equal parts or on demand, and the faster way counts.

#include "sparse.hpp"

#include <omp.h>

namespace bench {
namespace {

double row_times(const sparse_problem& a, int row, const double* x) {
    double sum = 0;
    for (int k = a.offsets[row]; k < a.offsets[row + 1]; ++k) sum += a.values[k] * x[a.indices[k]];
    return sum;
}

void schedule_rows(bool on_demand) {
    omp_set_schedule(on_demand ? omp_sched_dynamic : omp_sched_static, on_demand ? 512 : 0);
}

void multiply(const sparse_problem& a, double* y) {
#pragma omp parallel for schedule(runtime) num_threads(threads())
    for (int i = 0; i < a.n; ++i) y[i] = row_times(a, i, a.x.data());
}

template <bool WithJacobi>
void solve(const sparse_problem& a, double* x, double* scratch) {
    const int n = a.n;
    double* const r = scratch;
    double* const p = r + n;
    double* const q = p + n;
    const double* const b = a.x.data();
    const double* const inverse = a.inverse_diagonal.data();
    const auto z = [=](int i) { return WithJacobi ? inverse[i] * r[i] : r[i]; };
    double rho[sparse_problem::cg_iterations + 1] = {};
    double curvature[sparse_problem::cg_iterations] = {};
#pragma omp parallel num_threads(threads())
    {
#pragma omp for reduction(+ : rho[0 : 1])
        for (int i = 0; i < n; ++i) {
            x[i] = 0;
            r[i] = b[i];
            p[i] = z(i);
            rho[0] += r[i] * p[i];
        }
        for (int k = 0; k < sparse_problem::cg_iterations; ++k) {
            double sum = 0;
#pragma omp for schedule(runtime) nowait
            for (int i = 0; i < n; ++i) {
                q[i] = row_times(a, i, p);
                sum += p[i] * q[i];
            }
#pragma omp atomic
            curvature[k] += sum;
#pragma omp barrier
            const double alpha = rho[k] / curvature[k];
            const int begin =
                static_cast<int>(1LL * n * omp_get_thread_num() / omp_get_num_threads());
            const int end =
                static_cast<int>(1LL * n * (omp_get_thread_num() + 1) / omp_get_num_threads());
            sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int i = begin; i < end; ++i) {
                x[i] += alpha * p[i];
                r[i] -= alpha * q[i];
                sum += r[i] * z(i);
            }
#pragma omp atomic
            rho[k + 1] += sum;
#pragma omp barrier
            const double beta = rho[k + 1] / rho[k];
#pragma omp for simd
            for (int i = 0; i < n; ++i) p[i] = z(i) + beta * p[i];
        }
    }
}

const registration added([] {
    for (const bool on_demand : {false, true}) {
        const char* const name = on_demand ? "OpenMP:dynamic" : "OpenMP:static";
        sparse_product.add(name, [=](const sparse_problem& a) {
            return sparse_job(a, [&a, on_demand](double* y) {
                schedule_rows(on_demand);
                multiply(a, y);
            });
        });
        sparse_cg.add(name, [=](const sparse_problem& a) {
            const auto scratch = share(std::vector<double>(3 * a.x.size()));
            return sparse_job(a, [&a, on_demand, scratch](double* x) {
                schedule_rows(on_demand);
                (a.inverse_diagonal.empty() ? solve<false> : solve<true>)(a, x, scratch->data());
            });
        });
    }
});

} // namespace
} // namespace bench
