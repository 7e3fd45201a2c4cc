#include "attention/reference.hpp"

#include <tessel/ndarray.hpp>
#include <tessel/ndarray/attention.hpp>
#include <tessel/ops/rope.hpp>

namespace attention_tests {
namespace {

using ts::dtype;
using ts::ndarray;
using arrays = std::vector<ndarray>;
using function = std::function<ndarray(const arrays&)>;

ndarray array_of(const ts::stream& s, const doubles& values, const ts::array_shape& shape,
                 dtype type) {
    return ts::reshape(ts::asarray(s, values, type), shape);
}

ndarray random_array(const ts::stream& s, dice& d, const ts::array_shape& shape,
                     dtype type = dtype::f64) {
    return array_of(s, d.uniform(shape.count(), -1, 1), shape, type);
}

void check_same(const ndarray& got, const ndarray& want, tolerance allowed = exactly) {
    REQUIRE(got.shape() == want.shape());
    check_close(got.values<double>(), want.values<double>(), allowed);
}

ts::array_attention_options options_of(const ts::stream& s, const problem& p) {
    auto options = p.options_without_operands<ndarray>();
    if (!p.mask.values.empty())
        options.mask = array_of(s, p.mask.values, p.mask.shape, dtype::boolean);
    if (!p.bias.values.empty()) options.bias = array_of(s, p.bias.values, p.bias.shape, dtype::f64);
    if (!p.lengths.empty()) options.lengths = ts::asarray(s, p.lengths, dtype::i32);
    return options;
}

/// With `tracks_bias`, the gradients come from the formula and not from the kernel.
template <class T>
void check_problem(const problem& p, bool tracks_bias = false) {
    INFO(p.describe());
    const ts::stream s;
    constexpr dtype type = ts::dtype_of<T>;
    arrays inputs{array_of(s, p.q, p.n.of_queries(), type), array_of(s, p.k, p.n.of_keys(), type),
                  array_of(s, p.v, p.n.of_keys(), type)};
    auto options = options_of(s, p);
    if (tracks_bias) inputs.push_back(options.bias.has_value() ? options.bias : ts::zeros(s, {}));
    const auto attend = [&](const arrays& x) {
        if (tracks_bias) options.bias = x[3];
        return ts::attention(x[0], x[1], x[2], options);
    };
    const auto [y, pull_back] = ts::vjp(attend, inputs);
    const arrays gradients = pull_back(array_of(s, p.dy, p.n.of_queries(), type));
    const results want = p.solve();
    CHECK(y.type() == type);
    check_sums<T>(y.template values<double>(), want.y);
    check_sums<T>(gradients[0].values<double>(), want.dq);
    check_sums<T>(gradients[1].values<double>(), want.dk);
    check_sums<T>(gradients[2].values<double>(), want.dv);
}

/// The gradients of a number that depends on every element of the result.
arrays gradients_of(const function& f, const arrays& inputs) {
    return ts::grad([&](const arrays& x) { return ts::sum(ts::sin(f(x))); })(inputs);
}

/// Compares each input's gradient with a central difference along a random direction.
void check_differences(dice& d, const function& f, const arrays& inputs, double step = 1e-5,
                       double allowed = 1e-7) {
    const arrays gradients = gradients_of(f, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        INFO("input " << i);
        const ndarray direction = random_array(inputs[i].stream(), d, inputs[i].shape());
        const auto moved = [&](double distance) {
            arrays x = inputs;
            x[i] = x[i] + distance * direction;
            return ts::sum(ts::sin(f(x))).item<double>();
        };
        const double slope = (moved(step) - moved(-step)) / (2 * step);
        CHECK(std::abs(slope) > 10 * allowed);
        check_close({ts::sum(gradients[i] * direction).item<double>()}, {slope},
                    {allowed, allowed});
    }
}

/// A function whose own gradient is a second derivative of `f`.
function first_derivative(const function& f) {
    return [f](const arrays& x) {
        ndarray total = ts::zeros(x[0].stream(), {});
        for (const ndarray& gradient : gradients_of(f, x))
            total = total + ts::sum(ts::sin(gradient));
        return total;
    };
}

} // namespace

TEST_CASE("attention on arrays matches its definition, by the kernels and by the formula") {
    dice d(20);
    for (int round = 0; round < (on_gpu ? 4 : 12); ++round) {
        problem p(d,
                  {2, 2 * d.between(1, 2), 2, d.between(1, 9), d.between(1, 9), d.between(1, 9)});
        p.draw_options(d);
        check_problem<float>(p);
        check_problem<ts::bfloat16>(p);
        check_problem<double>(p, /*tracks_bias=*/true);
    }
    problem wide(d, {1, 2, 1, 3, 5, 300});
    wide.draw_options(d);
    check_problem<float>(wide);
    check_problem<float>(problem(d, {1, 2, 1, 3, 0, 4}));
}

TEST_CASE("attention's first and second derivatives match finite differences") {
    const ts::stream s;
    dice d(21);
    const ndarray lengths = ts::asarray(s, {4, 2});
    for (const index_t value_size : {3, 2, 5}) {
        arrays inputs{random_array(s, d, {2, 2, 3, 3}), random_array(s, d, {2, 1, 4, 3}),
                      random_array(s, d, {2, 1, 4, value_size})};
        if (value_size == 5) inputs.push_back(random_array(s, d, {2, 1, 4}));
        const function attend = [&](const arrays& x) {
            return ts::attention(x[0], x[1], x[2],
                                 {.bias = x.size() > 3 ? x[3] : ndarray(),
                                  .lengths = lengths,
                                  .dropout_p = 0.2,
                                  .is_causal = true,
                                  .key = {3, 4}});
        };
        CHECK(attend(inputs).shape() == ts::any_dims{2, 2, 3, value_size});
        check_differences(d, attend, inputs);
        if (value_size == 3) check_differences(d, first_derivative(attend), inputs);
    }
}

TEST_CASE("values of another size leave the scale to the queries") {
    const ts::stream s;
    dice d(22);
    const ndarray q = random_array(s, d, {1, 2, 3, 4});
    const ndarray k = random_array(s, d, {1, 2, 5, 4});
    const ndarray v = random_array(s, d, {1, 2, 5, 7});
    const ndarray weights = ts::exp(ts::matmul(q, ts::matrix_transpose(k)) / 2);
    check_same(ts::attention(q, k, v),
               ts::matmul(weights / ts::sum(weights, -1, {.keepdims = true}), v), {1e-14});
}

TEST_CASE("self_attention equals attention on the three parts, also when compiled") {
    const ts::stream s;
    dice d(23);
    const ndarray qkv = random_array(s, d, {2, 5, 36}, dtype::f32);
    const ts::array_attention_options options{.dropout_p = 0.3,
                                              .is_causal = true,
                                              .device_key =
                                                  ts::asarray(s, std::vector<std::uint64_t>{8, 9})};
    const function packed = [&](const arrays& x) { return ts::self_attention(x[0], 3, options); };
    const function apart = [](const arrays& x) {
        const arrays parts =
            ts::unstack(ts::permute_dims(ts::reshape(x[0], {2, 5, 3, 3, 4}), {2, 0, 3, 1, 4}));
        const ndarray y = ts::attention(parts[0], parts[1], parts[2],
                                        {.dropout_p = 0.3, .is_causal = true, .key = {8, 9}});
        return ts::reshape(ts::permute_dims(y, {0, 2, 1, 3}), {2, 5, 12}, {.copy = false});
    };
    check_same(packed({qkv}), apart({qkv}));
    const ndarray gradient = gradients_of(packed, {qkv})[0];
    check_same(gradient, gradients_of(apart, {qkv})[0]);

    auto compiled = ts::compile([&](const ndarray& x) { return gradients_of(packed, {x})[0]; });
    for (int call = 0; call < 3; ++call) check_same(compiled(qkv), gradient, {1e-6});
    check_differences(d, first_derivative(packed), {ts::astype(qkv, dtype::f64)});
}

TEST_CASE("compile keeps calls with different options apart") {
    const ts::stream s;
    dice d(24);
    const auto difference = [](const ndarray& x) {
        return ts::attention(x, x, x) + 2 * ts::attention(x, x, x, {.is_causal = true}) +
               4 * ts::attention(x, x, x, {.scale = 3});
    };
    const ndarray x = random_array(s, d, {1, 1, 4, 4}, dtype::f32);
    check_same(ts::compile(difference)(x), difference(x), {1e-5});
}

TEST_CASE("attention's memory grows linearly with the length") {
    const ts::stream s;
    ts::memory_pool<> pool(s);
    // With fewer heads, tasks would share each one, and add a growing but bounded number of partial
    // sums. A simulated GPU is slow.
    const index_t heads = on_gpu ? (ts::devices()[0].processors + 3) / 4 : 16;
    const index_t usual = on_gpu ? 64 : 128;
    const auto peak_for = [&](index_t tokens) {
        const ndarray qkv = ts::zeros(s, {1, tokens, 24 * heads}, dtype::f16);
        const ndarray mask = ts::ones(s, tokens, dtype::boolean);
        s.synchronize();
        pool.reset_peak();
        const std::size_t before = pool.statistics().used;
        ts::grad([&](const ndarray& x) {
            return ts::sum(ts::self_attention(x, heads, {.mask = mask, .is_causal = true}));
        })(qkv);
        s.synchronize();
        return pool.statistics().peak - before;
    };
    const std::size_t at_usual = peak_for(usual);
    CHECK(at_usual > 0);
    CHECK(peak_for(10 * usual) <= 10 * at_usual);
}

TEST_CASE("attention's gradient does not depend on the number of threads") {
    if (on_gpu) return;
    const ts::stream s;
    dice d(26);
    const ndarray qkv = random_array(s, d, {1, 530, 24}, dtype::f32);
    const auto gradient_on = [&](int threads) {
        const int before = ts::cpu_threads();
        ts::set_cpu_threads(threads);
        const function attend = [](const arrays& x) { return ts::self_attention(x[0], 2); };
        const doubles gradient = gradients_of(attend, {qkv})[0].values<double>();
        ts::set_cpu_threads(before);
        return gradient;
    };
    check_close(gradient_on(3), gradient_on(1));
}

TEST_CASE("rope and the gates have the values and gradients of their formulas") {
    const ts::stream s;
    dice d(25);
    const ndarray positions = ts::asarray(s, {0, 3, 4});
    const ndarray rates = ts::asarray(s, ts::rope_frequencies(4, 10));
    const function fused = [&](const arrays& x) {
        return ts::gated(ts::rope(x[0], ts::rope_table(positions, x[2])), x[1], ts::gelu{});
    };
    const function formula = [&](const arrays& x) {
        const ndarray angles = ts::astype(ts::expand_dims(positions, 1), dtype::f32) * x[2];
        const ndarray a = x[0][{ts::ellipsis, ts::range(0, 2)}];
        const ndarray b = x[0][{ts::ellipsis, ts::range(2, 4)}];
        const ndarray turned = ts::concat(
            {a * ts::cos(angles) - b * ts::sin(angles), b * ts::cos(angles) + a * ts::sin(angles)},
            3);
        return ts::gelu{}(turned)*x[1];
    };
    for (const dtype type : {dtype::f32, dtype::f64, dtype::bf16}) {
        const tolerance allowed{type == dtype::bf16 ? 3e-2 : 1e-5};
        const arrays inputs{random_array(s, d, {2, 2, 3, 4}, type),
                            random_array(s, d, {2, 2, 3, 4}, type), rates};
        check_same(fused(inputs), formula(inputs), allowed);
        const arrays got = gradients_of(fused, inputs);
        const arrays want = gradients_of(formula, inputs);
        for (int i = 0; i < 3; ++i) check_same(got[i], want[i], allowed);
        if (type != dtype::f32) continue;
        const arrays second = gradients_of(first_derivative(fused), inputs);
        const arrays wanted = gradients_of(first_derivative(formula), inputs);
        for (int i = 0; i < 3; ++i) check_same(second[i], wanted[i], {1e-4, 1e-4});
    }
}

TEST_CASE("attention on arrays refuses what does not fit") {
    const ts::stream s;
    const ndarray x = ts::zeros(s, {1, 2, 3, 4});
    const auto refused = [&](const ts::array_attention_options& options,
                             std::initializer_list<const char*> words) {
        check_refused([&] { ts::attention(x, x, x, options); }, words);
    };
    refused({.mask = ts::ones(s, 3)}, {"attention", "bools", "bias"});
    refused({.mask = ts::ones(s, 4, dtype::boolean)}, {"the mask [4]", "[1, 2, 3, 3]"});
    refused({.bias = ts::zeros(s, 3, dtype::i32)}, {"the bias", "floats"});
    refused({.lengths = ts::zeros(s, {1, 1}, dtype::i32)}, {"the lengths", "[1, 1]"});
    refused({.device_key = x}, {"uint64 [2]"});
    refused({.dropout_p = 0.5}, {"dropout_p", "needs a key"});
    check_refused([&] { ts::attention(x[0], x, x); }, {"rank of q", "[2, 3, 4]"});
    check_refused([&] { ts::attention(x, ts::astype(x, dtype::i32), x); }, {"k must hold"});
    check_refused([&] { ts::self_attention(ts::zeros(s, {1, 2, 12}), 3); },
                  {"self_attention", "3 heads", "[1, 2, 12]"});
    check_refused([&] { ts::rope(x, ts::zeros(s, {3, 2})); }, {"rope", "[3, 4]"});
    check_refused([&] { ts::gated(x, x[0]); }, {"gated", "[2, 3, 4]"});
}

} // namespace attention_tests
