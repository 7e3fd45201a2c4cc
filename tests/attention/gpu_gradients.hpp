// The GPU's kernels for attention's backward pass, at shapes that are chosen to reach each tile.
// The forward pass's results come from the reference, so that only the backward kernels are
// compiled.
#pragma once

#include "attention/reference.hpp"
#include "support/trace.hpp"

#include <tessel/ops/attention_backward.hpp>

namespace attention_tests {

/// The operands are contiguous, so heads of whole chunks are copied 16 bytes at a time.
template <class T>
struct backward_call {
    ts::stream s;
    problem p;
    results want = p.solve();
    ts::tensor<T, 4> q = put(p.q, p.n.of_queries()), dy = put(p.dy, p.n.of_queries());
    ts::tensor<T, 4> k = put(p.k, p.n.of_keys()), v = put(p.v, p.n.of_keys());
    ts::tensor<T, 4> y = put(want.y, p.n.of_queries());
    ts::tensor<float, 3> log_sum_exp =
        put<float>(want.log_sum_exp, ts::dims{p.n.batch, p.n.heads, p.n.queries});
    ts::tensor<float, 4> bias = put<float>(p.bias.values, p.bias.shape);
    ts::buffer<index_t> lengths = ts::upload(s, p.lengths);
    ts::tensor<T, 4> dq{s, q.shape()}, dk{s, k.shape()}, dv{s, k.shape()};

    template <class Element = T, int Rank>
    ts::tensor<Element, Rank> put(const doubles& values, const ts::dims<Rank>& shape) const {
        std::vector<Element> elements;
        for (const double value : values) elements.push_back(ts::convert<Element>(value));
        return ts::upload(s, elements, shape);
    }

    void operator()(bool tf32) {
        auto options = p.options_without_operands<ts::any_view>();
        options.tf32 = tf32;
        if (!p.bias.values.empty()) options.bias = bias;
        if (!p.lengths.empty()) options.lengths = lengths;
        ts::attention_backward(s, dq, dk, dv, dy, y, log_sum_exp, q, k, v, options);
    }

    /// `Precision` is the type whose rounding is allowed for.
    template <class Precision = T>
    void check(bool tf32 = false) {
        INFO(p.describe());
        (*this)(tf32);
        check_sums<Precision>(fetch(s, dq), want.dq);
        check_sums<Precision>(fetch(s, dk), want.dk);
        check_sums<Precision>(fetch(s, dv), want.dv);
    }
};

template <class T>
void check_gradient_tiles() {
    dice d(160);
    problem grouped(d, {1, 2, 1, 70, 70, 32});
    grouped.rules.is_causal = true;
    backward_call<T> first{{}, grouped};
    first.check();
    if constexpr (std::same_as<T, float>) first.template check<ts::half>(/*tf32=*/true);

    problem padded(d, {2, 1, 1, 20, 75, 56});
    padded.rules = {.dropout_p = 0.25, .is_causal = true, .bottom_right = true};
    padded.lengths = {75, 9};
    backward_call<T>{{}, padded}.check();

    problem biased(d, {1, 1, 1, 35, 18, 128});
    biased.bias = {{1, 1, 35, 18}, d.uniform(index_t{35} * 18, -1, 1)};
    backward_call<T>{{}, biased}.check();

    backward_call<T>{{}, problem(d, {1, 1, 1, 5, 34, 141})}.check();
}

/// A causal head of 128 tokens, whose tiles of 16 x 32 scores cover 5/8 of the square.
template <class T>
void check_gradient_trace(index_t size) {
    dice d(161);
    problem p(d, {1, 1, 1, 128, 128, size});
    p.rules.is_causal = true;
    backward_call<T> call{{}, p};
    const trace seen(call.s, [&] { call(/*tf32=*/true); });
    INFO(seen.text());
    CHECK(seen.launches() == 3);
    CHECK(seen.waits() + seen.count("alloc") == 0);
    constexpr double products = 7;
    CHECK(seen.total("tensor_core_flops") ==
          products * 2 * 128 * 128 * static_cast<double>(size) * 5 / 8);
    // It stores the three gradients and two numbers for each query, and no score.
    CHECK(seen.total("global_store_bytes") ==
          static_cast<double>(128 * (3 * size * sizeof(T) + 8)));
    CHECK(seen.total("local_bytes") + seen.total("atomics") == 0);
    // Float results conflict once, on their way out. The main loops never do.
    CHECK(seen.total("shared_conflicts") ==
          (sizeof(T) == 2 ? 0 : static_cast<double>(size) * 3 * 128 / 32));
}

} // namespace attention_tests
