// Eigen's sparse product and conjugate gradients, in the forms that it threads with OpenMP.

#include "sparse.hpp"

#include <Eigen/Sparse>

namespace bench {
namespace {

using matrix = Eigen::SparseMatrix<double, Eigen::RowMajor>;
using input = Eigen::Map<const Eigen::VectorXd>;
using output = Eigen::Map<Eigen::VectorXd>;

Eigen::Map<const matrix> matrix_of(const sparse_problem& p) {
    return {p.n, p.n, p.offsets.back(), p.offsets.data(), p.indices.data(), p.values.data()};
}

job product(const sparse_problem& p) {
    return sparse_job(
        p, [&p](double* y) { output(y, p.n).noalias() = matrix_of(p) * input(p.x.data(), p.n); });
}

template <class Preconditioner>
job solve(const sparse_problem& p) {
    using method = Eigen::ConjugateGradient<matrix, Eigen::Lower | Eigen::Upper, Preconditioner>;
    const auto solver = std::make_shared<method>(matrix_of(p));
    solver->setTolerance(0).setMaxIterations(sparse_problem::cg_iterations);
    return sparse_job(
        p, [&p, solver](double* y) { output(y, p.n) = solver->solve(input(p.x.data(), p.n)); });
}

const registration added([] {
    Eigen::setNbThreads(threads());
    sparse_product.add("Eigen", product);
    sparse_cg.add("Eigen", [](const sparse_problem& p) {
        return p.inverse_diagonal.empty() ? solve<Eigen::IdentityPreconditioner>(p)
                                          : solve<Eigen::DiagonalPreconditioner<double>>(p);
    });
});

} // namespace
} // namespace bench
