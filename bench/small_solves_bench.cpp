// Many solves of small systems, beside NumPy, which runs them on one thread.

#include "numpy_peer.hpp"

#include <tessel/linalg.hpp>

#include <random>

namespace bench {
namespace {

namespace ts = tessel;

/// Each row holds a matrix and then its right-hand side. The matrices are well conditioned, and
/// need their rows exchanged.
struct small_systems {
    ts::index_t count, n;
    ts::dtype type;
    std::vector<double> rows;

    small_systems(ts::index_t systems, ts::index_t order, ts::dtype element)
        : count(systems), n(order), type(element), rows(count * n * (n + 1)) {
        std::minstd_rand engine(n);
        for (double& value : rows) value = std::uniform_real_distribution<>(-1, 1)(engine);
        for (ts::index_t item = 0; item < count; ++item) {
            const auto shift = static_cast<ts::index_t>(engine() % n);
            for (ts::index_t i = 0; i < n; ++i)
                rows[(item * (n + 1) + i) * n + (i + shift) % n] += static_cast<double>(n + 1);
        }
    }
};

const registration small_solves_added([] {
    constexpr group<small_systems> solves{"small-solves"};
    const ts::index_t count = small_sizes() ? 100 : 100'000;
    for (const ts::dtype type : {ts::dtype::f64, ts::dtype::f32}) {
        for (const int n : {3, 4, 6, 8}) {
            solves.add_case(to_string(type) + '-' + std::to_string(count) + 'x' + std::to_string(n),
                            {static_cast<double>(count), "solve"}, count, n, type);
        }
    }
    solves.add("tessel", [](const small_systems& p) -> job {
        const ts::stream s;
        const ts::ndarray all =
            ts::reshape(ts::asarray(s, p.rows, p.type), {p.count, p.n + 1, p.n});
        const ts::ndarray a = ts::clone(all[{ts::ellipsis, ts::range(0, p.n), ts::range()}]);
        const ts::ndarray b = ts::clone(all[{ts::range(), p.n, ts::range(), ts::newaxis}]);
        const auto x = share(ts::ndarray());
        return {.run = [=] { *x = ts::linalg::solve(a, b); },
                .result = [=] { return x->values<float>(); }};
    });
    if (!has_numpy()) return;
    solves.add("NumPy", [](const small_systems& p) {
        return numpy_job("n = " + std::to_string(p.n) + "; z = x.reshape(-1, n + 1, n); " +
                             "y = np.linalg.solve(z[:, :n], z[:, n, :, None])",
                         p.rows, p.n * (p.n + 1), to_string(p.type));
    });
});

} // namespace
} // namespace bench
