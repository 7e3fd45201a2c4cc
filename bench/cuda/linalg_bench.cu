// Factorisations and solves. A shape is the batch and the order, and linalg_jobs.py has the peers.

#include "cuda/op_table.hpp"

#include <tessel/linalg.hpp>

namespace bench::ops {
namespace {

namespace la = ts::linalg;

/// Positive definite matrices, each with one right-hand side.
template <class T>
struct systems : operands<T> {
    ts::ndarray a, b;

    explicit systems(const shape& extents) {
        const index_t n = extents[1];
        const ts::uniform_options drawn{.low = -1, .type = ts::dtype_of<T>};
        const ts::ndarray x = ts::uniform(this->s, {extents[0], n, n}, this->key, drawn);
        a = ts::matmul(x, ts::matrix_transpose(x)) + ts::eye(this->s, n, n, {.type = x.type()});
        b = ts::uniform(this->s, {extents[0], n, 1}, this->key, drawn);
    }
};

template <class T>
void add_linalg(const table& t) {
    using S = systems<T>;
    const work rows{1, "rows"};
    const shapes large{{1, 256}, {1, 2048}};
    const shapes all{{1, 256}, {1, 2048}, {1000, 32}, {100000, 3}, {100000, 8}};
    t.add<S>("solve", all, rows, [](S& o) { la::try_solve(o.a, o.b); }, launch::direct);
    t.add<S>("cholesky", all, rows, [](S& o) { la::try_cholesky(o.a); }, launch::direct);
    t.add<S>("lu", large, rows, [](S& o) { la::lu_factor(o.a); }, launch::direct);
    t.add<S>("qr", large, rows, [](S& o) { la::qr(o.a); }, launch::direct);
    const shapes spectral{{1, 256}, {1, 1024}, {1000, 32}, {10000, 3}, {10000, 8}};
    t.add<S>("eigh", spectral, rows, [](S& o) { la::eigh(o.a); }, launch::direct);
    t.add<S>("svd", spectral, rows, [](S& o) { la::svd(o.a); }, launch::direct);
}

const registration added([] {
    const table t("linalg");
    add_linalg<float>(t);
    add_linalg<double>(t);
});

} // namespace
} // namespace bench::ops
