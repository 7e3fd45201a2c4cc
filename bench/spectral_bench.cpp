#include "spectral.hpp"

#include <tessel/linalg.hpp>

#include <string>

namespace bench {
namespace {

namespace ts = tessel;

template <class T>
job tessel_spectral(const spectral_problem<T>& p) {
    const ts::stream s;
    const ts::ndarray a = ts::reshape(ts::asarray(s, p.a), {p.n, p.n});
    const auto values = share(ts::ndarray());
    return {.run =
                [=, &p] {
                    namespace la = ts::linalg;
                    if (p.is_symmetric) {
                        *values = p.with_vectors ? la::eigh(a).eigenvalues : la::eigvalsh(a);
                    } else {
                        *values = p.with_vectors ? la::svd(a).s : la::svdvals(a);
                    }
                },
            .result = [=, &p] { return p.result_of(values->template values<T>().data()); }};
}

template <class T>
void add_spectral(const std::string& type) {
    using orders = std::vector<std::int64_t>;
    for (const bool vectors : {true, false}) {
        const orders full = vectors ? orders{32, 64, 128, 256, 512, 1024} : orders{32, 200, 1024};
        for (const std::int64_t n : small_sizes() ? orders{20} : full) {
            const std::string name = type + (vectors ? "-" : "-values-") + std::to_string(n);
            // The work is counted as that of the reduction and of applying its reflections.
            const double each = static_cast<double>(n * n * n) * (vectors ? 10.0 / 3 : 4.0 / 3);
            eigh<T>.add_case(name, flops(each), n, true, vectors);
            svd<T>.add_case(name, flops(2 * each), n, false, vectors);
        }
    }
    eigh<T>.add("tessel", tessel_spectral<T>);
    svd<T>.add("tessel", tessel_spectral<T>);
}

const registration added([] {
    add_spectral<double>("f64");
    add_spectral<float>("f32");
});

} // namespace
} // namespace bench
