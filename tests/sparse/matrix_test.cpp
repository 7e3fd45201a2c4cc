#include "sparse/matrices.hpp"

#include <tessel/ops/sparse_product.hpp>

#include <numeric>

namespace {

/// Small whole numbers, so that every order of summing gives the same result.
ndarray whole_numbers(const ts::stream& s, const ts::array_shape& shape, ts::dtype type) {
    return ts::astype(ts::randint(s, shape, {5}, -4, 5), type);
}

TEST_CASE("products match a plain loop on random patterns, types and layouts") {
    const ts::stream s;
    std::mt19937 engine(1); // NOLINT(bugprone-random-generator-seed)
    const auto below = [&](index_t n) { return static_cast<index_t>(engine() % n); };
    for (int round = 0; round < 24; ++round) {
        INFO("round " << round);
        triplets entries{1 + below(40), 1 + below(40)};
        for (index_t row = 0; row < entries.height; ++row) {
            for (index_t k = below(3) == 0 ? 0 : below(25); k > 0; --k)
                entries.add(row, below(entries.width), double(below(9) - 4));
        }
        const ts::dtype type = round % 4 < 2 ? ts::dtype::f64 : ts::dtype::f32;
        const index_t width = round % 3 == 0 ? 1 : 1 + below(round % 3 == 1 ? 9 : 90);
        const csr_matrix a = entries.on(s, type);
        ndarray x = whole_numbers(s, {entries.width, width}, type);
        if (round % 5 == 1) x = ts::flip(x);
        if (round % 5 == 2) x = ts::matrix_transpose(ts::clone(ts::matrix_transpose(x)));
        if (width == 1) x = ts::squeeze(x, 1);
        ndarray y;
        run(s, mode_of(round), [&] { y = ts::matmul(a, x); });
        CHECK(y.type() == type);
        CHECK(y.shape() == x.shape().with(0, entries.height));
        check_values(y, entries.times(x.values<double>(), width));
    }
}

TEST_CASE("a row that is longer than a task is shared among several") {
    const ts::stream s;
    constexpr index_t n = 17'000;
    std::vector<int> indices(n + 4, 3);
    std::iota(indices.begin() + 2, indices.end() - 2, 0);
    const ndarray offsets = ts::asarray(s, {0, 1, 2, 2, n + 2, n + 3, n + 4, n + 4});
    const csr_matrix a({7, n}, offsets, ts::asarray(s, indices), ts::ones(s, n + 4));
    const ndarray x = ts::arange(s, double{n});
    const ndarray want = ts::asarray(s, {3, 3, 0, n * (n - 1) / 2, 3, 3, 0});
    check_values(ts::matmul(a, x), want.values<double>());
    check_values(ts::matmul(a, ts::stack({x, -x}, 1)),
                 ts::stack({want, -want}, 1).values<double>());
}

TEST_CASE("empty rows at the end read nothing, and overwrite their output") {
    const ts::stream s;
    const csr_matrix a({3, 2}, ts::asarray(s, {0, 0, 1, 1}), ts::asarray(s, {1}),
                       ts::asarray(s, {2}));
    const ndarray y = ts::full(s, 3, double{not_a_number});
    ts::dispatch(ts::op::sparse_product{}, s, {y.elements()},
                 {a.values().elements(), a.offsets().elements(), a.indices().elements(),
                  ts::asarray(s, {5., 7.}).elements()});
    check_values(y, {0, 14, 0});
    // An element that no entry multiplies stays out of the result.
    check_values(ts::matmul(a, ts::asarray(s, {double{inf}, 7.})), {0, 14, 0});
}

TEST_CASE("a matrix may have no rows, columns or entries") {
    const ts::stream s;
    for (const auto& [rows, columns] : {std::pair{0, 3}, {3, 0}, {0, 0}, {2, 3}}) {
        const csr_matrix a = triplets{rows, columns}.on(s);
        check_values(ts::matmul(a, ts::ones(s, columns)), std::vector<double>(rows));
        check_values(ts::matmul(ts::ones(s, {2, rows}), a), std::vector<double>(2 * columns));
        CHECK(ts::matmul(a, ts::ones(s, {columns, 0})).shape() == ts::any_dims{rows, 0});
        check_values(sparse::diagonal(a), std::vector<double>(std::min(rows, columns)));
        CHECK(sparse::from_dense(sparse::to_dense(a)).shape() == a.shape());
    }
}

TEST_CASE("matrices come from triplets, dense arrays and the user's own arrays") {
    const ts::stream s;
    const csr_matrix a = triplets{2, 3, {1, 0, 1, 1, 0}, {2, 0, 0, 2, 1}, {1, 2, 3, 4, 0}}.on(s);
    check_values(a.offsets(), {0, 2, 4});
    check_values(a.indices(), {0, 1, 0, 2});
    check_values(a.values(), {2, 0, 3, 5});
    check_values(sparse::diagonal(a), {2, 0});
    check_values(sparse::to_dense(ts::matrix_transpose(a)), {2, 3, 0, 0, 0, 5});
    check_values(sparse::from_dense(sparse::to_dense(a)).values(), {2, 3, 5});
    check_values(sparse::to_dense(sparse::from_diagonal(ts::asarray(s, {1, 2}))), {1, 0, 0, 2});

    const ndarray indices = ts::asarray(s, {1, 0, 1}, ts::dtype::i32);
    const ndarray values = ts::flip(ts::asarray(s, {3, 2, 1}, ts::dtype::f32));
    const csr_matrix own({2, 2}, ts::asarray(s, {0, 2, 3}), indices, values);
    indices.assign(1000);
    values[0] = 10;
    check_values(sparse::diagonal(own), {2, 3});
    const ndarray y = ts::matmul(own, ts::asarray(s, {1., 2.}));
    check_values(y, {22, 6});
    CHECK(y.type() == ts::dtype::f64);
    check_refused([&] { own.indices().assign(0); }, {"read-only"});
}

TEST_CASE("products take batches, and a dense factor on either side") {
    const ts::stream s;
    const ndarray dense = whole_numbers(s, {4, 5}, ts::dtype::f64);
    const csr_matrix a = sparse::from_dense(dense);
    const auto check_same = [](const ndarray& got, const ndarray& want) {
        CHECK(got.shape() == want.shape());
        check_values(got, want.values<double>());
    };
    const ndarray x = whole_numbers(s, {2, 3, 5, 4}, ts::dtype::i32);
    check_same(ts::matmul(a, x), ts::matmul(dense, x));
    check_same(ts::matmul(x, a), ts::matmul(x, dense));
    check_same(ts::matmul(x[{0, 0, 0}], a), ts::matmul(x[{0, 0, 0}], dense));
}

TEST_CASE("products have gradients of any order, and can be compiled and captured") {
    const ts::stream s;
    const csr_matrix a = triplets{3, 4, {0, 0, 2, 2, 1}, {3, 1, 0, 3, 1}, {1, 2, 3, 4, 5}}.on(s);
    for (const ndarray& x : {ts::normal(s, 4, {1}), ts::normal(s, {2, 4, 3}, {2})}) {
        const auto loss = [&](const ndarray& values, const ndarray& v) {
            return ts::sum(ts::sin(ts::matmul(a.with_values(values), v)));
        };
        check_slope([&](const ndarray& v) { return loss(a.values(), v); }, x);
        check_slope([&](const ndarray& values) { return loss(values, x); }, a.values());
        check_slope(
            [&](const ndarray& values) { return ts::sum(ts::grad<1>(loss)(values, x) * x); },
            a.values());

        const auto both = [&](const ndarray& v) {
            return ts::sum(ts::grad(loss)(a.values(), v)) + ts::grad<1>(loss)(a.values(), v);
        };
        const auto compiled = ts::compile(both);
        for (int call = 0; call < 4; ++call)
            check_values(compiled(x + call), both(x + call).values<double>(), {1e-12});
        ndarray replayed;
        run(s, mode::captured, [&] { replayed = both(x); });
        check_values(replayed, both(x).values<double>(), {1e-12});
    }
    check_slope(
        [&](const ndarray& values) {
            const ndarray at = ts::asarray(s, {1, 0, 1});
            const csr_matrix summed = sparse::from_triplets({2, 2}, at, at, values);
            return ts::sum(
                ts::square(sparse::diagonal(sparse::from_dense(sparse::to_dense(summed)))));
        },
        ts::normal(s, 3, {3}));

    const csr_matrix fresh = grid_matrix(2).on(s);
    check_refused<ts::capture_error>(
        [&] { run(s, mode::captured, [&] { ts::matrix_transpose(fresh); }); },
        {"before the capture"});
}

TEST_CASE("invalid CSR arrays and triplets are refused") {
    const ts::stream s;
    const auto refused = [&](const ts::nested_list& offsets, const ts::nested_list& indices,
                             const char* words) {
        check_refused(
            [&] {
                csr_matrix({2, 3}, ts::asarray(s, offsets), ts::asarray(s, indices),
                           ts::ones(s, 3));
            },
            {"csr_matrix", words});
    };
    refused({0, 3}, {0, 1, 2}, "need 3 offsets");
    refused({1, 2, 3}, {0, 1, 2}, "from 1 to 3");
    refused({0, 1, 2}, {0, 1, 2}, "from 0 to 2");
    refused({0, 4, 3}, {0, 1, 2}, "offsets[1] is 4");
    refused({0, 1, 3}, {0, 3, 2}, "indices[1] is 3");
    refused({0, 1, 3}, {0, -1, 2}, "indices[1] is -1");
    refused({0, 1, 3}, {0, index_t{1} << 32, 2}, "4294967296");
    refused({0, 3, 3}, {1, 0, 1}, "row 0 has column 1 twice");
    refused({0., 1., 3.}, {0, 1, 2}, "integers");
    refused({0, 1, 2}, {0, 1}, "2 entries, but the values are [3]");
    const ndarray two = ts::asarray(s, {0, 1});
    check_refused([&] { csr_matrix({3, 3}, ts::asarray(s, {0, 2, 1, 2}), two, two); },
                  {"not fall"});
    check_refused([&] { sparse::from_triplets({2, 1}, two, two, two); }, {"columns[1] is 1"});
    check_refused([&] { sparse::from_triplets({2, index_t{1} << 31}, two, two, two); }, {"2^31"});
    check_refused([&] { sparse::from_diagonal(ts::ones(s, {2, 2})); }, {"a vector", "[2, 2]"});
    check_refused([&] { sparse::from_dense(two); }, {"from_dense", "[2]"});
    check_refused([&] { sparse::from_diagonal(ts::ones(s, 2, ts::dtype::f16)); }, {"float16"});
    check_refused([&] { ts::matmul(grid_matrix(2).on(s), two); }, {"matmul", "[4, 4]", "[2]"});
    check_refused([&] { ts::matmul(csr_matrix(), two); }, {"no matrix"});
}

} // namespace
