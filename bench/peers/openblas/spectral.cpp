// OpenBLAS's LAPACK by divide and conquer, which is what NumPy calls, with its workspace ready. It
// works in place, so each run starts with a copy.

#include "spectral.hpp"

#include "threads.hpp"

#include <cblas.h>

// Not every build has LAPACKE. The last arguments are the lengths of the Fortran strings.
template <class T>
using syevd_routine = void(const char*, const char*, const blasint*, T*, const blasint*, T*, T*,
                           const blasint*, blasint*, const blasint*, blasint*, std::size_t,
                           std::size_t);
template <class T>
using gesdd_routine = void(const char*, const blasint*, const blasint*, T*, const blasint*, T*, T*,
                           const blasint*, T*, const blasint*, T*, const blasint*, blasint*,
                           blasint*, std::size_t);
extern "C" {
syevd_routine<float> ssyevd_;
syevd_routine<double> dsyevd_;
gesdd_routine<float> sgesdd_;
gesdd_routine<double> dgesdd_;
}

namespace bench {
namespace {

template <class T, syevd_routine<T> Syevd, gesdd_routine<T> Gesdd>
job decompose(const spectral_problem<T>& p) {
    using numbers = typename spectral_problem<T>::numbers;
    const auto n = static_cast<blasint>(p.n);
    const blasint reals = 5 * n * n + 256 * n; // more than either asks for
    const blasint integers = 8 * n + 3;
    const auto a = share(p.a), u = share(p.a), vt = share(p.a);
    const auto values = share(numbers(n)), work = share(numbers(reals));
    const auto indices = share(std::vector<blasint>(integers));
    const auto run = [=, &p] {
        *a = p.a;
        blasint info = 0;
        if (p.is_symmetric) {
            Syevd(p.with_vectors ? "V" : "N", "L", &n, a->data(), &n, values->data(), work->data(),
                  &reals, indices->data(), &integers, &info, 1, 1);
        } else {
            Gesdd(p.with_vectors ? "S" : "N", &n, &n, a->data(), &n, values->data(), u->data(), &n,
                  vt->data(), &n, work->data(), &reals, indices->data(), &info, 1);
        }
    };
    return {.run = run, .result = [=, &p] { return p.result_of(values->data()); }};
}

const registration added([] {
    add_lapack(eigh<float>, decompose<float, ssyevd_, sgesdd_>);
    add_lapack(svd<float>, decompose<float, ssyevd_, sgesdd_>);
    add_lapack(eigh<double>, decompose<double, dsyevd_, dgesdd_>);
    add_lapack(svd<double>, decompose<double, dsyevd_, dgesdd_>);
});

} // namespace
} // namespace bench
