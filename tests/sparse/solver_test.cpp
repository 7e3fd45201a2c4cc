#include "sparse/matrices.hpp"

namespace {

struct method {
    const char* name;
    decltype(&sparse::cg) solve;
    double drift; ///< of a matrix that it can solve
};

constexpr method methods[] = {
    {"cg", sparse::cg, 0}, {"bicgstab", sparse::bicgstab, 0.5}, {"gmres", sparse::gmres, 0.5}};

double relative_residual(const triplets& a, const ndarray& x, const ndarray& b) {
    const std::vector<double> product = a.times(x.values<double>()), want = b.values<double>();
    double miss = 0, size = 0;
    for (std::size_t i = 0; i < want.size(); ++i) {
        miss = std::hypot(miss, want[i] - product[i]);
        size = std::hypot(size, want[i]);
    }
    return miss / size;
}

TEST_CASE("each solver converges with each kind of matrix and preconditioner") {
    const ts::stream s;
    for (const method& m : methods) {
        INFO(m.name);
        const triplets entries = grid_matrix(5, m.drift, 2);
        for (const ts::dtype type : {ts::dtype::f64, ts::dtype::f32}) {
            const double tolerance = type == ts::dtype::f64 ? 1e-10 : 1e-4;
            const csr_matrix a = entries.on(s, type), inverse = sparse::jacobi(a);
            const ndarray b = ts::flip(ts::normal(s, 25, {1}, {.type = type}));
            const auto iterations = [&](const sparse::linear_operator& op,
                                        const sparse::linear_operator& preconditioner) {
                const sparse::solver_result result =
                    m.solve(op, b, {.tolerance = tolerance, .preconditioner = preconditioner});
                CHECK(result.converged);
                CHECK(result.solution.type() == type);
                CHECK(result.residual <= tolerance);
                check_close({relative_residual(entries, result.solution, b)}, {result.residual},
                            {tolerance / 20});
                return result.iterations;
            };
            const index_t with_jacobi = iterations(a, inverse);
            if (type == ts::dtype::f32) continue;
            CHECK(with_jacobi < iterations(a, {}));
            CHECK(with_jacobi ==
                  iterations([&](const ndarray& x) { return ts::matmul(a, x); },
                             [&](const ndarray& r) { return inverse.values() * r; }));
        }
    }
}

TEST_CASE("the number of iterations is that of the theory") {
    const ts::stream s;
    // A Krylov method needs one iteration for each distinct eigenvalue.
    const csr_matrix a = sparse::from_diagonal(ts::arange(s, 300) % 3 + 1);
    const csr_matrix pair = sparse::from_dense(ts::asarray(s, {{2, 1}, {1, 1}}));
    const csr_matrix inverse = sparse::from_dense(ts::asarray(s, {{1, -1}, {-1, 2}}));
    const ndarray b = ts::asarray(s, {3, 2});
    for (const method& m : methods) {
        INFO(m.name);
        CHECK(m.solve(a, ts::ones(s, 300), {.tolerance = 1e-12}).iterations == 3);
        CHECK(m.solve(a.with_values(-a.values()), ts::ones(s, 300), {}).iterations == 3);
        CHECK(m.solve(pair, b, {.preconditioner = inverse}).iterations == 1);
        const auto started = m.solve(pair, b, {.initial_guess = ts::ones(s, 2)});
        CHECK(started.iterations == 0);
        check_values(started.solution, {1, 1});
        CHECK(m.solve(pair, b, {.absolute_tolerance = 4}).iterations == 0);
    }
}

TEST_CASE("conjugate gradients sum correctly across tasks and a split row") {
    const ts::stream s;
    const index_t n = on_gpu ? 1500 : 6000;
    triplets arrow{n, n};
    for (index_t i = 0; i < n; ++i) {
        arrow.add(i, i, i == n / 2 ? double(n) : 2);
        if (i == n / 2) continue;
        arrow.add(i, n / 2, 1);
        arrow.add(n / 2, i, 1);
    }
    const ndarray b = ts::normal(s, n, {1});
    const auto result = sparse::cg(arrow.on(s), b, {.tolerance = 1e-6, .check_every = 1});
    CHECK(result.iterations == 3);
    CHECK(relative_residual(arrow, result.solution, b) < 1e-6);
}

TEST_CASE("checks report progress, and their spacing changes no bit") {
    const ts::stream s;
    for (const method& m : methods) {
        INFO(m.name);
        const csr_matrix a = grid_matrix(5, m.drift).on(s);
        const ndarray b = ts::normal(s, 25, {2});
        std::vector<index_t> seen;
        double last = 1;
        const auto note = [&](index_t iterations, double residual) {
            seen.push_back(iterations);
            last = residual;
        };
        const auto each = m.solve(a, b, {.restart = 6, .check_every = 1, .progress = note});
        CHECK(std::ssize(seen) == each.iterations);
        check_close({last}, {each.residual}, {0, 1e-6});
        const auto seldom = m.solve(a, b, {.restart = 6, .check_every = 8});
        CHECK(seldom.iterations == each.iterations);
        check_values(seldom.solution, each.solution.values<double>());

        seen.clear();
        const auto cut = m.solve(a, b, {.max_iterations = 3, .check_every = 2, .progress = note});
        CHECK(seen == std::vector<index_t>{2, 3});
        CHECK(!cut.converged);
        check_close({last}, {cut.residual}, {0, 1e-9});
    }
}

TEST_CASE("solvers take batches, zeros, and numbers whose squares are out of range") {
    const ts::stream s;
    const csr_matrix a = grid_matrix(2).on(s, ts::dtype::f32);
    const ndarray sizes = ts::asarray(s, {{1e30}, {0.}, {1e-30}}, ts::dtype::f32);
    const ndarray x = sizes * ts::asarray(s, {1, 2, 3, 5}, ts::dtype::f32);
    for (const method& m : methods) {
        INFO(m.name);
        const auto result = m.solve(a, ts::matmul(x, a), {});
        CHECK(result.converged);
        check_values(result.solution, x.values<double>(), {0, 1e-4});
        CHECK(m.solve(triplets{0, 0}.on(s), ts::zeros(s, 0), {}).converged);
        CHECK(m.solve(a, ts::zeros(s, {0, 4}), {}).solution.shape() == ts::any_dims{0, 4});
    }
}

TEST_CASE("NaN, singular matrices and unreachable tolerances end without converging") {
    const ts::stream s;
    const csr_matrix a = grid_matrix(3).on(s);
    const ndarray b = ts::normal(s, 9, {3});
    const sparse::solver_options endless{.max_iterations = index_t{1} << 60};
    for (const method& m : methods) {
        INFO(m.name);
        for (const auto& result :
             {m.solve(a, b * not_a_number, endless), m.solve(a, b * inf, endless),
              m.solve(a.with_values(a.values() * not_a_number), b, endless)}) {
            CHECK(!result.converged);
            CHECK(std::isnan(result.residual));
            CHECK(ts::all(ts::isnan(result.solution)).item<bool>());
        }
        sparse::solver_options spoiled = endless;
        spoiled.preconditioner = [](const ndarray& r) { return r * not_a_number; };
        CHECK(!m.solve(a, b, spoiled).converged);
        CHECK(!m.solve(a.with_values(a.values() * 0), b, endless).converged);
        const auto singular =
            m.solve(sparse::from_diagonal(ts::asarray(s, {1, 0})), ts::ones(s, 2), {});
        CHECK(!singular.converged);
        CHECK(singular.residual > 0.7);

        // The recurrence goes below this tolerance, but the true residual in float cannot.
        const auto rounded =
            m.solve(grid_matrix(3).on(s, ts::dtype::f32), ts::astype(b, ts::dtype::f32),
                    {.tolerance = 1e-12, .max_iterations = 1000});
        CHECK(!rounded.converged);
        CHECK(rounded.residual < 1e-6);
        CHECK(rounded.iterations < 1000);
    }
}

TEST_CASE("gmres keeps its best solution when a singular matrix spoils a cycle") {
    const ts::stream s;
    const ndarray a = ts::ones(s, {2, 2}), b = ts::asarray(s, {1.0, 2.0});
    const auto result = sparse::gmres(sparse::from_dense(a), b);
    CHECK(!result.converged);
    CHECK(std::abs(result.residual - std::sqrt(0.1)) < 1e-9);
    CHECK(ts::amax(ts::abs(ts::matmul(a, result.solution) - 1.5)).item<double>() < 1e-9);
}

TEST_CASE("a solve with only an absolute tolerance has a gradient, however small") {
    const ts::stream s;
    const csr_matrix a = grid_matrix(5).on(s);
    const ndarray weights = ts::normal(s, 25, {1});
    for (const method& m : methods) {
        INFO(m.name);
        const ndarray slope = ts::grad([&](const ndarray& b) {
            const auto result = m.solve(a, b, {.tolerance = 0, .absolute_tolerance = 1e-9});
            return 1e-12 * ts::sum(weights * result.solution);
        })(ts::normal(s, 25, {2}));
        CHECK(ts::amax(ts::abs(1e12 * ts::matmul(slope, a) - weights)).item<double>() < 1e-8);
    }
}

TEST_CASE("a solution has gradients for b and for the matrix's values") {
    const ts::stream s;
    const ndarray b = ts::normal(s, {2, 4}, {4});
    for (const method& m : methods) {
        INFO(m.name);
        const csr_matrix a = grid_matrix(2, m.drift, 0.3).on(s);
        // Squaring each value keeps a symmetric matrix symmetric, as cg needs.
        const auto loss = [&](const ndarray& t, const ndarray& sides) {
            const csr_matrix changed = a.with_values(a.values() + t * ts::square(a.values()));
            const sparse::solver_options options{
                .tolerance = 1e-13, .preconditioner = sparse::jacobi(changed), .check_every = 4};
            return ts::sum(ts::sin(m.solve(changed, sides, options).solution));
        };
        const ndarray t = ts::asarray(s, 0.01);
        check_slope([&](const ndarray& sides) { return loss(t, sides); }, b);
        check_slope([&](const ndarray& u) { return loss(u, b); }, t);
        if (m.solve != sparse::gmres) continue;
        check_slope([&](const ndarray& u) { return ts::grad(loss)(u, b[0]); }, t);
        check_slope(
            [&](const ndarray& values) {
                const ndarray sides = ts::zeros(s, 4);
                sides[1] = values[0];
                return m.solve(a.with_values(values), sides, {.tolerance = 1e-13}).solution[2] * 1;
            },
            a.values());
    }
}

TEST_CASE("solvers refuse what they cannot do") {
    const ts::stream s;
    const csr_matrix a = grid_matrix(2).on(s);
    const ndarray b = ts::ones(s, 4);
    check_refused([&] { sparse::cg(a, ts::ones(s, {4, 1})); }, {"cg", "[4, 4]", "[4, 1]"});
    check_refused([&] { sparse::cg(a, b, {.preconditioner = grid_matrix(1).on(s)}); },
                  {"preconditioner", "[1, 1]"});
    check_refused([&] { sparse::cg(a, b, {.initial_guess = ts::ones(s, 3)}); }, {"guess", "[3]"});
    check_refused([&] { sparse::cg(a, b, {.tolerance = not_a_number}); }, {"tolerance"});
    check_refused([&] { sparse::cg(a, b, {.max_iterations = -1}); }, {"max_iterations"});
    check_refused([&] { sparse::cg(a, b, {.check_every = 0}); }, {"check_every"});
    check_refused([&] { sparse::gmres(a, b, {.restart = 0}); }, {"gmres", "restart"});
    check_refused([&] { sparse::cg([](const ndarray& x) { return ts::sum(x); }, b); }, {"4 real"});
    check_refused<ts::capture_error>([&] { run(s, mode::captured, [&] { sparse::cg(a, b); }); },
                                     {"cg"});
    const auto solution = [&](const ndarray& x) { return sparse::cg(a, x).solution; };
    check_refused([&] { ts::compile(solution)(b); }, {"cg", "compile"});
    const auto scaled = [&](const ndarray& t) {
        return ts::sum(sparse::cg([&](const ndarray& x) { return t * x; }, b).solution);
    };
    check_refused([&] { ts::grad(scaled)(b); }, {"gradient", "csr_matrix"});
    const auto unfinished = [&](const ndarray& x) {
        return sparse::cg(a, x, {.max_iterations = 1}).solution[0] * 1;
    };
    check_refused<ts::error>([&] { ts::grad(unfinished)(b); }, {"gradient did not converge"});
}

} // namespace
