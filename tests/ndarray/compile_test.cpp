// `compile`: its rewrites, its cache and its replays, against the same functions run eagerly.

#include "support/checks.hpp"
#include "support/trace.hpp"

#include <tessel/ndarray.hpp>
#include <tessel/runtime/profile.hpp>

#include <array>
#include <random>
#include <thread>

namespace compile_test {

using ts::dtype;
using ts::ndarray;
using arrays = std::vector<ndarray>;

ndarray noise(const ts::stream& s, const ts::array_shape& shape, unsigned seed,
              dtype type = dtype::f64) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> unit(-1, 1);
    std::vector<double> numbers(shape.count());
    for (double& x : numbers) x = unit(random);
    return ts::astype(ts::reshape(ts::asarray(s, numbers), shape), type);
}

void check_same(const ndarray& got, const ndarray& want, double allowed = 0) {
    REQUIRE(got.type() == want.type());
    REQUIRE(to_string(got.shape()) == to_string(want.shape()));
    check_close(got.values<double>(), want.values<double>(), {allowed, allowed});
}

int count_of(const std::string& text, const std::string& word) {
    int count = 0;
    for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
    return count;
}

/// The steps of a printed graph that call `operation`.
int steps_of(const std::string& text, const std::string& operation) {
    return count_of(text, "] = " + operation + "(");
}

/// The names of the ops that `call` queues.
template <class Call>
std::vector<std::string> ops_of(const ts::stream& s, const Call& call) {
    const ts::profile watched(s);
    call();
    std::vector<std::string> names;
    for (const ts::profile_entry& entry : watched.entries()) names.push_back(entry.name);
    return names;
}

/// Random calls on square matrices, and on rows and columns that broadcast to them. Without
/// `is_exact` there are sums and products too, whose order of addition a rewrite may change. With
/// it there are narrow types, in which any other rounding would show.
arrays random_composition(arrays pool, unsigned seed, int length, bool is_exact) {
    std::mt19937 random(seed);
    const ts::index_t n = pool[0].extent(0);
    const auto square = [n](const ndarray& x) { return ts::broadcast_to(x, {n, n}); };
    const auto pick = [&] { // mostly a recent one, so that chains are long
        return pool[pool.size() - 1 - random() % (random() % 3 == 0 ? pool.size() : 2)];
    };
    const auto next = [&](const ndarray& a, const ndarray& b, const ndarray& c) -> ndarray {
        const int axis = static_cast<int>(random() % 2);
        switch (random() % 18) {
        case 0: return a + b;
        case 1: return a - 0.25 * b;
        case 2: return a * b;
        case 3: return ts::sin(a) * ts::sin(a);
        case 4: return ts::tanh(a);
        case 5: return a / (1 + ts::square(b));
        case 6: return ts::maximum(a, b);
        case 7: return ts::exp(-ts::abs(a));
        case 8: return ts::amax(a, axis, {.keepdims = true});
        case 9: return ts::matrix_transpose(a);
        case 10: return ts::flip(a, axis);
        case 11: return ts::reshape(ts::reshape(a, -1), a.shape());
        case 12: {
            const ndarray changed = ts::clone(square(a));
            changed[ts::range(1, -1)] = square(b)[ts::range(2, {})];
            return changed;
        }
        case 13: return ts::sort(a, axis);
        case 14:
            return is_exact ? ts::where(a < b, c, 0.5) : ts::mean(a * b, axis, {.keepdims = true});
        case 15:
            return is_exact ? ts::astype(a, axis == 0 ? dtype::f16 : dtype::f32)
                            : ts::tanh(ts::matmul(square(a), square(b)) + c);
        case 16:
            return is_exact ? ts::astype(ts::astype(a * 200, dtype::i8) * 3, dtype::f32) / 128
                            : ts::relu{}(ts::matmul(square(a), square(b) / 8) + square(c)[0]);
        default: return ts::cos(a + 1) - c;
        }
    };
    for (int i = 0; i < length; ++i) {
        const std::array operands{pick(), pick(), pick()};
        pool.push_back(next(operands[0], operands[1], operands[2]));
    }
    return {pool.back(), pick(), pick(), pool[pool.size() / 2]};
}

