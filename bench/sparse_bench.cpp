// Sparse products and conjugate gradients. This file is also built for CUDA, into bench_sparse.

#include "sparse.hpp"

#include <tessel/sparse.hpp>

namespace bench {
namespace {

namespace ts = tessel;
using ts::sparse::csr_matrix;

/// `prepare(a, x)` gives the function to time.
template <class Prepare>
job tessel_sparse_job(const sparse_problem& p, Prepare prepare) {
    const ts::stream s;
    const csr_matrix a({p.n, p.n}, ts::asarray(s, p.offsets), ts::asarray(s, p.indices),
                       ts::asarray(s, p.values));
    const auto compute = prepare(a, ts::asarray(s, p.x));
    const auto y = share(ts::ndarray());
    return {.run =
                [=] {
                    *y = {};
                    *y = compute();
                },
            .wait = [=] { s.synchronize(); },
            .result = [=] { return y->values<float>(); }};
}

const registration sparse_added([] {
    using graph = sparse_problem::graph;
    const auto add = [](const char* name, graph kind, std::vector<int> sizes) {
        if (small_sizes()) sizes = {kind == graph::uneven ? 300 : kind == graph::square ? 20 : 7};
        for (const int size : sizes) {
            const std::string full = name + ('-' + std::to_string(size));
            const double rows = sparse_problem::rows_of(kind, size);
            sparse_product.add_case(full, {rows, "row"}, kind, size);
            sparse_cg.add_case(full, {rows * sparse_problem::cg_iterations, "row"}, kind, size);
        }
    };
    add("square", graph::square, {100, 700});
    add("cube", graph::cube, {16, 48});
    add("uneven", graph::uneven, {10'000, 250'000});

    sparse_product.add("tessel", [](const sparse_problem& p) {
        return tessel_sparse_job(p, [](const csr_matrix& a, const ts::ndarray& x) {
            return [=] { return ts::matmul(a, x); };
        });
    });
    sparse_cg.add("tessel", [](const sparse_problem& p) {
        return tessel_sparse_job(p, [&](const csr_matrix& a, const ts::ndarray& b) {
            ts::sparse::solver_options options{.tolerance = 0,
                                               .max_iterations = sparse_problem::cg_iterations};
            if (!p.inverse_diagonal.empty()) options.preconditioner = ts::sparse::jacobi(a);
            return [=] { return ts::sparse::cg(a, b, options).solution; };
        });
    });
});

} // namespace
} // namespace bench
