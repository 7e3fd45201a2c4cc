// OpenBLAS's LAPACK, on a column-major matrix and with its workspace ready. It works in place, so
// each run starts with a copy.

#include "factorizations.hpp"

#include "threads.hpp"

#include <cblas.h>

#include <algorithm>

// Not every build has LAPACKE. The last argument of potrf is the length of its Fortran string.
extern "C" {
using size_in = const blasint*;
void sgetrf_(size_in, size_in, float*, size_in, blasint*, blasint*);
void dgetrf_(size_in, size_in, double*, size_in, blasint*, blasint*);
void spotrf_(const char*, size_in, float*, size_in, blasint*, std::size_t);
void dpotrf_(const char*, size_in, double*, size_in, blasint*, std::size_t);
void sgeqrf_(size_in, size_in, float*, size_in, float*, float*, size_in, blasint*);
void dgeqrf_(size_in, size_in, double*, size_in, double*, double*, size_in, blasint*);
void sorgqr_(size_in, size_in, size_in, float*, size_in, float*, float*, size_in, blasint*);
void dorgqr_(size_in, size_in, size_in, double*, size_in, double*, double*, size_in, blasint*);
}

namespace bench {
namespace {

template <class T, auto Getrf, auto Potrf, auto Geqrf, auto Orgqr>
class lapack_factorization {
public:
    explicit lapack_factorization(const factorization_problem& p)
        : kind_(p.kind), n_(static_cast<blasint>(p.n)), a_(p.a.size()), factors_(a_), q_(a_) {
        for (std::int64_t i = 0; i < p.n * p.n; ++i) a_[i] = p.a[i % p.n * p.n + i / p.n];
    }

    const auto& run() {
        blasint info = 0;
        std::copy(a_.begin(), a_.end(), factors_.begin());
        if (kind_ == factorization::lu) {
            Getrf(&n_, &n_, factors_.data(), &n_, pivots_.data(), &info);
        } else if (kind_ == factorization::cholesky) {
            Potrf("L", &n_, factors_.data(), &n_, &info, 1);
        } else {
            const auto room = static_cast<blasint>(work_.size());
            Geqrf(&n_, &n_, factors_.data(), &n_, tau_.data(), work_.data(), &room, &info);
            std::copy(factors_.begin(), factors_.end(), q_.begin());
            Orgqr(&n_, &n_, &n_, q_.data(), &n_, tau_.data(), work_.data(), &room, &info);
        }
        return factors_;
    }

private:
    using values = std::vector<T, aligned_allocator<T>>;

    factorization kind_;
    blasint n_;
    values a_, factors_, q_;
    values tau_ = values(n_);
    values work_ = values(std::size_t{128} * n_);
    std::vector<blasint> pivots_ = std::vector<blasint>(n_);
};

template <class Routines>
job job_of(const factorization_problem& p) {
    const auto routines = std::make_shared<Routines>(p);
    return {.run = [=] { routines->run(); },
            .result = [=, &p] { return p.summary(routines->run()); }};
}

job lapack(const factorization_problem& p) {
    return p.in_float ? job_of<lapack_factorization<float, sgetrf_, spotrf_, sgeqrf_, sorgqr_>>(p)
                      : job_of<lapack_factorization<double, dgetrf_, dpotrf_, dgeqrf_, dorgqr_>>(p);
}

const registration added([] { add_lapack(factorizations, lapack); });

} // namespace
} // namespace bench