TEST_CASE("random compositions give the same values with each rewrite on and off") {
    const ts::stream s;
    const ts::compile_options settings[] = {{},
                                            {.merge_duplicates = false},
                                            {.fuse_products = false},
                                            {.fuse_elementwise = false},
                                            {.replay = false},
                                            {false, false, false, false}};
    for (unsigned seed = 0; seed < (on_gpu ? 12 : 60); ++seed) {
        const bool is_exact = seed % 2 == 0;
        const int n = seed % 3 == 0 ? 23 : 5;
        const auto f = [=](const arrays& inputs) {
            return random_composition(inputs, seed, 3 + static_cast<int>(seed * 7 % 40), is_exact);
        };
        const arrays inputs{noise(s, {n, n}, seed), noise(s, {1, n}, seed + 100),
                            noise(s, {n, n}, seed + 200)};
        const std::vector<double> before = inputs[0].values<double>();
        const arrays want = f(inputs);
        for (const ts::compile_options& options : settings) {
            const auto compiled = ts::compile(f, options);
            INFO("seed " << seed << "\n" << compiled.explain(inputs));
            for (int i = 0; i < 2; ++i) compiled(inputs); // the next call may be a replay
            const arrays got = compiled(inputs);
            for (std::size_t k = 0; k < want.size(); ++k)
                check_same(got[k], want[k], is_exact ? 0 : 1e-11);
        }
        CHECK(inputs[0].values<double>() == before);
    }
}

TEST_CASE("compile fuses chains, reductions and epilogues, and prints the graph") {
    const ts::stream s;
    const ndarray x = noise(s, {6, 4}, 1);
    const auto distances = ts::compile(
        [](const ndarray& p) { return ts::sum(ts::square(ts::expand_dims(p, 1) - p), -1); });
    CHECK(distances.explain(x) == "%0: float64 [6, 4] = argument\n"
                                  "%1: float64 [6, 1, 4] = reshape(%0) [6, 1, 4]\n"
                                  "%2: float64 [6, 6] = fused(%1, %0) sum float64, axes [2]\n"
                                  "    t0: float64 = subtract(%1, %0)\n"
                                  "    t1: float64 = square(t0)\n"
                                  "    yield t1\n"
                                  "return %2\n");
    CHECK(count_of(distances.profile(x), " ms ") == 2);

    const auto both =
        ts::compile([](const ndarray& t) { return std::pair(ts::exp(t) + 1, ts::exp(t) * t); });
    CHECK(ops_of(s, [&] { both(x); }) == std::vector<std::string>{"fused"});
    CHECK(count_of(both.explain(x), "exp(") == 1);

    const auto layer = [](const ndarray& in, const ndarray& w, const ndarray& bias,
                          const ndarray& skip) {
        return ts::gelu{}(skip + ts::matmul(in, w) + bias);
    };
    const std::tuple operands{x, noise(s, {4, 3}, 2), noise(s, 3, 3), noise(s, {6, 3}, 4)};
    const auto compiled = ts::compile(layer);
    CHECK(ops_of(s, [&] { std::apply(compiled, operands); }) == std::vector<std::string>{"dense"});
    check_same(std::apply(compiled, operands), std::apply(layer, operands), 1e-14);

    auto batched = operands;
    std::get<0>(batched) = ts::flip(noise(s, {2, 6, 4}, 5), 1);
    CHECK(ops_of(s, [&] { std::apply(compiled, batched); }) == std::vector<std::string>{"dense"});
    check_same(std::apply(compiled, batched), std::apply(layer, batched), 1e-14);
}

