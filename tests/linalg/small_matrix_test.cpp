#include "ndarray/arrays.hpp"

#include <tessel/core/fixed_matrix.hpp>
#include <tessel/ops/small_matrices.hpp>

namespace {

constexpr int largest_small_order = ts::detail::small_order<ts::default_backend>;

/// LAPACK's test: the residual is a modest multiple of the rounding of the terms that form it.
void check_small_product(const ndarray& left, const ndarray& right, const ndarray& want) {
    const ndarray a = ts::astype(left, ts::dtype::f64);
    const ndarray b = ts::astype(right, ts::dtype::f64);
    const ndarray scale = ts::amax(ts::matmul(ts::abs(a), ts::abs(b)), {-2, -1});
    const ndarray residual = ts::amax(ts::abs(ts::matmul(a, b) - want), {-2, -1});
    CHECK(ts::amax(residual / scale).item<double>() < 30 * ts::finfo(left).eps);
}

ndarray small_infos(const ndarray& a) {
    return ts::full(a.stream(), a.shape().without(-1).without(-1), -7, ts::dtype::i32);
}

TEST_CASE("small matrices of every order are solved and factored", "[small]") {
    const ts::stream s;
    for (int n = 1; n <= largest_small_order; n += n < 9 ? 1 : 7) {
        INFO("order " << n);
        const ts::dtype type = n % 2 == 0 ? ts::dtype::f64 : ts::dtype::f32;
        const index_t count = n < 5 ? 35 : 17;
        const index_t width = n == 3 ? 19 : n % 3 + 1;
        const auto in_some_layout = [&](const ndarray& x, int choice) {
            return choice % 3 == 0   ? x
                   : choice % 3 == 1 ? ts::flip(ts::clone(ts::flip(x, 0)), 0)
                                     : ts::matrix_transpose(ts::clone(ts::matrix_transpose(x)));
        };
        const ndarray a = in_some_layout(ts::normal(s, {count, n, n}, {1}, {.type = type}), n);
        const ndarray b =
            in_some_layout(ts::normal(s, {count, n, width}, {2}, {.type = type}), n / 2);
        const ndarray identity = ts::eye(s, n, n, {.type = type});
        const ndarray positive = ts::matmul(a, ts::matrix_transpose(a)) + identity;
        const ndarray lower_half = ts::tril(positive) + ts::triu(ts::full_like(a, not_a_number), 1);
        const ndarray x = in_some_layout(ts::empty(s, b.shape(), type), n + 1);
        const ndarray inverse = ts::empty(s, a.shape(), type), packed = ts::empty_like(inverse);
        const ndarray l = in_some_layout(ts::empty_like(inverse), n);
        const ndarray pivots = ts::empty(s, {count, n}, ts::dtype::i32);
        const arrays infos{small_infos(a), small_infos(a), small_infos(a), small_infos(a)};
        run(s, mode_of(n), [&] {
            ts::dispatch(ts::op::small_solve{}, s, {x.elements(), infos[0].elements()},
                         {a.elements(), b.elements()});
            ts::dispatch(ts::op::small_solve{}, s, {inverse.elements(), infos[1].elements()},
                         {a.elements()});
            ts::dispatch(ts::op::small_lu{.first_row = 1}, s,
                         {packed.elements(), pivots.elements(), infos[2].elements()},
                         {a.elements()});
            ts::dispatch(ts::op::small_cholesky{}, s, {l.elements(), infos[3].elements()},
                         {lower_half.elements()});
        });
        CHECK(!ts::any(ts::stack(infos)).item<bool>());
        check_small_product(a, x, b);
        check_small_product(a, inverse, identity);
        check_small_product(l, ts::matrix_transpose(l), positive);

        std::vector<double> exchanged = a.values<double>();
        for (index_t row = 0; const index_t pivot : pivots.values<index_t>()) {
            const index_t other = row / n * n + pivot - 1;
            for (int j = 0; j < n; ++j) std::swap(exchanged[row * n + j], exchanged[other * n + j]);
            ++row;
        }
        check_small_product(ts::tril(packed, -1) + identity, ts::triu(packed),
                            ts::reshape(ts::asarray(s, exchanged), a.shape()));
        CHECK(ts::amax(ts::abs(ts::tril(packed, -1))).item<double>() <= 1);
    }
}

TEST_CASE("a bad small matrix is reported, and leaves its neighbours alone", "[small]") {
    const ts::stream s;
    const ndarray a = ts::asarray(s, {{{49., 49.}, {49., 49.}},
                                      {{4., 2.}, {2., 5.}},
                                      {{0., 0.}, {0., 1.}},
                                      {{0., 1.}, {not_a_number, 1.}},
                                      {{1., 0.}, {not_a_number, 1.}}});
    const ndarray x = ts::empty_like(a), info = small_infos(a);
    ts::dispatch(ts::op::small_solve{}, s, {x.elements(), info.elements()}, {a.elements()});
    check_values(info, {2, 0, 1, 0, 0});
    check_values(x[1], {5. / 16, -2. / 16, -2. / 16, 4. / 16});
    CHECK(ts::all(ts::isnan(x[3])).item<bool>());
    ts::dispatch(ts::op::small_cholesky{}, s, {x.elements(), info.elements()}, {a.elements()});
    check_values(info, {2, 0, 1, 1, 2});
    check_values(x[1], {2, 0, 1, 2});

    const ndarray large = ts::eye(s, 17);
    check_refused(
        [&] {
            ts::dispatch(ts::op::small_solve{}, s,
                         {ts::empty_like(large).elements(), small_infos(large).elements()},
                         {large.elements()});
        },
        {"small_solve", "at most", "[17, 17]"});
}

TEST_CASE("a fixed matrix has arithmetic, solves and factors", "[small]") {
    using matrix = ts::linalg::fixed_matrix<double, 3>;
    const auto elements = [](const auto& m) {
        std::vector<double> all;
        for (const auto& row : m.values) all.insert(all.end(), std::begin(row), std::end(row));
        return all;
    };
    const matrix a{{{0, 2, 1}, {4, 0, 0}, {1, 1, 3}}};
    const ts::linalg::fixed_vector<double, 3> x{{{1}, {2}, {3}}};
    check_close(elements(a * x), {7, 4, 12});
    check_close(elements(a.solve(a * x)), {1, 2, 3}, {1e-15});
    check_close(elements(a * a.inverse()), elements(matrix::identity()), {1e-15});
    check_close(elements(2 * x - x * 0.5 + -x), {0.5, 1, 1.5});
    CHECK(a.determinant() == -20);
    CHECK(a.lu().info == 0);

    const matrix l{{{2, 0, 0}, {1, 3, 0}, {-1, 2, 4}}};
    check_close(elements((l * l.transposed()).cholesky()), elements(l));
    const matrix singular{{{1, 2, 3}, {2, 4, 6}, {1, 0, 1}}};
    CHECK(singular.lu().info == 3);
    CHECK(singular.determinant() == 0);

    float stored[2][3] = {};
    const ts::tensor_view<float, 2, ts::cpu> batch(stored[0], {2, 3});
    x.store(batch, 1);
    CHECK(stored[1][2] == 3);
    CHECK(decltype(x)::load(batch, 1)[1] == 2);
}

} // namespace
