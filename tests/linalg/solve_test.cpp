// Solves, inverses and determinants: residuals, failures, and their use under compile and capture.

#include "linalg/matrices.hpp"

namespace test_matrices {
namespace {

void check_solution(const ndarray& a, const ndarray& x, const ndarray& b) {
    check_product(a, x, b, norm_1(a) * norm_1(x));
}

void check_all_solves(matrix_source& draw, index_t n, index_t sides, kind which, ts::dtype type) {
    const ts::array_shape shape = draw.batched(n, n);
    const ndarray a = draw.in_some_layout(draw.of_kind(which, shape, type), type);
    const ndarray b = draw.in_some_layout(draw.uniform(shape.with(-1, sides)), type);
    INFO(to_string(b.shape()) << " " << to_string(type) << " of kind " << static_cast<int>(which));
    check_solution(a, la::solve(a, b), b);
    check_solution(a, la::lu_solve(la::lu_factor(a), b), b);
    check_solution(a, la::inv(a), identity_for(a));

    const bool upper = draw.between(0, 1) == 1;
    const ndarray definite = ts::astype(positive_definite(draw.uniform(shape)), type);
    const ndarray factor = la::cholesky(definite, {upper});
    check_solution(definite, la::cholesky_solve(factor, b, {upper}), b);

    // What is not to be read holds NaN.
    const bool unit = draw.between(0, 1) == 1;
    const ndarray diagonal = identity_for(a) > 0;
    const ndarray triangle = unit ? ts::where(diagonal, 1, factor / n) : factor;
    const ndarray unread = unit ? (factor == 0) | diagonal : factor == 0;
    const ndarray given = draw.in_some_layout(ts::where(unread, not_a_number, triangle), type);
    check_solution(triangle, la::solve_triangular(given, b, {upper, unit}), b);
}

TEST_CASE("solves have small residuals, whatever the condition and the scale") {
    matrix_source draw(11);
    const index_t most = on_gpu ? 12 : 40;
    for (int round = 0; round < (on_gpu ? 2 : 4); ++round) {
        for (const kind which : all_kinds) {
            if (which == kind::rank_deficient) continue;
            const index_t sides = draw.between(1, round < 2 ? 4 : most);
            check_all_solves(draw, draw.between(1, most), sides, which, type_of_round(round));
        }
    }
    if (on_gpu) return;
    check_all_solves(draw, 131, 3, kind::random, ts::dtype::f32);
    check_all_solves(draw, 70, 1, kind::random, ts::dtype::f64);
}

TEST_CASE("right-hand sides broadcast, and one axis is a vector") {
    matrix_source draw(12);
    const std::pair<ts::array_shape, ts::array_shape> cases[] = {{{5, 5}, {2, 3, 5, 2}},
                                                                 {{4, 5, 5}, {5, 2}},
                                                                 {{4, 1, 5, 5}, {3, 5, 1}},
                                                                 {{1, 5, 5}, {1, 4, 5, 1}}};
    for (const auto& [a_shape, b_shape] : cases) {
        const ndarray a = draw.uniform(a_shape);
        const ndarray b = draw.uniform(b_shape, ts::dtype::f32);
        const ndarray x = la::solve(a, b);
        CHECK(x.shape() == ts::matmul(a, b).shape());
        check_solution(a, x, b);
        check_solution(a, la::lu_solve(la::lu_factor(a), b), b);
        const ndarray v = draw.uniform(5);
        CHECK(la::solve(a, v).shape() == a.shape().without(-1));
        check_solution(a, ts::expand_dims(la::solve(a, v), -1), ts::expand_dims(v, -1));
    }
}

TEST_CASE("pivots without a reciprocal are divided by") {
    const ts::stream s;
    const ndarray a = ts::asarray(s, {{2, 1}, {4, 3}}) * 0x1p-1060;
    check_values(la::solve(a, ts::tile(a, {1, 9})) [{ts::ellipsis, range(0, 2)}], { 1, 0, 0, 1 });
}

TEST_CASE("determinants") {
    const ts::stream s;
    const ndarray a = ts::asarray(s, {{{0, 2}, {4, 1}}, {{2, 1}, {1, 4}}, {{1, 2}, {2, 4}}});
    check_values(la::det(a), {-8, 7, 0});
    check_values(la::slogdet(a).sign, {-1, 1, 0});
    check_values(la::slogdet(a).logabsdet, {std::log(8), std::log(7), -inf}, {1e-15});
    check_values(la::det(ts::zeros(s, {2, 0, 0})), {1, 1});
    check_values(la::slogdet(ts::full(s, {2, 2}, not_a_number)).sign, {not_a_number});

    // No partial product overflows.
    const ndarray scales = ts::asarray(s, {0x1p900, 0x1p900, 0x1p-900, -0x1p-899});
    check_values(la::det(ts::eye(s, 4) * scales), {-2});
    const ndarray large = ts::flip(ts::eye(s, 22, {}, {.type = ts::dtype::f32}), 0) * 1024;
    check_values(la::det(large), {-inf});
    check_values(la::slogdet(large).logabsdet, {220 * std::log(2)}, {0, rounding<float>});
}

TEST_CASE("a singular matrix is named by its place in the batch") {
    const ts::stream s;
    for (const index_t n : {3, 20}) {
        const ndarray a = ts::clone(ts::broadcast_to(ts::eye(s, n), {2, 3, n, n}));
        a[{1, 2, 1}] = a[{1, 2, 0}];
        const ndarray b = ts::ones(s, n);
        check_refused([&] { la::solve(a, b); }, {"solve:", "at [1, 2]", "singular", "pivot 2 of"});
        check_refused([&] { la::inv(a[1]); }, {"inv:", "at [2]", "singular"});
        check_refused([&] { la::inv(a[{1, 2}]); }, {"inv: the matrix [", "singular"});
        for (const auto& [value, info] : {la::try_solve(a, b), la::try_inv(a)}) {
            check_values(info, {0, 0, 0, 0, 0, 2});
            CHECK(ts::all(ts::isnan(value[{1, 2}])).item<bool>());
            CHECK(ts::all(ts::isfinite(value[0])).item<bool>());
        }
    }
}

TEST_CASE("a compiled solve checks every call") {
    matrix_source draw(13);
    const ndarray a = draw.uniform({9, 9});
    const ndarray b = draw.uniform({9, 1});
    const auto solver = ts::compile([&](const ndarray& m) { return la::solve(m + 0, b); });
    for (int call = 0; call < 4; ++call) check_solution(a, solver(a), b);
    a[4] = 0;
    check_refused([&] { solver(a); }, {"solve:", "singular"});
}

TEST_CASE("what does not wait can be compiled and captured") {
    matrix_source draw(14);
    const auto everything = [](const ndarray& a) {
        const auto [q, r] = la::qr(a);
        return la::try_solve(a, q).value + la::try_cholesky(a).value + la::try_inv(a).value +
               la::lu(a).u + la::solve_triangular(r, a, {.upper = true}) + la::slogdet(a).logabsdet;
    };
    const ndarray a = positive_definite(draw.uniform({10, 10}));
    const ndarray result = everything(a);
    const ts::graph recorded = ts::capture(a.stream(), [&] { result.assign(everything(a)); });
    const auto compiled = ts::compile(everything);
    for (int call = 0; call < 4; ++call) {
        a.assign(positive_definite(draw.uniform({10, 10})));
        recorded.replay();
        check_values(result, everything(a).values<double>());
        check_values(compiled(a), result.values<double>(), {1e-13});
    }
    check_refused<ts::capture_error>([&] { run(a.stream(), mode::captured, [&] { la::inv(a); }); },
                                     {"inv:", "try_inv"});
}

TEST_CASE("empty systems") {
    const ts::stream s;
    CHECK(la::solve(ts::zeros(s, {0, 0}), ts::zeros(s, 0)).shape() == ts::any_dims{0});
    CHECK(la::solve(ts::eye(s, 3), ts::zeros(s, {3, 0})).shape() == ts::any_dims{3, 0});
    CHECK(la::solve(ts::eye(s, 3), ts::zeros(s, {0, 3, 2})).shape() == ts::any_dims{0, 3, 2});
    CHECK(la::solve(ts::zeros(s, {0, 3, 3}), ts::ones(s, 3)).shape() == ts::any_dims{0, 3});
    check_values(la::try_inv(ts::zeros(s, {2, 0, 0})).info, {0, 0});
}

TEST_CASE("solves refuse shapes that do not fit") {
    const ts::stream s;
    const ndarray a = ts::ones(s, {4, 3, 3});
    check_refused([&] { la::solve(a, ts::ones(s, 2)); }, {"solve:", "rows", "[4, 3, 3]", "[2]"});
    check_refused([&] { la::solve(a, ts::ones(s, {4, 3})); }, {"expand_dims"});
    check_refused([&] { la::solve(a, ts::ones(s, {2, 3, 1})); }, {"broadcast", "[2, 3, 1]"});
    check_refused([&] { la::solve(a, ts::ones(s, {})); }, {"vector or matrices"});
    check_refused([&] { la::det(ts::ones(s, {2, 3})); }, {"det:", "square", "[2, 3]"});
    check_refused([&] { la::lu_solve({a, ts::arange(s, 3), {}}, a); },
                  {"lu_solve:", "permutation"});
}

} // namespace
} // namespace test_matrices
