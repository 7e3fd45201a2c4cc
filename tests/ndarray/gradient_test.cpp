#include "ndarray/arrays.hpp"

#include <thread>

namespace {

ndarray scalar_on(const ts::stream& s, double value) { return ts::asarray(s, value); }

template <class F>
double slope_at(const F& f, double x) {
    return ts::grad(f)(scalar_on(ts::stream(), x)).template item<double>();
}

/// y = x^3 by a tensor op, as a user's kernel would do it.
ts::custom_function cube() {
    return {.name = "cube",
            .forward =
                [](const ndarray& y, const arrays& x) {
                    ts::copy(y.stream(), y.as<double, 1>(), x[0].as<const double, 1>());
                    y.assign(y * y * y);
                },
            .backward = [](const ndarray& g, const ndarray&,
                           const arrays& x) { return arrays{3 * g * x[0] * x[0]}; }};
}

} // namespace

TEST_CASE("a value that is used twice passes on all of its gradient") {
    CHECK(slope_at(
              [](const ndarray& x) {
                  const ndarray y = x * x;
                  return y * y + y;
              },
              3) == 114);
}

TEST_CASE("the branch that is not taken leaves the gradient finite") {
    const ts::stream s;
    const auto f = [](const ndarray& x) { return ts::where(x < 0, ts::exp(x), 2 * x); };
    check_values(ts::grad(f)(ts::asarray(s, 100, ts::dtype::f32)), {2});
    CHECK(slope_at(f, 1000) == 2);
    CHECK(slope_at(ts::grad(f), 1000) == 0);
    CHECK(slope_at(
              [](const ndarray& x) { return ts::where(x > 0, ts::sqrt(x) * ts::log(x) / x, -x); },
              0) == -1);
}

TEST_CASE("gradients are right at zeros and ties") {
    const ts::stream s;
    const auto product = [](const ndarray& x) { return ts::prod(x); };
    check_values(ts::grad(product)(ts::asarray(s, {2.0, 0.0, 3.0})), {0, 6, 0});
    check_values(ts::grad([&](const ndarray& x) { return ts::grad(product)(x)[0]; })(
                     ts::asarray(s, {0.0, 0.0, 3.0})),
                 {0, 3, 0});
    check_values(
        ts::grad([](const ndarray& x) { return ts::amax(x); })(ts::asarray(s, {4.0, 1.0, 4.0})),
        {0.5, 0, 0.5});
    CHECK(slope_at([](const ndarray& x) { return ts::maximum(x, x); }, 1) == 1);
    CHECK(slope_at([](const ndarray& x) { return ts::pow(x, 0) + ts::pow(x, 1) + ts::abs(x); },
                   0) == 1);
}

TEST_CASE("nested derivatives keep their variables apart") {
    // d/dx of x (d/dy of x + y) is 1. Confusing the two variables gives 2.
    CHECK(slope_at(
              [](const ndarray& x) {
                  return x * ts::grad([&](const ndarray& y) { return x + y; })(x);
              },
              5) == 1);
    const auto fifth_power = [](const ndarray& x) { return ts::pow(x, 5); };
    CHECK(slope_at(ts::grad(ts::grad(ts::grad(fifth_power))), 2) == 240);
    const auto along = [&](const ndarray& x) { return ts::jvp(fifth_power, x, x).second; };
    CHECK(slope_at(along, 2) == 400);
}

TEST_CASE("grad takes several arguments, lists, and arguments of other types") {
    const ts::stream s;
    const auto f = [](const arrays& w, int power, const ndarray& x) {
        return ts::sum(w[0] * ts::pow(x, power));
    };
    const arrays w{ts::asarray(s, 2, ts::dtype::f32), ts::ones(s, {2, 2})};
    const auto [value, gradients] = ts::value_and_grad<2, 0>(f)(w, 3, ts::asarray(s, {1.0, 2.0}));
    const auto& [of_x, of_w] = gradients;
    check_values(value, {18});
    check_values(of_x, {6, 24});
    CHECK(of_w[0].type() == ts::dtype::f32);
    check_values(of_w[0], {9});
    check_values(of_w[1], {0, 0, 0, 0});

    SECTION("one array may be two arguments, and each gradient is an array of its own") {
        const ndarray x = ts::ones(s, 2);
        auto [first, second] = ts::grad<0, 1>(
            [](const ndarray& a, const ndarray& b) { return ts::sum(3 * (a + b)); })(x, x);
        first *= 2;
        check_values(first, {6, 6});
        check_values(second, {3, 3});
    }
}

