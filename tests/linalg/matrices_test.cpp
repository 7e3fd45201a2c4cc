// Diagonals, products, powers and norms. tests/programs/linalg_peer.py compares them with NumPy.

#include "linalg/matrices.hpp"

namespace test_matrices {
namespace {

TEST_CASE("a diagonal is a view") {
    const ts::stream s;
    const ndarray x = ts::reshape(ts::arange(s, 12), {2, 2, 3});
    check_values(la::diagonal(x), {0, 4, 6, 10});
    check_values(la::diagonal(ts::flip(x, -1), {.offset = 1}), {1, 3, 7, 9});
    check_values(la::trace(x, {.offset = -1}), {3, 9});
    CHECK(la::diagonal(x, {.offset = 7}).shape() == ts::any_dims{2, 0});
    check_values(la::trace(x, {.offset = std::numeric_limits<index_t>::lowest()}), {0, 0});
    la::diagonal(x[0]).assign(-1);
    check_values(x[0], {-1, 1, 2, 3, -1, 5});
}

TEST_CASE("products and powers keep their type") {
    const ts::stream s;
    const ndarray v = ts::asarray(s, {1, 2, 3});
    check_values(la::outer(v, v[range(0, 2)]), {1, 2, 2, 4, 3, 6});
    check_values(la::cross(v, ts::asarray(s, {{4, 5, 6}, {1, 0, 0}})), {-3, 6, -3, 0, 3, -2});
    const ndarray fibonacci = ts::asarray(s, {{1, 1}, {1, 0}});
    CHECK(la::matrix_power(fibonacci, 10).type() == ts::dtype::i64);
    check_values(la::matrix_power(fibonacci, 10), {89, 55, 55, 34});
    check_values(la::matrix_power(fibonacci, 0), {1, 0, 0, 1});
    check_values(la::matrix_power(fibonacci, -3), {-1, 2, 2, -3});
    check_refused([&] { la::outer(fibonacci, v); }, {"outer:", "vectors", "[2, 2]"});
    check_refused([&] { la::cross(fibonacci, v); }, {"cross:", "3 elements", "[2, 2]"});
}

TEST_CASE("norms of every order") {
    const ts::stream s;
    const ndarray v = ts::asarray(s, {3, 0, -4});
    const std::pair<double, double> of_vector[] = {
        {2, 5}, {1, 7}, {0, 2}, {inf, 4}, {-inf, 0}, {-1, 0}, {3, std::cbrt(91)}};
    for (const auto& [ord, norm] : of_vector)
        check_values(la::vector_norm(v, {}, {ord}), {norm}, {1e-14});
    check_values(la::vector_norm(ts::make_complex(v * 1.0, ts::flip(v) * 1.0), 0, {1}), {10},
                 {1e-14});
    check_values(la::vector_norm(ts::astype(v * 100, ts::dtype::f16)), {500});
    check_values(la::vector_norm(ts::zeros(s, 0), {}, {inf}), {0});

    const ndarray m = ts::asarray(s, {{3, 0}, {-4, 5}});
    const double root = std::sqrt(5);
    const std::pair<la::matrix_norm_order, double> of_matrix[] = {{"fro", std::sqrt(50)},
                                                                  {"nuc", 4 * root},
                                                                  {2, 3 * root},
                                                                  {-2, root},
                                                                  {1, 7},
                                                                  {-1, 5},
                                                                  {inf, 9},
                                                                  {-inf, 3}};
    for (const auto& [ord, norm] : of_matrix)
        check_values(la::matrix_norm(m, {ord}), {norm}, {1e-14});
    CHECK(la::matrix_norm(m, {.keepdims = true}).shape() == ts::any_dims{1, 1});
    check_refused([&] { la::matrix_norm(m, {3}); }, {"matrix_norm:", "not 3"});
    check_refused([&] { la::matrix_norm(m, {"max"}); }, {"not max"});
    check_refused([&] { la::vector_norm(m, 2); }, {"vector_norm:", "axis 2"});
}

} // namespace
} // namespace test_matrices