TEST_CASE("a chain that is too long for one program is cut, however long it is") {
    const ts::stream s;
    const auto f = [](const arrays& terms, int rounds) {
        ndarray total = terms[0];
        for (int i = 0; i < rounds; ++i) total = 0.5 * total + terms[i % terms.size()];
        return total;
    };
    arrays terms;
    for (unsigned i = 0; i < 30; ++i) terms.push_back(noise(s, 7, i));
    const auto compiled = ts::compile(f);
    check_same(compiled(terms, 90), f(terms, 90));
    CHECK(steps_of(compiled.explain(terms, 90), "fused") < 12);
    if (!on_gpu) check_same(compiled(terms, 20000), f(terms, 20000));
}

TEST_CASE("compiled pairwise distances need little more memory than their result") {
    const ts::stream s;
    const ts::index_t n = on_gpu ? 128 : 512;
    const ndarray p = noise(s, {n, 16}, 1);
    const auto distances = ts::compile(
        [](const ndarray& x) { return ts::sum(ts::square(ts::expand_dims(x, 1) - x), -1); });
    const ts::memory_pool pool(s);
    pool.reset_peak();
    const std::size_t before = pool.statistics().used;
    for (int i = 0; i < 3; ++i) distances(p);
    const auto rise = static_cast<double>(pool.statistics().peak - before);
    CHECK(rise >= 8.0 * n * n);
    CHECK(rise < 1.2 * 8 * n * n);
}

TEST_CASE("a function is traced once for each set of types, shapes and numbers") {
    const ts::stream s;
    int traces = 0;
    const auto f = ts::compile([&](const ndarray& x, double scale) {
        ++traces;
        return std::tuple(x * scale + 1, arrays{x[0], ts::ones_like(x)}, x.ndim());
    });
    const ndarray x = noise(s, {3, 3}, 1);
    std::get<1>(f(x, 2.0))[1].assign(5); // must not reach the constant behind it
    const ndarray other = ts::matrix_transpose(noise(s, {3, 3}, 2));
    const auto [scaled, parts, rank] = f(other, 2.0);
    CHECK(traces == 1);
    check_same(scaled, other * 2 + 1);
    check_same(parts[0], other[0]);
    check_same(parts[1], ts::ones_like(x));
    CHECK(rank == 2);

    check_same(std::get<0>(f(x, 3.0)), x * 3 + 1);
    f(ts::astype(x, dtype::f32), 2.0);
    CHECK(std::get<0>(f(ts::zeros(s, {3, 0}), 2.0)).size() == 0);
    f(x, 2.0);
    CHECK(traces == 4);
}

TEST_CASE("a compiled function works in place only where nothing can tell") {
    const ts::stream s;
    const auto f = [](const ndarray& x) {
        const ndarray y = ts::exp(x);
        y[ts::range({}, {}, -1)] = y;
        y[ts::range(1, 3)] = ts::sin(x)[0];
        return y * ts::flip(y) + y;
    };
    const ndarray x = noise(s, 1000, 1);
    check_same(ts::compile(f)(x), f(x));

    const auto unfused = ts::compile([](const ndarray& t) { return ts::sin(ts::exp(t) + 1); },
                                     {.fuse_elementwise = false});
    const ts::memory_pool pool(s);
    pool.reset_peak();
    unfused(x);
    CHECK(pool.statistics().peak - pool.statistics().used < 2 * 8000);
}

ndarray softmax_and_row(const ndarray& x) {
    const ndarray e = ts::exp(x - ts::amax(x, -1, {.keepdims = true}));
    return ts::flip(e / ts::sum(e, -1, {.keepdims = true}), 0) + x[0];
}