TEST_CASE("a pullback can be called again") {
    const ts::stream s;
    const auto f = [](const ndarray& a, const ndarray& b) { return arrays{a * b, a}; };
    const auto [values, pullback] = ts::vjp(f, ts::asarray(s, {1.0, 2.0}), scalar_on(s, 5));
    check_values(values[0], {5, 10});
    for (const double k : {1, 2}) {
        const auto [of_a, of_b] = pullback({ts::asarray(s, {k, 0}), ts::ones(s, 2)});
        check_values(of_a, {5 * k + 1, 1});
        check_values(of_b, {k});
    }
    const auto again = pullback;
    check_refused([&] { again({ts::ones(s, 3), ts::ones(s, 2)}); }, {"vjp", "[3]", "[2]"});
    check_refused([&] { again({}); }, {"vjp", "2 arrays"});
}

TEST_CASE("stop_gradient makes a constant") {
    const auto f = [](const ndarray& x) { return x * x * ts::stop_gradient(x); };
    CHECK(slope_at(f, 3) == 18);
    CHECK(slope_at(ts::grad(f), 3) == 6);
    CHECK(slope_at(
              [](const ndarray& x) {
                  ndarray y = +x;
                  y += x;
                  return x * ts::stop_gradient(y);
              },
              3) == 6);
}

TEST_CASE("what has no gradient is refused") {
    const ts::stream s;
    const auto f = ts::grad([](const ndarray& x) { return x; });
    check_refused([&] { f(ts::ones(s, 2)); }, {"grad", "one real float", "[2]"});
    check_refused([&] { f(ts::asarray(s, 1)); }, {"grad", "int64", "astype"});
    check_refused(
        [&] {
            slope_at(
                [](const ndarray& x) {
                    x.as<const double, 0>();
                    return x;
                },
                1);
        },
        {"custom_function"});
}

TEST_CASE("changing an array that a gradient needs is an error") {
    const ts::stream s;
    auto t = ts::upload(s, std::vector{2.0}, ts::dims<0>{});
    ndarray factor(s, t);
    const auto refused = [](const std::function<ndarray(const ndarray&)>& f, const char* words) {
        check_refused([&] { slope_at(f, 1); }, {words});
    };
    refused(
        [&](const ndarray& x) {
            ndarray y = x * factor;
            factor += 1;
            return y;
        },
        "multiply needs its input");
    refused(
        [&](const ndarray& x) {
            ndarray y = x * factor;
            ts::zero(s, t);
            return y;
        },
        "multiply needs its input");
    refused(
        [](const ndarray& x) {
            ndarray y = ts::exp(x);
            y += 1;
            return y;
        },
        "exp needs its result");
    refused(
        [](const ndarray& x) {
            x.assign(0);
            return x;
        },
        "read-only");
    refused(
        [](const ndarray& x) {
            ndarray y = +x;
            ts::stop_gradient(y).assign(0);
            return y;
        },
        "another view");
    refused(
        [&](const ndarray& x) {
            ndarray y = ts::zeros(s, {2, 2});
            y[0][1] = x;
            return ts::sum(y);
        },
        "another view");

    const auto pullback =
        ts::vjp([&](const ndarray& x) { return x * factor; }, scalar_on(s, 1)).second;
    factor.assign(7);
    check_refused([&] { pullback(scalar_on(s, 1)); }, {"has been changed"});

    SECTION("what no gradient needs may change") {
        CHECK(slope_at(
                  [&](const ndarray& x) {
                      ndarray y = 3 * x + factor;
                      factor += 1;
                      return y;
                  },
                  1) == 3);
    }
    SECTION("an array that was assigned to is an ordinary one afterwards") {
        const ndarray log = ts::zeros(s, 2);
        const ndarray first = log[0];
        CHECK(slope_at(
                  [&](const ndarray& x) {
                      log[0] = x * x;
                      return ts::sum(log);
                  },
                  3) == 6);
        check_values(first + log, {18, 9});
    }
}

