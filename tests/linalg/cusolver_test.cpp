// The routes that a call may take on a GPU.

#include "ndarray/arrays.hpp"

#include <tessel/linalg.hpp>

#ifdef TESSEL_BACKEND_CUDA

namespace {

/// Makes the program, for a scope, like one that does not link cuSOLVER.
class without_cusolver {
public:
    ~without_cusolver() { ts::detail::gpu::installed_solver_library = library_; }

private:
    const ts::detail::gpu::solver_library* library_ =
        ts::detail::gpu::installed_solver_library.exchange(nullptr);
};

TEST_CASE("without cuSOLVER, LU and determinants are the same, and the rest say what to link") {
    namespace la = ts::linalg;
    const ts::stream s;
    const ndarray a = ts::normal(s, {2, 35, 35}, {1});
    a[{1, ts::ellipsis, 4}] = 0;
    const ndarray square = a[{0, range(0, 19), range(0, 19)}];
    const auto compute = [&] {
        arrays all{ts::grad([](const ndarray& x) { return la::slogdet(x).logabsdet; })(square)};
        for (const ndarray& x : arrays{a, a[{0, range(0, 10)}], a[{ts::ellipsis, range(0, 10)}]}) {
            const la::lu_factors factors = la::lu_factor(x);
            all.insert(all.end(), {factors.lu, factors.permutation, factors.info});
        }
        return all;
    };
    const arrays wanted = compute();
    const without_cusolver unlinked;
    const arrays got = compute();
    for (std::size_t i = 0; i < got.size(); ++i)
        check_values(got[i], wanted[i].values<double>(), {1e-11});
    check_values(got[3], {0, 5});
    check_refused<ts::device_error>([&] { la::qr(a); }, {"qr", "tessel::cusolver"});
    check_refused<ts::device_error>([&] { la::svd(a); }, {"svd", "tessel::cusolver"});
}

TEST_CASE("cuBLAS solves with a triangle in any layout, alone and in a batch") {
    const ts::stream s;
    const index_t n = 17;
    const ndarray wider = ts::normal(s, {2, n, 2 * n}, {1}) / n + ts::eye(s, n, 2 * n);
    const ndarray rows = wider[{ts::ellipsis, range(0, n)}];
    const ndarray spaced = ts::stack({rows, rows}, -1)[{ts::ellipsis, 0}];
    int round = 0;
    for (const ndarray& a : arrays{rows, ts::matrix_transpose(rows), spaced, rows[0]}) {
        for (const index_t sides : {1, 1, 3, 3}) {
            const bool upper = ++round % 2 == 0;
            const ndarray b = ts::normal(s, {round % 3 == 0 ? 1 : 2, n, sides}, {2});
            const ndarray used = a.ndim() == 3 && b.extent(0) == 1 ? ndarray(a[1]) : a;
            const ndarray x = ts::linalg::solve_triangular(used, b, {.upper = upper});
            check_values(ts::matmul(upper ? ts::triu(used) : ts::tril(used), x), b.values<double>(),
                         {1e-13});
        }
    }
}

} // namespace

#endif
