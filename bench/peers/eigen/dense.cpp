// Eigen's product, threaded with OpenMP, then bias and relu in a second pass.

#include "dense.hpp"

#include <Eigen/Core>

namespace bench {
namespace {

using matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using input = Eigen::Map<const matrix, Eigen::Aligned64>;
using output = Eigen::Map<matrix, Eigen::Aligned64>;

job product(const dense_problem& p) {
    return dense_job(p, [&p](float* y) {
        output(y, p.m, p.n).noalias() = input(p.x.data(), p.m, p.k) * input(p.w.data(), p.k, p.n);
#pragma omp parallel for if (p.m * p.n > 16384) num_threads(Eigen::nbThreads())
        for (std::int64_t i = 0; i < p.m; ++i) p.add_bias_and_relu(y + i * p.n);
    });
}

const registration added([] {
    Eigen::setNbThreads(threads());
    add_plain_dense("Eigen", product);
});

} // namespace
} // namespace bench
