// OpenBLAS's product, then bias and relu in a second pass. That pass has one thread, as a second
// pool of threads would fight OpenBLAS's for the cores.

#include "dense.hpp"

#include <cblas.h>

namespace bench {
namespace {

job sgemm(const dense_problem& p) {
    const auto m = static_cast<blasint>(p.m);
    const auto k = static_cast<blasint>(p.k);
    const auto n = static_cast<blasint>(p.n);
    return dense_job(p, [=, &p](float* y) {
        if (m == 1) {
            cblas_sgemv(CblasRowMajor, CblasTrans, k, n, 1, p.w.data(), n, p.x.data(), 1, 0, y, 1);
        } else {
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, p.x.data(), k,
                        p.w.data(), n, 0, y, n);
        }
        for (std::int64_t i = 0; i < p.m; ++i) p.add_bias_and_relu(y + i * p.n);
    });
}

const registration added([] {
    openblas_set_num_threads(threads());
    add_plain_dense("OpenBLAS", sgemm);
});

} // namespace
} // namespace bench