TEST_CASE("replays read new values, and leave earlier results alone") {
    const ts::stream s;
    const auto compiled = ts::compile(softmax_and_row);
    ndarray x = noise(s, {4, 9}, 1);
    ndarray want = x;
    arrays kept;
    arrays copies;
    for (int i = 0; i < 40; ++i) {
        x = compiled(i % 13 == 12 ? ts::flip(x, 1) : x);
        want = softmax_and_row(i % 13 == 12 ? ts::flip(want, 1) : want);
        if (i % 9 != 8) continue;
        kept.push_back(x);
        copies.push_back(want);
    }
    for (std::size_t i = 0; i < kept.size(); ++i) check_same(kept[i], copies[i], 1e-13);

    // Inside the user's own capture, the steps become part of that graph.
    ndarray y;
    const ts::graph outer = ts::capture(s, [&] { y = compiled(x); });
    x.assign(noise(s, {4, 9}, 2));
    outer.replay();
    check_same(y, softmax_and_row(x), 1e-13);
}

TEST_CASE("threads share a compiled function and its stream") {
    const ts::stream s;
    const auto compiled = ts::compile(softmax_and_row);
    const arrays inputs{noise(s, {4, 9}, 1), noise(s, {4, 9}, 2), noise(s, {4, 9}, 3)};
    arrays results(inputs.size());
    {
        std::vector<std::jthread> threads;
        threads.reserve(inputs.size());
        for (std::size_t t = 0; t < inputs.size(); ++t) {
            threads.emplace_back([&, t] {
                for (int i = 0; i < 30; ++i) results[t] = compiled(inputs[t]);
            });
        }
    }
    for (std::size_t t = 0; t < inputs.size(); ++t)
        check_same(results[t], softmax_and_row(inputs[t]), 1e-13);
}

TEST_CASE("compile composes with grad, either way round") {
    const ts::stream s;
    const ndarray x = noise(s, 11, 1);
    const auto f = [](const ndarray& t) { return ts::sum(ts::sin(t) * t); };
    const ndarray slope = ts::sin(x) + x * ts::cos(x);
    check_same(ts::grad(ts::compile(f))(x), slope, 1e-15);

    const auto inside = ts::compile(ts::value_and_grad(f));
    check_same(inside(x).first, f(x), 1e-14);
    check_same(inside(x).second, slope, 1e-15);
    CHECK(ops_of(s, [&] { inside(x); }).size() == 3); // the sine, the value and the gradient

    const auto curvature =
        ts::compile(ts::grad([&](const ndarray& t) { return ts::sum(inside(t).second); }));
    check_same(curvature(x), 2 * ts::cos(x) - x * ts::sin(x), 1e-15);

    // The differentiated array reaches the compiled function only by capture.
    const auto through_capture = ts::grad([&](const ndarray& w) {
        return ts::compile([&](const ndarray& t) { return ts::sum(t * w * w); })(x);
    });
    check_same(through_capture(x), 2 * x * x, 1e-15);
}

TEST_CASE("a compiled function follows every use of an array that it has captured") {
    const ts::stream s;
    const ndarray x = ts::ones(s, 2);
    ndarray divisors = ts::asarray(s, {1.0, 2.0});
    ndarray narrow = ts::ones(s, 2, ts::dtype::f32);
    ndarray picks = ts::asarray(s, {0}, ts::dtype::i32);
    const auto f = ts::compile(ts::value_and_grad([&](const ndarray& t) {
        return ts::sum(t / divisors) + ts::matmul(t, 2 * narrow) + ts::sum(t[picks]);
    }));
    for (int call = 0; call < 4; ++call) check_values(f(x).second, {4, 2.5});
    divisors *= 4;
    narrow += 1;
    picks += 1;
    check_values(f(x).first, {9.375});
    check_values(f(x).second, {4.25, 5.125});

    const auto accumulate = ts::compile([&](const ndarray& t) { return divisors += t; });
    check_refused([&] { accumulate(x); }, {"cannot change", "captured"});
    const auto set_picked = ts::compile([&](const ndarray& t) {
        divisors.assign({picks}, 0);
        return t + 1;
    });
    check_refused([&] { set_picked(x); }, {"cannot change", "captured"});
    check_values(divisors, {4, 8});
}

