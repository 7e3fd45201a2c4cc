// The gradients of linear algebra against central differences, to second order.

#include "linalg/matrices.hpp"

namespace test_matrices {
namespace {

struct gradient_case {
    const char* name;
    ndarray (*f)(const ndarray& a, const ndarray& b);
    ts::array_shape a_shape = {3, 3};
    ts::array_shape b_shape = {3, 2};
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GRADIENT_OF(...)                                                                           \
    #__VA_ARGS__,                                                                                  \
        [](const ndarray& a, [[maybe_unused]] const ndarray& b) -> ndarray { return __VA_ARGS__; }
// NOLINTEND(bugprone-macro-parentheses)

/// Far from singular, and in need of pivoting.
ndarray regular(const ndarray& a) {
    return a + 4 * ts::roll(ts::eye(a.stream(), a.extent(-2), a.extent(-1)), 1, 0);
}

ndarray dominant(const ndarray& a) { return a + 3 * identity_for(a); }

ndarray both_factors(const la::qr_result& x) { return ts::concat({x.q, x.r}, std::nullopt); }

// clang-format off
std::vector<gradient_case> gradient_cases() { return {
    {GRADIENT_OF(la::solve(regular(a), b)), {9, 9}, {9}},
    {GRADIENT_OF(la::solve(regular(a), b)), {3, 3}, {2, 3, 2}},
    {GRADIENT_OF(la::solve(regular(a), b)), {2, 1, 3, 3}, {2, 3, 1}},
    {GRADIENT_OF(la::try_solve(regular(a), b).value), {4, 3, 3}, {4, 3, 2}},
    {GRADIENT_OF(la::inv(regular(a))), {9, 9}}, {GRADIENT_OF(la::inv(regular(a))), {4, 3, 3}},
    {GRADIENT_OF(la::det(regular(a))), {2, 3, 3}}, {GRADIENT_OF(la::slogdet(regular(a)).logabsdet)},
    {GRADIENT_OF(la::solve_triangular(dominant(a), b))},
    {GRADIENT_OF(la::solve_triangular(a, b, {.upper = true, .unit_diagonal = true})), {2, 3, 3}},
    {GRADIENT_OF(la::cholesky(positive_definite(a))), {2, 3, 3}},
    {GRADIENT_OF(la::cholesky_solve(la::cholesky(positive_definite(a), {true}), b, {true}))},
    {GRADIENT_OF(la::lu_solve(la::lu_factor(regular(a)), b))},
    {GRADIENT_OF(la::lu_factor(regular(a)).lu), {4, 2}}, {GRADIENT_OF(la::lu(regular(a)).u), {2, 4}},
    {GRADIENT_OF(both_factors(la::qr(regular(a)))), {2, 4, 3}},
    {GRADIENT_OF(both_factors(la::qr(regular(a)))), {2, 4}},
    {GRADIENT_OF(la::matrix_power(regular(a), -3))}, {GRADIENT_OF(la::cross(a, b, 0)), {3, 2}, {3, 1}},
    {GRADIENT_OF(la::diagonal(a, {-1})), {2, 4, 2}}, {GRADIENT_OF(la::trace(a, {1})), {3, 5}},
    {GRADIENT_OF(la::vector_norm(a, 0))}, {GRADIENT_OF(la::vector_norm(a, {}, {.ord = 3}))},
    {GRADIENT_OF(la::matrix_norm(a, {.ord = 1}))},
}; }
// clang-format on

using scalar_function = std::function<ndarray(const arrays&)>;

/// The slope of `f` along a direction, from its gradient.
scalar_function slope_of(const scalar_function& f, const arrays& direction) {
    return [=](const arrays& x) {
        const arrays g = ts::grad(f)(x);
        return ts::sum(g[0] * direction[0]) + ts::sum(g[1] * direction[1]);
    };
}

TEST_CASE("the gradients of linear algebra match finite differences") {
    matrix_source draw(21);
    for (const gradient_case& one : gradient_cases()) {
        const auto draw_both = [&] {
            return arrays{draw.uniform(one.a_shape), draw.uniform(one.b_shape)};
        };
        const arrays x = draw_both();
        const ndarray weights = draw.uniform(one.f(x[0], x[1]).shape());
        scalar_function f = [&](const arrays& at) {
            return ts::sum(ts::square(one.f(at[0], at[1]) + weights));
        };
        for (const int order : {1, 2}) {
            INFO(one.name << " of " << to_string(one.a_shape) << ", order " << order);
            const arrays d = draw_both();
            const auto moved = [&](double by) { return f({x[0] + by * d[0], x[1] + by * d[1]}); };
            constexpr double step = 1e-6;
            const double wanted = (moved(step) - moved(-step)).item<double>() / (2 * step);
            f = slope_of(f, d);
            check_values(f(x), {wanted}, {1e-7, 1e-6});
        }
    }
}

TEST_CASE("a gradient through a solve can be compiled") {
    matrix_source draw(22);
    const auto gradient = ts::grad([](const ndarray& a) {
        const ndarray l = la::cholesky(positive_definite(a));
        return la::trace(la::solve(l, a)) + la::det(a);
    });
    const ndarray a = draw.uniform({9, 9});
    check_values(ts::compile(gradient)(a), gradient(a).values<double>(), {1e-12});
}

TEST_CASE("gradients at the edges") {
    const ts::stream s;
    const auto cofactors = ts::grad([](const ndarray& a) { return la::det(a); });
    check_values(cofactors(ts::asarray(s, {{1.0, 2.0}, {2.0, 4.0}})), {4, -2, -2, 1}, {1e-14});
    check_values(cofactors(ts::zeros(s, {3, 3})), std::vector<double>(9), {1e-14});
    check_values(ts::grad([](const ndarray& x) { return la::vector_norm(x); })(ts::zeros(s, 2)),
                 {0, 0});
    const auto corner = ts::grad([](const ndarray& a) { return la::cholesky(a)[{1, 0}] + 0; });
    check_values(corner(ts::eye(s, 2)), {0, 0.5, 0.5, 0});
    const auto complete = [](const ndarray& a) {
        return ts::sum(la::qr(a, {la::qr_mode::complete}).q);
    };
    check_refused([&] { ts::grad(complete)(ts::eye(s, 3, 2)); }, {"qr", "[3, 2]", "reduced"});
}

} // namespace
} // namespace test_matrices
