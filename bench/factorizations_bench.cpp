#include "factorizations.hpp"

#include <tessel/linalg.hpp>

namespace bench {
namespace {

namespace ts = tessel;

ts::ndarray triangular_factor(factorization kind, const ts::ndarray& a) {
    if (kind == factorization::lu) return ts::linalg::lu_factor(a).lu;
    return kind == factorization::qr ? ts::linalg::qr(a).r : ts::linalg::cholesky(a);
}

job tessel_factorization(const factorization_problem& p) {
    const ts::dtype type = p.in_float ? ts::dtype::f32 : ts::dtype::f64;
    const ts::ndarray a = ts::reshape(ts::asarray(ts::stream(), p.a, type), {p.n, p.n});
    return {.run = [=, &p] { triangular_factor(p.kind, a); },
            .result = [=, &p] { return p.summary(triangular_factor(p.kind, a).values<double>()); }};
}

void add_cases(const std::string& name, factorization kind, double flops_per_cube) {
    for (const bool in_float : {false, true}) {
        for (std::int64_t n = 32; n <= (small_sizes() ? 32 : 2048); n *= 2) {
            factorizations.add_case(name + (in_float ? "-f32-" : "-f64-") + std::to_string(n),
                                    flops(flops_per_cube * static_cast<double>(n * n * n)), kind,
                                    in_float, n);
        }
    }
}

const registration added([] {
    add_cases("lu", factorization::lu, 2.0 / 3);
    add_cases("cholesky", factorization::cholesky, 1.0 / 3);
    add_cases("qr", factorization::qr, 8.0 / 3);
    factorizations.add("tessel", tessel_factorization);
});

} // namespace
} // namespace bench