TEST_CASE("products and quotients in place have gradients") {
    const ts::stream s;
    const auto f = [](const ndarray& x) {
        ndarray y = ts::clone(x);
        y *= x;
        y *= y;
        y /= x;
        return ts::sum(y);
    };
    check_values(ts::grad(f)(ts::asarray(s, {1.0, 2.0})), {3, 12});
    const auto untaken = [](const ndarray& x) { return ts::sum(ts::where(x > 0, x, x / 0.0)); };
    check_values(ts::grad(untaken)(ts::ones(s, 2)), {1, 1});
}

TEST_CASE("the gradients of overlapping slices add up") {
    const ts::stream s;
    const auto f = [](const ndarray& x) {
        ndarray total = ts::sum(x);
        for (int t = 0; t < 3; ++t) total = total + (t + 1) * ts::sum(x[range(t, t + 2)]);
        return total;
    };
    check_values(ts::grad(f)(ts::zeros(s, 4)), {2, 4, 6, 4});
}

TEST_CASE("a user's kernel joins in") {
    const ts::stream s;
    const ndarray x = ts::flip(ts::asarray(s, {1.0, 2.0}));
    ts::custom_function f = cube();
    const auto total = [&](const ndarray& t) { return ts::sum(f(t)); };
    check_values(f(x), {8, 1});
    check_values(ts::grad(total)(x), {12, 3});
    check_values(ts::grad([&](const ndarray& t) { return ts::sum(ts::grad(total)(t)); })(x),
                 {12, 6});
    check_values(ts::jvp(f, x, ts::asarray(s, {1, 2})).second, {12, 6});

    f.backward = [&](const ndarray&, const ndarray&, const arrays&) {
        return arrays{ts::ones(s, 3)};
    };
    check_refused([&] { ts::grad(total)(x); }, {"cube", "[3]", "[2]"});
    f.backward = nullptr;
    check_refused([&] { ts::grad(total)(x); }, {"cube", "no backward"});
}

TEST_CASE("the function under grad may use other threads") {
    CHECK(slope_at(
              [](const ndarray& x) {
                  ndarray y;
                  std::thread([&] { y = x * x; }).join();
                  return y + x;
              },
              3) == 7);
}

TEST_CASE("a graph of 100,000 nodes is swept and destroyed") {
    // Most nodes are views, which are quick even in a simulator. The others read one node twice.
    const auto deep = [](ndarray x) {
        for (int i = 0; i < 50'000; ++i)
            x = i % 500 != 0 ? ts::squeeze(ts::expand_dims(x, 0), 0) : (x + x) / 2;
        return x;
    };
    CHECK(slope_at(deep, 1) == 1);
    check_values(ts::vjp(deep, scalar_on(ts::stream(), 4)).first, {4}); // which drops it unswept
}

TEST_CASE("the sweep frees each node, and the results keep none") {
    const ts::stream s;
    const ts::memory_pool<> pool(s);
    const ndarray x = ts::ones(s, 1 << 10);
    const std::size_t before = pool.statistics().used;
    std::size_t at_the_end = 0;
    ts::custom_function first = cube();
    first.backward = [&](const ndarray& g, const ndarray&, const arrays&) {
        at_the_end = pool.statistics().used - before;
        return arrays{g};
    };
    const auto kept = ts::value_and_grad([&](const ndarray& t) {
        ndarray y = first(t);
        for (int i = 0; i < 30; ++i) y = ts::sin(y);
        return ts::sum(y);
    })(x);
    const std::size_t one_array = 8 << 10;
    CHECK(at_the_end < 3 * one_array);
    CHECK(pool.statistics().used - before < 2 * one_array);
}
