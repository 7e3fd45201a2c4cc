#include "ndarray/arrays.hpp"

#include <tessel/linalg.hpp>

#include <numbers>
#include <random>

namespace {
namespace spectral_tests {

namespace la = ts::linalg;
using ts::dtype;
using ts::matmul;

ndarray t(const ndarray& x) { return ts::matrix_transpose(x); }
ndarray wide_type(const ndarray& x) { return ts::astype(x, dtype::f64); }
double largest(const ndarray& x) { return ts::amax(ts::abs(x)).item<double>(); }
dtype type_of_round(int round) { return round % 2 == 0 ? dtype::f64 : dtype::f32; }

/// LAPACK's scaled residual, |got - want| / (|want| n eps) in the 1-norm. Its tests allow 30 to 50.
void check_residual(const ndarray& got, const ndarray& want, index_t n, dtype type) {
    const auto norm = [](const ndarray& x) { return ts::amax(ts::sum(ts::abs(x), -2), -1); };
    const ndarray allowed = 10 * static_cast<double>(n) * ts::finfo(type).eps * norm(want);
    INFO("off by " << largest(norm(got - want) / allowed) << " of what is allowed");
    CHECK(ts::all(norm(got - want) <= allowed).item<bool>());
}

void check_orthonormal(const ndarray& columns) {
    const ndarray q = wide_type(columns);
    check_residual(matmul(t(q), q), ts::eye(q.stream(), q.extent(-1)), q.extent(-2),
                   columns.type());
}

/// Together, these checks prove the values too.
void check_eigh(const ndarray& a) {
    const auto [w, v] = la::eigh(a);
    REQUIRE(w.type() == a.type());
    check_orthonormal(v);
    check_residual(matmul(wide_type(v) * ts::expand_dims(w, -2), t(wide_type(v))), wide_type(a),
                   a.extent(-1), a.type());
    CHECK(ts::all(ts::diff(w) >= 0).item<bool>());
    check_values(la::eigvalsh(a), w.values<double>(), {10 * ts::finfo(a).eps * largest(w)});
}

void check_svd(const ndarray& a, bool full) {
    const auto [u, s, vh] = la::svd(a, {.full_matrices = full});
    const index_t m = a.extent(-2), n = a.extent(-1), k = std::min(m, n);
    REQUIRE(u.shape() == a.shape().with(a.ndim() - 1, full ? m : k));
    REQUIRE(vh.shape() == a.shape().with(a.ndim() - 2, full ? n : k));
    check_orthonormal(u);
    check_orthonormal(t(vh));
    const auto thin = [k](const ndarray& x) { return wide_type(x[{ts::ellipsis, range(0, k)}]); };
    check_residual(matmul(thin(u) * ts::expand_dims(s, -2), t(thin(t(vh)))), wide_type(a),
                   std::max(m, n), a.type());
    CHECK(ts::all(ts::diff(s) <= 0).item<bool>());
    CHECK(ts::all(s >= 0).item<bool>());
    check_values(la::svdvals(a), s.values<double>(), {10 * ts::finfo(a).eps * largest(s)});
}

ndarray in_layout(const ndarray& x, int choice) {
    if (choice % 4 == 1) return t(ts::clone(t(x)));
    if (choice % 4 == 2) return ts::flip(ts::clone(ts::flip(x)));
    if (choice % 4 == 3) return ts::stack({x, x}, -1)[{ts::ellipsis, 1}];
    return x;
}

ndarray orthonormal(const ts::stream& s, index_t m, index_t n, std::uint64_t seed) {
    return la::qr(ts::normal(s, {m, n}, {seed})).q;
}

/// The spectra of LAPACK's tests: even, graded, clustered at either end, and half zeros.
arrays hard_spectra(const ts::stream& s, index_t n, dtype type) {
    const double eps = ts::finfo(type).eps;
    const ndarray x = ts::linspace(s, 0.0, 1.0, n);
    return {1 - x,
            ts::pow(eps, x),
            ts::where(x == 0, 1.0, eps * ts::ones_like(x)),
            ts::where(x == 1, eps, 1 + 8 * eps * x),
            ts::where(x < 0.5, 1 + x, 0.0),
            1 + ts::floor(3 * x) + std::sqrt(eps) * x};
}

/// Matrices whose reductions are trivial, so that the inner problem sees just these elements.
arrays two_diagonals(const ts::stream& s, index_t n) {
    const ndarray i = ts::arange(s, static_cast<double>(n));
    const ndarray one = ts::ones_like(i);
    const auto with = [&](const ndarray& diagonal, const ndarray& above) {
        return ts::eye(s, n) * diagonal + ts::eye(s, n, n, {.k = 1}) * above;
    };
    return {with(ts::abs(i - n / 2), one), // Wilkinson's, with pairs of nearly equal values
            with(ts::abs(i % 11 - 5), ts::where(i % 11 == 0, 1e-7, one)), // several, glued
            with(0 * one, one),
            with(i % 3 - 1, i % 4),
            with(ts::pow(1e-9, i), ts::pow(1e-9, i)), // down to subnormal numbers
            with(ts::pow(0.1, n - i), ts::pow(0.1, n - i)),
            0 * with(one, one)};
}

TEST_CASE("eigh and svd decompose random matrices in any layout", "[spectral]") {
    const ts::stream s;
    std::mt19937 random(18); // NOLINT(bugprone-random-generator-seed): the cases must repeat
    for (int round = 0; round < (on_gpu ? 8 : 16); ++round) {
        const auto up_to = [&](index_t most) { return 1 + static_cast<index_t>(random() % most); };
        const index_t m = up_to(round < 6 ? 6 : on_gpu ? 20 : 70);
        const index_t n = up_to(round < 6 ? 6 : on_gpu ? 20 : 70);
        INFO("round " << round << ": " << m << " x " << n);
        const ts::normal_options options{.type = type_of_round(round)};
        const ndarray a = ts::normal(s, {up_to(2), 1, m, n}, {random()}, options);
        check_svd(in_layout(a, round / 2), round % 3 == 0);
        const ndarray square = ts::normal(s, {up_to(3), n, n}, {random()}, options);
        check_eigh(in_layout(square + t(square), round / 2));
    }
}

TEST_CASE("eigh and svd hold on hard and badly scaled matrices", "[spectral]") {
    const ts::stream s;
    const index_t n = GENERATE(5, on_gpu ? 12 : 37); // small matrices have a method of their own
    const ndarray left = orthonormal(s, n + 3, n, 1), right = orthonormal(s, n, n, 2);
    for (const dtype type : {dtype::f64, dtype::f32}) {
        const ndarray sigma = ts::expand_dims(ts::stack(hard_spectra(s, n, type)), -2);
        const ndarray signs = 1 - 2 * (ts::arange(s, n) % 2);
        const ndarray symmetric = matmul(right * sigma * signs, t(right));
        const double extreme = type == dtype::f64 ? 1e290 : 1e29;
        const ndarray scales = ts::reshape(
            ts::asarray(s, {1.0, extreme, 1 / extreme, 1.0, extreme, 1 / extreme}), {-1, 1, 1});
        check_svd(ts::astype(matmul(left * sigma, t(right)) * scales, type), false);
        check_eigh(ts::astype((symmetric + t(symmetric)) * scales, type));

        const ndarray bidiagonal = ts::astype(ts::stack(two_diagonals(s, n)), type);
        check_svd(bidiagonal, true);
        check_eigh(bidiagonal + t(ts::triu(bidiagonal, 1)));
        check_svd(ts::ones(s, {n, n + 1}, type), true);
        check_eigh(ts::ones(s, {n, n}, type));
    }
}

TEST_CASE("eigh and svd give the known values", "[spectral]") {
    const ts::stream s;
    const index_t n = 33;
    const ndarray difference = ts::eye(s, n + 1, n) - ts::eye(s, n + 1, n, {.k = -1});
    const ndarray roots = 2 * ts::sin(ts::arange(s, 1, n + 1) * (std::numbers::pi / (2 * n + 2)));
    const double error = n * ts::finfo(roots).eps; // times the norm, which is 2 and then 4
    check_values(ts::flip(la::svdvals(difference)), roots.values<double>(), {2 * error});
    const ndarray garbage = ts::triu(ts::full(s, {n, n}, not_a_number), 1);
    check_values(la::eigvalsh(matmul(t(difference), difference) + garbage),
                 (roots * roots).values<double>(), {4 * error});
    check_values(la::svdvals(ts::asarray(s, {{0, -3}, {4, 0}})), {4, 3}, {1e-15});
}

TEST_CASE("eigh and svd hold where threads share a matrix", "[spectral][large]") {
    const ts::stream s;
    const index_t n = on_gpu ? 40 : 301;
    for (const dtype type : {dtype::f64, dtype::f32}) {
        const ndarray a = ts::normal(s, {n + 20, n}, {1}, {.type = type});
        check_svd(a, true);
        check_eigh(matmul(t(a), a) + t(matmul(t(a), a)));
    }
    check_svd(ts::normal(s, {2, 8, 4100}, {2}), false); // this one starts with QR
    if (!on_gpu) check_svd(ts::normal(s, {330, 100}, {3}), true);
}

TEST_CASE("eigh and svd take a large batch", "[spectral][large]") {
    const ts::stream s;
    const ndarray a = ts::normal(s, {64, 10, 9}, {1}, {.type = dtype::f32});
    check_svd(a, false);
    check_eigh(matmul(t(a), a) + t(matmul(t(a), a)));
}

TEST_CASE("a matrix that is not finite gives NaN, and leaves its neighbours alone", "[spectral]") {
    const ts::stream s;
    const int n = GENERATE(2, 9);
    const ndarray a = ts::tile(2 * ts::eye(s, n), {3, 1, 1});
    a[{0, 1, 0}] = not_a_number;
    a[{2, 0, 0}] = -inf;
    for (const ndarray& values : {la::eigvalsh(a), la::svdvals(a)}) {
        check_values(ts::mean(ts::isnan(values), 1), {1, 0, 1});
        check_values(values[1], std::vector<double>(n, 2), {1e-15});
    }
    check_values(la::matrix_rank(a), {0, 1.0 * n, 0});
    const ndarray b = ts::ones(s, {n, 1});
    for (const ndarray& x : {la::eigh(a).eigenvectors, la::svd(a).u, la::svd(a).vh, la::pinv(a),
                             la::lstsq(a, b).solution}) {
        check_values(ts::mean(ts::isnan(x), {1, 2}), {1, 0, 1});
    }
}

TEST_CASE("the spectral functions take empty arrays, and refuse wrong ones", "[spectral]") {
    const ts::stream s;
    const ndarray no_columns = ts::zeros(s, {2, 0});
    CHECK(la::eigh(ts::zeros(s, {3, 0, 0})).eigenvalues.shape() == ts::any_dims{3, 0});
    CHECK(la::eigh(ts::zeros(s, {0, 3, 3})).eigenvectors.shape() == ts::any_dims{0, 3, 3});
    CHECK(la::svd(ts::zeros(s, {0, 2, 3})).vh.shape() == ts::any_dims{0, 3, 3});
    check_values(la::svd(no_columns).u, {1, 0, 0, 1});
    check_values(la::svd(t(no_columns)).vh, {1, 0, 0, 1});
    check_values(la::matrix_rank(no_columns), {0});
    CHECK(la::pinv(no_columns).shape() == ts::any_dims{0, 2});
    CHECK(la::lstsq(no_columns, ts::ones(s, {2})).solution.shape() == ts::any_dims{0});
    check_values(la::lstsq(t(no_columns), ts::ones(s, {0})).solution, {0, 0});
    const auto invert = ts::compile([](const ndarray& x) { return la::pinv(x); });
    const auto fit =
        ts::compile([](const ndarray& x, const ndarray& y) { return la::lstsq(x, y).solution; });
    for (int call = 0; call < 3; ++call) {
        CHECK(invert(no_columns).shape() == ts::any_dims{0, 2});
        CHECK(fit(no_columns, ts::ones(s, {2})).shape() == ts::any_dims{0});
        check_values(fit(t(no_columns), ts::ones(s, {0})), {0, 0});
    }

    const ndarray a = ts::ones(s, {3, 2});
    check_refused([&] { la::eigh(a); }, {"eigh", "square", "[3, 2]"});
    check_refused([&] { la::svdvals(a[0]); }, {"svdvals", "[2]"});
    check_refused([&] { la::svd(ts::astype(a, dtype::c64)); }, {"svd", "real"});
    check_refused([&] { la::pinv(a, {.rtol = -1}); }, {"pinv", "rtol", "-1"});
    check_refused([&] { la::lstsq(a, a[0]); }, {"lstsq", "[3, 2]", "[2]"});
}

TEST_CASE("lstsq and pinv find the solution of least norm, at any rank", "[spectral]") {
    const ts::stream s;
    const index_t cases[][3] = {{30, 7, 7}, {30, 7, 4}, {7, 30, 7}, {7, 30, 2},
                                {9, 9, 9},  {9, 9, 8},  {5, 1, 1},  {20, 18, 18}};
    for (int round = 0; const auto [m, n, rank] : cases) {
        INFO(m << " x " << n << " of rank " << rank);
        const dtype type = type_of_round(round++ / 3);
        const ndarray u = orthonormal(s, m, rank, 1), v = orthonormal(s, n, rank, 2);
        const ndarray sigma = ts::linspace(s, 5.0, 1.0, rank);
        const ndarray a = in_layout(ts::astype(matmul(u * sigma, t(v)), type), round);
        const ndarray inverse = matmul(v / sigma, t(u));
        const tolerance allowed{200 * ts::finfo(type).eps};
        check_values(la::pinv(a), inverse.values<double>(), allowed);
        check_values(la::matrix_rank(a), {static_cast<double>(rank)});
        for (const ndarray& b : {ts::normal(s, {m}, {3}, {.type = type}),
                                 ts::normal(s, {2, m, 3}, {4}, {.type = type})}) {
            const la::lstsq_result fit = la::lstsq(a, b);
            CHECK(fit.solution.type() == type);
            CHECK(fit.solution.shape() == matmul(inverse, b).shape());
            check_values(fit.solution, matmul(inverse, b).values<double>(), allowed);
            check_values(fit.rank, {static_cast<double>(rank)});
        }
    }
}

TEST_CASE("lstsq sees a rank that the diagonal of R hides", "[spectral]") {
    const ts::stream s;
    const index_t n = 30; // every pivot is 1, but the least singular value is near 2^-n
    const ndarray hidden = 2 * ts::eye(s, n) - ts::triu(ts::ones(s, {n, n}));
    const ndarray both = ts::stack({ts::eye(s, n), hidden});
    const ndarray b = ts::ones(s, {n});
    const la::lstsq_result fit = la::lstsq(both, b, {.rtol = 1e-6});
    check_values(fit.rank, {n, n - 1});
    check_values(fit.solution, matmul(la::pinv(both, {.rtol = 1e-6}), b).values<double>(), {1e-12});
    check_values(la::lstsq(both, b).rank, {n, n});
}

TEST_CASE("lstsq keeps the rank of many samples in float", "[spectral][large]") {
    const ts::stream s;
    const ndarray x = ts::linspace(s, 0.0, 1.0, on_gpu ? 5000 : 100000, {.type = dtype::f32});
    const ndarray one = ts::ones_like(x);
    const ndarray y = 1 - 2 * x + 3 * x * x * x;
    check_values(la::lstsq(ts::stack({one, x, x * x, x * x * x}, 1), y).solution, {1, -2, 0, 3},
                 {1e-3});
    check_values(la::lstsq(ts::stack({one, x, 1 - x}, 1), y).rank, {2});
}

using function = std::function<ndarray(const ndarray&)>;

/// Compares the derivative of a weighted sum of `f`, along a direction, with a central difference.
void check_slope(const function& f, const ndarray& x, const ndarray& direction) {
    const ndarray weights = ts::normal(x.stream(), f(x).shape(), {9});
    const function loss = [&](const ndarray& at) { return ts::sum(f(at) * weights); };
    const ndarray difference = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6;
    check_values(ts::sum(ts::grad(loss)(x) * direction), difference.values<double>(), {1e-7, 1e-6});
}

TEST_CASE("the spectral functions have first and second derivatives", "[spectral]") {
    const ts::stream s;
    const auto check_twice = [](const function& f, const ndarray& x, const ndarray& direction) {
        check_slope(f, x, direction);
        if (on_gpu) return; // the rules are the same, and a simulator is slow
        check_slope(ts::grad([&](const ndarray& at) { return ts::sum(ts::sin(f(at))); }), x,
                    direction);
    };
    const auto symmetric = [&](std::uint64_t seed) {
        const ndarray x = ts::normal(s, {2, 4, 4}, {seed});
        return x + t(x);
    };
    check_twice(la::eigvalsh, symmetric(1), symmetric(2));
    check_twice(
        [](const ndarray& x) {
            const auto [w, v] = la::eigh(x);
            return v * v * ts::expand_dims(w, -2);
        },
        symmetric(1), symmetric(2));

    for (const auto& [m, n] : {std::pair{5, 3}, {2, 4}}) {
        INFO(m << " x " << n);
        const ndarray a = ts::normal(s, {m, n}, {3}), da = ts::normal(s, {m, n}, {4});
        const ndarray b = ts::normal(s, {2, m, 2}, {5});
        check_twice(la::svdvals, a, da);
        check_twice(
            [](const ndarray& x) {
                const auto [u, sigma, vh] = la::svd(x, {.full_matrices = false});
                return matmul(u * u * u * ts::exp(-sigma), vh);
            },
            a, da);
        check_twice([](const ndarray& x) { return la::pinv(x); }, a, da);
        check_twice([&](const ndarray& x) { return la::lstsq(x, b).solution; }, a, da);
        check_slope([&](const ndarray& y) { return la::lstsq(a, y).solution; }, b, ts::cos(b));
        // The product keeps its rank, which is below both of its extents.
        const ndarray factor = ts::normal(s, {m, 7}, {6});
        check_slope(
            [&](const ndarray& x) {
                return la::lstsq(matmul(t(x), factor + ts::sum(x)), ts::ones(s, {x.extent(1)}))
                    .solution;
            },
            a, da);
    }
}

TEST_CASE("equal values do not spoil a gradient that exists", "[spectral]") {
    const ts::stream s;
    const ndarray identity = ts::eye(s, 3);
    const auto slope_of = [&](const function& f) {
        return ts::grad([&](const ndarray& x) { return ts::sum(f(x)); })(identity);
    };
    const std::vector<double> ones = identity.values<double>();
    check_values(slope_of([](const ndarray& x) { return la::eigh(x).eigenvalues; }), ones, {1e-14});
    check_values(slope_of([](const ndarray& x) { return la::svd(x).s; }), ones, {1e-14});
    check_values(slope_of([](const ndarray& x) { return la::pinv(x); }), std::vector<double>(9, -1),
                 {1e-14});
}

TEST_CASE("the spectral functions can be compiled and captured", "[spectral]") {
    const ts::stream s;
    const function all = [](const ndarray& a) {
        const ndarray b = ts::sum(a * a, -1);
        return la::eigh(matmul(t(a), a)).eigenvalues + la::svdvals(a) + matmul(la::pinv(a), b) +
               la::lstsq(a, b).solution;
    };
    const function slope = ts::grad([&](const ndarray& a) { return ts::sum(all(a)); });
    const auto compiled = ts::compile(all);
    const auto compiled_slope = ts::compile(slope);
    const ndarray a = ts::empty(s, {5, 3});
    for (std::uint64_t round = 0; round < 4; ++round) {
        a.assign(ts::normal(s, {5, 3}, {round}));
        check_values(compiled(a), all(a).values<double>(), {1e-12});
    }
    check_values(compiled_slope(a), slope(a).values<double>(), {1e-11});

    ndarray result;
    const ts::graph graph = ts::capture(s, [&] { result = all(a); });
    a.assign(ts::normal(s, {5, 3}, {7}));
    graph.replay();
    check_values(result, all(a).values<double>(), {1e-12});
    if (!on_gpu) return;
    const ndarray larger = ts::eye(s, 9);
    check_refused<ts::capture_error>([&] { return ts::capture(s, [&] { la::eigh(larger); }); },
                                     {"eigh", "cuSOLVER", "captured"});
}

} // namespace spectral_tests
} // namespace
