#include "attention/reference.hpp"

#include <tessel/ops/language.hpp>
#include <tessel/ops/random_generator.hpp>

namespace attention_tests {
namespace {

/// Runs both passes on operands in random layouts.
template <class T>
void check_passes(dice& d, const problem& p, mode how = mode::direct) {
    using Real = ts::compute_t<T>;
    INFO(p.describe() << ", " << sizeof(T) << " bytes");
    const ts::stream s;
    const sizes& n = p.n;
    const operand<T, 4> q(s, d, n.of_queries(), p.q), dy(s, d, n.of_queries(), p.dy);
    const operand<T, 4> k(s, d, n.of_keys(), p.k), v(s, d, n.of_keys(), p.v);
    const operand<T, 4> y(s, d, n.of_queries()), dq(s, d, n.of_queries());
    const operand<T, 4> dk(s, d, n.of_keys()), dv(s, d, n.of_keys());
    const operand<Real, 3> log_sum_exp(s, d, {n.batch, n.heads, n.queries});
    const operand<Real, 4> bias(s, d, p.bias.shape, p.bias.values);
    const operand<std::uint8_t, 4> bytes(s, d, p.mask.shape, p.mask.values);
    const auto lengths = ts::upload(s, p.lengths);

    auto options = p.options_without_operands<ts::any_view>();
    if (!p.bias.values.empty()) options.bias = bias.view;
    if (!p.lengths.empty()) options.lengths = lengths;
    if (!p.mask.values.empty()) {
        options.mask = bytes.view;
        options.mask.type = ts::dtype::boolean;
    }
    run(s, how, [&] {
        ts::attention(s, y.view, log_sum_exp.view, q.view, k.view, v.view, options);
        ts::attention_backward(s, dq.view, dk.view, dv.view, dy.view, y.view, log_sum_exp.view,
                               q.view, k.view, v.view, options);
    });
    const results want = p.solve();
    check_sums<T>(y.result(), want.y);
    check_close(log_sum_exp.result(), want.log_sum_exp, {256 * rounding<Real>});
    check_sums<T>(dq.result(), want.dq);
    check_sums<T>(dk.result(), want.dk);
    check_sums<T>(dv.result(), want.dv);
}

template <class T>
void check_random_problems(unsigned seed, int rounds) {
    dice d(seed);
    for (int round = 0; round < rounds; ++round) {
        const index_t key_heads = d.between(1, 2);
        problem p(d, {d.between(1, 2), key_heads * d.between(1, 3), key_heads,
                      d.between(1, d.one_in(3) ? 6 : 45), d.between(1, d.one_in(3) ? 150 : 70),
                      d.one_in(2) ? 16 * d.between(1, 3) : d.between(1, 40)});
        p.draw_options(d);
        check_passes<T>(d, p, mode_of(round));
    }
}

/// Queries whose scores are all equal, on the values 3, 6 and 9.
doubles attend_evenly(const ts::stream& s, index_t queries,
                      const ts::tensor_attention_options& options) {
    ts::tensor<float, 4> y(s, {1, 1, queries, 1});
    ts::attention(s, y, ts::zeros<float>(s, y.shape()), ts::zeros<float>(s, {1, 1, 3, 1}),
                  ts::upload(s, std::vector<float>{3, 6, 9}, {1, 1, 3, 1}), options);
    return fetch(s, y);
}

constexpr tolerance nearly{0, 1e-6};

} // namespace

TEST_CASE("attention and its gradients match their definitions", "[product]") {
    const int rounds = on_gpu ? 6 : 30;
    check_random_problems<float>(1, rounds);
    check_random_problems<ts::half>(2, rounds);
    check_random_problems<ts::bfloat16>(3, rounds);
    check_random_problems<double>(4, rounds / 2);
}

TEST_CASE("attention is right for wide heads, and for one head that tasks share", "[product]") {
    dice d(5);
    for (const sizes& n :
         {sizes{1, 1, 1, 26, 35, 256}, sizes{1, 2, 1, 17, 70, 100}, sizes{1, 4, 1, 70, 70, 8}}) {
        problem p(d, n);
        p.rules = {.dropout_p = 0.25, .is_causal = true, .bottom_right = true};
        p.bias = {{1, 1, 1, n.keys}, doubles(p.k.begin(), p.k.begin() + n.keys)};
        check_passes<float>(d, p);
        check_passes<ts::bfloat16>(d, p);
    }
}

TEST_CASE("a padding mask may hide only the last block of keys") {
    dice d(6);
    problem p(d, {2, 1, 1, 33, 100, 8});
    p.mask = {{2, 1, 1, 100}, doubles(200, 1)};
    std::fill_n(p.mask.values.begin() + 70, 30, 0);
    check_passes<float>(d, p);
}

TEST_CASE("a causal mask starts at either corner") {
    const ts::stream s;
    check_close(attend_evenly(s, 2, {.is_causal = true}), {3, 4.5}, nearly);
    check_close(attend_evenly(s, 2, {.is_causal = true, .bottom_right = true}), {4.5, 6}, nearly);
    check_close(attend_evenly(s, 4, {.is_causal = true}), {3, 4.5, 6, 6}, nearly);
    check_close(attend_evenly(s, 4, {.is_causal = true, .bottom_right = true}), {0, 3, 4.5, 6},
                nearly);
}

TEST_CASE("a row with every key masked gives zeros") {
    const ts::stream s;
    const auto mask = ts::upload(s, std::array{false, false, false, false, true, true}, {2, 3});
    check_close(attend_evenly(s, 2, {.mask = mask}), {0, 7.5}, nearly);
    const auto with_bias = [&](float no) {
        const auto bias = ts::upload(s, std::vector<float>{no, no, no, no, 0, 0}, {2, 3});
        return attend_evenly(s, 2, {.bias = bias});
    };
    check_close(with_bias(-inf), {0, 7.5}, nearly);
    // The lowest float is a number like any other, as it is in PyTorch.
    check_close(with_bias(std::numeric_limits<float>::lowest()), {6, 7.5}, nearly);
    check_close(with_bias(not_a_number), {not_a_number, not_a_number});
    check_close(attend_evenly(s, 2, {.dropout_p = 1}), {0, 0});
}

TEST_CASE("attention takes no keys, no queries and a length of zero") {
    dice d(7);
    for (const sizes& n : {sizes{2, 2, 1, 3, 0, 4}, sizes{1, 1, 1, 30, 0, 4},
                           sizes{2, 2, 1, 0, 3, 4}, sizes{0, 2, 1, 3, 3, 4}})
        check_passes<float>(d, problem(d, n));
    for (const index_t queries : {2, 30}) {
        problem p(d, {2, 1, 1, queries, 130, 8});
        p.lengths = {0, 130};
        check_passes<ts::half>(d, p);
    }
}

TEST_CASE("each replay with a key on the device drops other weights") {
    const ts::stream s;
    ts::random_generator generator(s, {5, 0});
    const auto zeros = ts::zeros<float>(s, {1, 1, 40, 1});
    const auto v = ts::upload(s, dice(8).uniform(40, 1, 2), {1, 1, 40, 1});
    const auto values = ts::cast<float>(s, v);
    ts::tensor<float, 4> y(s, zeros.shape()), expected(s, zeros.shape());
    auto graph = ts::capture(s, [&] {
        const auto key = generator.next();
        ts::attention(s, y, zeros, zeros, values, {.dropout_p = 0.5, .device_key = key});
    });
    doubles before;
    for (std::uint64_t replay = 0; replay < 2; ++replay) {
        graph.replay();
        ts::attention(s, expected, zeros, zeros, values, {.dropout_p = 0.5, .key = {5, replay}});
        check_close(fetch(s, y), fetch(s, expected));
        CHECK(fetch(s, y) != std::exchange(before, fetch(s, y)));
    }
}

TEST_CASE("attention on tensors refuses what does not fit") {
    const ts::stream s;
    const auto refused = [&](const ts::tensor_attention_options& options,
                             std::initializer_list<const char*> words) {
        check_refused([&] { attend_evenly(s, 2, options); }, words);
    };
    const auto floats = ts::zeros<float>(s, {3, 3});
    refused({.mask = floats}, {"attention", "mask must hold bools"});
    refused({.bias = floats}, {"the bias [3, 3]", "[1, 1, 2, 3]"});
    refused({.lengths = ts::zeros<int>(s, {1})}, {"int64"});
    refused({.lengths = ts::zeros<index_t>(s, {2})}, {"a length for each sequence", "[2]"});
    refused({.lengths = ts::upload(s, std::vector<index_t>{4})}, {"the length 4", "[0, 4)"});
    refused({.dropout_p = 1.5}, {"dropout_p", "1.5"});
    refused({.dropout_p = 0.5}, {"dropout_p", "needs a key"});
    refused({.bottom_right = true}, {"needs is_causal"});
    refused({.scale = inf}, {"finite"});

    auto x = ts::zeros<float>(s, {1, 3, 2, 257});
    ts::tensor<float, 4> y(s, x.shape());
    const auto two_heads = ts::slice(x, 1, 0, 2);
    check_refused([&] { ts::attention(s, y, x, x, x); }, {"at most 256", "[1, 3, 2, 257]"});
    check_refused([&] { ts::attention(s, y, x, two_heads, two_heads); }, {"divide"});
    check_refused([&] { ts::attention(s, y, x, x, two_heads); }, {"k and v"});
    const auto narrow = ts::slice(x, 3, 0, 4);
    check_refused([&] { ts::attention(s, narrow, narrow, narrow, narrow); }, {"overlap"});
    auto sums = ts::zeros<float>(s, {1, 3, 1});
    check_refused([&] { ts::attention(s, ts::slice(y, 3, 0, 4), sums, narrow, narrow, narrow); },
                  {"log-sum-exp", "[1, 3, 2]"});
}

TEST_CASE("gated_backward gives both gradients, also in place") {
    const ts::stream s;
    dice d(9);
    const ts::dims<2> shape{5, 37};
    const operand<float, 2> dy(s, d, shape, 1.0), gate(s, d, shape, 4.0), x(s, d, shape, 1.0);
    const operand<float, 2> dgate(s, d, shape);
    ts::gated_backward(s, dgate.view, dy.view, dy.view, gate.view, x.view);
    const auto silu = [](double z) { return z / (1 + std::exp(-z)); };
    doubles want_dgate, want_dx;
    for (index_t i = 0; i < shape.count(); ++i) {
        const double z = gate.values[i];
        want_dgate.push_back(dy.values[i] * x.values[i] * (silu(z + 1e-5) - silu(z - 1e-5)) / 2e-5);
        want_dx.push_back(dy.values[i] * silu(z));
    }
    check_close(dgate.result(), want_dgate, {1e-6});
    check_close(dy.result(), want_dx, {1e-6});
    const operand<float, 2> dx(s, d, shape);
    ts::gated_backward(s, dgate.view, dx.view, x.view, gate.view, x.view, ts::relu{});
    for (index_t i = 0; i < shape.count(); ++i) {
        want_dgate[i] = gate.values[i] > 0 ? x.values[i] * x.values[i] : 0;
        want_dx[i] = x.values[i] * std::max(gate.values[i], 0.0);
    }
    check_close(dgate.result(), want_dgate, {1e-6});
    check_close(dx.result(), want_dx, {1e-6});
    const auto shorter = ts::slice(x.view, 0, 0, 4);
    check_refused([&] { ts::gated_backward(s, dgate.view, dy.view, dy.view, gate.view, shorter); },
                  {"gated_backward", "[4, 37]"});
}

TEST_CASE("rope_backward undoes rope") {
    const ts::stream s;
    dice d(10);
    const operand<float, 4> x(s, d, {2, 3, 4, 10}, 1.0);
    ts::tensor<float, 2> table(s, {4, 10});
    ts::rope_table(s, table, ts::upload(s, std::vector{1, 2, 5, 9}),
                   ts::upload(s, ts::rope_frequencies(10)));
    ts::rope(s, x.view, x.view, table);
    CHECK(x.result() != x.values);
    ts::rope_backward(s, x.view, x.view, table);
    check_close(x.result(), x.values, {1e-6});
}

} // namespace attention_tests
