// Attention by plain loops, and the checks that more than one group makes with it.
#pragma once

#include "support/operand.hpp"

#include <tessel/ops/attention.hpp>

struct attention_sizes {
    index_t batch, heads, key_heads, queries, keys, size;

    ts::dims<4> of_queries() const { return {batch, heads, queries, size}; }
    ts::dims<4> of_keys() const { return {batch, key_heads, keys, size}; }
};

inline std::vector<double> attention_by_loops(const attention_sizes& n,
                                              const std::vector<double>& q,
                                              const std::vector<double>& k,
                                              const std::vector<double>& v, double scale) {
    std::vector<double> y(q.size());
    for (index_t row = 0; row < n.batch * n.heads * n.queries; ++row) {
        const index_t first = row / n.queries / (n.heads / n.key_heads) * n.keys * n.size;
        std::vector<double> scores(row % n.queries + n.keys - n.queries + 1);
        const index_t seen = std::ssize(scores);
        for (index_t key = 0; key < seen; ++key) {
            for (index_t i = 0; i < n.size; ++i)
                scores[key] += scale * q[row * n.size + i] * k[first + key * n.size + i];
        }
        const double peak = *std::max_element(scores.begin(), scores.end());
        double total = 0;
        for (double& score : scores) total += score = std::exp(score - peak);
        for (index_t key = 0; key < seen; ++key) {
            for (index_t i = 0; i < n.size; ++i)
                y[row * n.size + i] += scores[key] / total * v[first + key * n.size + i];
        }
    }
    return y;
}

template <class K>
std::vector<double> rounded_to(std::vector<double> values) {
    for (double& value : values) value = static_cast<double>(ts::convert<K>(value));
    return values;
}

/// For values up to 1. Tensor Cores round the softmax's weights to `K`, and so do a CPU's matrix
/// units if the queries are bfloat16 too.
template <class Q, class K>
constexpr tolerance attention_tolerance{
    2e-5 + (on_gpu || std::same_as<Q, ts::bfloat16> ? rounding<K> : 0), rounding<Q>};

/// Contiguous operands, which a GPU copies 16 bytes at a time if their heads allow it. Their values
/// are rounded to `Exact`, whose precision the Tensor Cores have.
template <class Q, class K, class Exact = K>
void check_contiguous_attention(dice& d, const attention_sizes& n, bool tf32 = false) {
    CAPTURE(n.batch, n.heads, n.key_heads, n.queries, n.keys, n.size, sizeof(Q), sizeof(K));
    const ts::stream s;
    const auto q = rounded_to<Exact>(d.uniform(n.of_queries().count(), -4, 4));
    const auto k = rounded_to<Exact>(d.uniform(n.of_keys().count(), -2, 2));
    const auto v = rounded_to<Exact>(d.uniform(n.of_keys().count(), -1, 1));
    auto y = ts::upload(s, std::vector<Q>(q.size(), not_a_number), n.of_queries());
    ts::causal_attention(s, y, ts::upload(s, std::vector<Q>(q.begin(), q.end()), n.of_queries()),
                         ts::upload(s, std::vector<K>(k.begin(), k.end()), n.of_keys()),
                         ts::upload(s, std::vector<K>(v.begin(), v.end()), n.of_keys()),
                         {.tf32 = tf32});
    check_close(fetch(s, y), attention_by_loops(n, q, k, v, 1 / std::sqrt(n.size)),
                attention_tolerance<Q, Exact>);
}

/// Reaches each tile of a GPU's kernel, with rows that are whole chunks and rows that are not. On a
/// simulator's four multiprocessors, the first four sizes take warps of 32 rows.
template <class Q, class K, class Exact = K>
void check_attention_tiles(bool tf32 = false) {
    const attention_sizes sizes[] = {{3, 6, 3, 35, 70, 128}, {2, 8, 2, 70, 90, 40},
                                     {3, 3, 3, 67, 67, 72},  {3, 6, 3, 40, 41, 7},
                                     {1, 2, 1, 40, 75, 256}, {1, 3, 1, 1, 200, 136},
                                     {1, 2, 2, 3, 150, 64},  {1, 1, 1, 20, 70, 101},
                                     {1, 2, 1, 35, 400, 64}, {1, 2, 1, 66, 270, 120}};
    dice d(11);
    for (const attention_sizes& n : sizes) check_contiguous_attention<Q, K, Exact>(d, n, tf32);
}
