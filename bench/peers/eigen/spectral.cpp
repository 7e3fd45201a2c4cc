// Eigen's fastest solvers for these sizes. Each keeps its memory from run to run.

#include "spectral.hpp"

#include <Eigen/Eigenvalues>
#include <Eigen/SVD>

namespace bench {
namespace {

template <class T>
using matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

template <class T>
job self_adjoint(const spectral_problem<T>& p) {
    const matrix<T> a = matrix<T>::Map(p.a.data(), p.n, p.n);
    const auto solver = std::make_shared<Eigen::SelfAdjointEigenSolver<matrix<T>>>(p.n);
    const int wanted = p.with_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly;
    return {.run = [=] { solver->compute(a, wanted); },
            .result = [=, &p] { return p.result_of(solver->eigenvalues().data()); }};
}

template <class T>
job divide_and_conquer(const spectral_problem<T>& p) {
    const matrix<T> a = matrix<T>::Map(p.a.data(), p.n, p.n);
    const unsigned wanted = p.with_vectors ? Eigen::ComputeThinU | Eigen::ComputeThinV : 0;
    const auto solver = std::make_shared<Eigen::BDCSVD<matrix<T>>>(p.n, p.n, wanted);
    return {.run = [=] { solver->compute(a); },
            .result = [=, &p] { return p.result_of(solver->singularValues().data()); }};
}

const registration added([] {
    Eigen::setNbThreads(threads());
    eigh<double>.add("Eigen", self_adjoint<double>);
    eigh<float>.add("Eigen", self_adjoint<float>);
    svd<double>.add("Eigen", divide_and_conquer<double>);
    svd<float>.add("Eigen", divide_and_conquer<float>);
});

} // namespace
} // namespace bench
