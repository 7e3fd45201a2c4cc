// MKL's product with packed weights, then bias and relu in a second pass.

#include "dense.hpp"

#include <mkl.h>
#include <omp.h>

namespace bench {
namespace {

job packed_sgemm(const dense_problem& p) {
    const auto m = static_cast<MKL_INT>(p.m);
    const auto k = static_cast<MKL_INT>(p.k);
    const auto n = static_cast<MKL_INT>(p.n);
    const std::size_t packed_bytes = cblas_sgemm_pack_get_size(CblasBMatrix, m, n, k);
    const auto packed = share(floats(packed_bytes / sizeof(float) + 1));
    cblas_sgemm_pack(CblasRowMajor, CblasBMatrix, CblasNoTrans, m, n, k, 1, p.w.data(), n,
                     packed->data());

    return dense_job(p, [=, &p](float* y) {
        cblas_sgemm_compute(CblasRowMajor, CblasNoTrans, CblasPacked, m, n, k, p.x.data(), k,
                            packed->data(), n, 0, y, n);
#pragma omp parallel for if (p.m * p.n > 16384)
        for (std::int64_t i = 0; i < p.m; ++i) p.add_bias_and_relu(y + i * p.n);
    });
}

const registration added([] {
    omp_set_num_threads(threads());
    mkl_set_num_threads(threads());
    dense.add("MKL", packed_sgemm);
});

} // namespace
} // namespace bench