TEST_CASE("a trace that is already there hides no gradient") {
    const ts::stream s;
    const ndarray x = ts::asarray(s, {3.0, 5.0});
    ndarray w;
    const auto inner = ts::compile([&](const ndarray& t) { return t * w; });
    const auto loss = [&](const ndarray& t) {
        w = t;
        return ts::sum(inner(x));
    };
    check_values(loss(ts::ones(s, 2)), {8});
    check_values(ts::grad(loss)(ts::ones(s, 2)), {3, 5});
}

TEST_CASE("a first call under a capture leaves no constant that was never computed") {
    const ts::stream s;
    const ndarray x = ts::ones(s, 3);
    const auto f = ts::compile([&](const ndarray& t) { return t + ts::arange(s, 3.0); });
    ndarray y;
    const ts::graph captured = ts::capture(s, [&] { y = f(x); });
    check_values(f(x), {1, 2, 3});
    captured.replay();
    check_values(y, {1, 2, 3});
}

TEST_CASE("results share memory only where those of eager calls do") {
    const ts::stream s;
    const ndarray x = ts::asarray(s, {1.0, 2.0});
    const auto both = ts::grad<0, 1>(
        [](const ndarray& a, const ndarray& b) { return ts::sum(ts::square(a + b)); });
    auto [g, h] = ts::compile(both)(x, x);
    g *= 10;
    check_values(h, {4, 8});

    auto [plain, viewed] = ts::compile([](const ndarray& t) {
        const ndarray first = t * 2;
        return std::pair(first, ts::reshape(t * 2, {2, 1}));
    })(x);
    plain += 1;
    check_values(viewed, {2, 4});
}

TEST_CASE("compile refuses what a graph cannot do, and works afterwards") {
    const ts::stream s;
    const ndarray x = noise(s, 4, 1);
    const auto f = ts::compile(
        [](const ndarray& t, bool peeks) { return peeks ? t * ts::sum(t).item<double>() : t * 2; });
    check_refused([&] { f(x, true); }, {"item", "compile", "host"});
    check_same(f(x, false), x + x);

    const auto changes_constant = ts::compile([](const ndarray& t) {
        const ndarray offset = ts::zeros(t.stream(), 4);
        const ndarray y = t + offset;
        offset.assign(1);
        return y + offset;
    });
    check_refused([&] { changes_constant(x); }, {"compile", "changed the constant [4]", "add"});
    check_refused([&] { f(ndarray(), false); }, {"holds no array"});
}

#ifdef TESSEL_BACKEND_CUDA
TEST_CASE("a fused chain is one launch that moves only its operands", "[.trace]") {
    const ts::stream s;
    constexpr int n = 8192;
    const ndarray x = noise(s, n, 1, dtype::f32);
    const ndarray y = noise(s, n, 2, dtype::f32);
    const auto chain = ts::compile(
        [](const ndarray& a, const ndarray& b) { return ts::tanh(a * b + 1) * ts::exp(-a) - b; });
    const trace seen(s, [&] { chain(x, y); });
    INFO(seen.text());
    CHECK(seen.launches() == 1);
    CHECK(seen.waits() == 0);
    CHECK(seen.counter("global_load_bytes") == 2 * 4 * n);
    CHECK(seen.counter("global_store_bytes") == 4 * n);
    CHECK(seen.counter("coalescing") == 1);
    CHECK(seen.counter("shared_conflicts") + seen.counter("local_bytes") == 0);
}

TEST_CASE("a call that repeats is one graph launch", "[.trace]") {
    const ts::stream s;
    const ndarray x = noise(s, {4, 9}, 1);
    const auto compiled = ts::compile(softmax_and_row);
    for (int i = 0; i < 4; ++i) compiled(x);
    const trace seen(s, [&] { compiled(x); });
    INFO(seen.text());
    CHECK(seen.count("graph") == 1);
    CHECK(seen.waits() == 0);
}
#endif

} // namespace compile_test
