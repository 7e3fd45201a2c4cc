// LU, Cholesky and QR under LAPACK's tests of the residuals.

#include "linalg/matrices.hpp"

namespace test_matrices {
namespace {

void check_lu(const ndarray& a) {
    const auto [p, l, u] = la::lu(a);
    check_product(ts::matmul(p, l), u, a, norm_1(a));
    check_zero(ts::matmul(p, ts::matrix_transpose(p)) - identity_for(p));
    check_zero(ts::triu(l) - ts::eye(a.stream(), l.extent(-2), l.extent(-1)));
    check_zero(ts::tril(u, -1));
    CHECK(ts::amax(ts::abs(l)).item<double>() <= 1); // which is what pivoting is for
}

void check_qr(const ndarray& a, la::qr_mode mode) {
    const auto [q, r] = la::qr(a, {mode});
    const index_t m = a.extent(-2);
    CHECK(q.extent(-1) == (mode == la::qr_mode::complete ? m : std::min(m, a.extent(-1))));
    check_product(q, r, a, norm_1(a));
    check_product(ts::matrix_transpose(q), q, identity_for(q), 1);
    check_zero(ts::tril(r, -1));
}

/// The triangle that must not be read holds NaN.
void check_cholesky(matrix_source& draw, const ndarray& a, ts::dtype type, bool upper) {
    const ndarray ones = ts::ones_like(a);
    const ndarray given = ts::where((upper ? ts::triu(ones) : ts::tril(ones)) > 0, a, not_a_number);
    const ndarray factor = la::cholesky(draw.in_some_layout(given, type), {upper});
    const ndarray l = upper ? ts::matrix_transpose(factor) : factor;
    check_product(l, ts::matrix_transpose(l), a, norm_1(a));
    check_zero(ts::triu(l, 1));
}

void check_all_factors(matrix_source& draw, index_t m, index_t n, kind which, ts::dtype type) {
    const ndarray x = draw.of_kind(which, draw.batched(m, n), type);
    INFO(to_string(x.shape()) << " " << to_string(type) << " of kind " << static_cast<int>(which));
    check_lu(draw.in_some_layout(x, type));
    check_qr(draw.in_some_layout(x, type),
             draw.between(0, 2) == 0 ? la::qr_mode::complete : la::qr_mode::reduced);
    const double size = norm_1(x);
    const double shift = 8 * static_cast<double>(m) * epsilon_of(type);
    check_cholesky(draw, positive_definite(x / size, shift) * size, type, draw.between(0, 1) == 1);
}

TEST_CASE("factorisations have small residuals, whatever the condition and the scale") {
    matrix_source draw(1);
    const index_t most = on_gpu ? 12 : 40;
    for (int round = 0; round < (on_gpu ? 2 : 4); ++round) {
        for (const kind which : all_kinds) {
            const index_t m = draw.between(1, most);
            const index_t n = round == 0 ? m + 1 : draw.between(2, most);
            check_all_factors(draw, m, n, which, type_of_round(round));
        }
    }
}

TEST_CASE("factorisations of several panels") {
    if (on_gpu) return; // the panels are the CPU's
    matrix_source draw(2);
    check_all_factors(draw, 131, 131, kind::random, ts::dtype::f64);
    check_all_factors(draw, 137, 129, kind::rank_deficient, ts::dtype::f32);
    check_all_factors(draw, 45, 147, kind::graded, ts::dtype::f64);
    const ndarray tall = draw.uniform({300, 35});
    check_lu(tall);
    check_qr(tall, la::qr_mode::reduced);
}

TEST_CASE("factorisations with the widest panels", "[large]") {
    if (on_gpu) return;
    matrix_source draw(3);
    check_all_factors(draw, 450, 401, kind::ill_conditioned, ts::dtype::f32);
    check_all_factors(draw, 1213, 1301, kind::random, ts::dtype::f64);
}

TEST_CASE("a matrix that threads share has the factors that it has in a batch") {
    if (on_gpu) return;
    matrix_source draw(4);
    const ndarray x = draw.uniform({2, 150, 8}, ts::dtype::f32);
    const ndarray a = ts::astype(positive_definite(x), ts::dtype::f32);
    const auto factors = [](const ndarray& m) {
        return ts::stack({la::lu_factor(m).lu, la::cholesky(m)}, -1);
    };
    CHECK(ts::all(factors(a)[1] == factors(a[1])).item<bool>());
}

TEST_CASE("factors of known matrices") {
    const ts::stream s;
    const ndarray a = ts::asarray(s, {{4, 2}, {2, 10}});
    check_values(la::cholesky(a), {2, 0, 1, 3});
    check_values(la::cholesky(a, {.upper = true}), {2, 1, 0, 3});
    CHECK(la::cholesky(a).type() == ts::dtype::f64);
    CHECK(la::cholesky(ts::astype(a, ts::dtype::bf16)).type() == ts::dtype::f32);

    const la::lu_factors f = la::lu_factor(ts::asarray(s, {{1, 3, 0}, {0, 0, 2}, {2, 4, 0}}));
    check_values(f.lu, {2, 4, 0, 0.5, 1, 0, 0, 0, 2});
    check_values(f.permutation, {2, 0, 1});
    check_values(f.info, {0});
    check_values(la::lu_factor(ts::asarray(s, {{1, 2, 3}, {2, 4, 1}, {4, 8, 0}})).info, {2});

    const ndarray nothing = ts::zeros(s, {20, 18});
    check_lu(nothing);
    check_qr(nothing, la::qr_mode::complete);
}

TEST_CASE("an indefinite matrix is named by its place in the batch") {
    const ts::stream s;
    for (const index_t n : {3, 20, on_gpu ? 10 : 140}) {
        const ndarray a = ts::clone(ts::broadcast_to(ts::eye(s, n), {2, 2, n, n}));
        a[{1, 0, n - 1, n - 1}] = -1;
        a[{1, 1, 1, 1}] = 0;
        const std::string pivot = "pivot " + std::to_string(n) + " of";
        check_refused([&] { la::cholesky(a); },
                      {"cholesky:", "at [1, 0]", "not positive definite", pivot.c_str()});
        const auto [l, info] = la::try_cholesky(a);
        check_values(info, {0, 0, static_cast<double>(n), 2});
        check_zero(l[0] - ts::eye(s, n));
        CHECK(ts::all(ts::isnan(l[1])).item<bool>());
    }
}

TEST_CASE("NaN and infinities spread through the factors") {
    matrix_source draw(5);
    for (const float bad : {not_a_number, inf}) {
        const ndarray a = positive_definite(draw.uniform({21, 21}));
        a[{7, 2}] = bad;
        const la::lu_factors f = la::lu_factor(a);
        CHECK_FALSE(ts::all(ts::isfinite(f.lu)).item<bool>());
        check_values(ts::sort(f.permutation), ts::arange(a.stream(), 21).values<double>());
        CHECK_FALSE(ts::all(ts::isfinite(la::qr(a).r)).item<bool>());
        check_values(la::try_cholesky(a).info, {8});
    }
}

TEST_CASE("factors of empty matrices and batches") {
    const ts::stream s;
    CHECK(la::cholesky(ts::zeros(s, {0, 3, 3})).shape() == ts::any_dims{0, 3, 3});
    check_values(la::try_cholesky(ts::zeros(s, {2, 0, 0})).info, {0, 0});
    check_values(la::lu(ts::zeros(s, {2, 0})).p, {1, 0, 0, 1});
    CHECK(la::lu(ts::zeros(s, {0, 4, 3})).l.shape() == ts::any_dims{0, 4, 3});
    check_values(la::qr(ts::zeros(s, {2, 0}), {la::qr_mode::complete}).q, {1, 0, 0, 1});
    CHECK(la::qr(ts::zeros(s, {0, 3})).r.shape() == ts::any_dims{0, 3});
}

TEST_CASE("factorisations refuse what is not a real matrix") {
    const ts::stream s;
    check_refused([&] { la::cholesky(ts::ones(s, {2, 3})); }, {"cholesky:", "square", "[2, 3]"});
    check_refused([&] { la::qr(ts::ones(s, 3)); }, {"qr:", "matrix", "[3]"});
    check_refused([&] { la::lu(ts::ones(s, {2, 2}, ts::dtype::c64)); }, {"lu:", "real"});
}

} // namespace
} // namespace test_matrices
