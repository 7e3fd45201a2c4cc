// Attention, and the other operators of language models. Heads are [batch, heads, tokens, size].
#pragma once

#include <tessel/engine/rewrites/recognize_attention.hpp>
#include <tessel/ndarray/attention.hpp>
#include <tessel/ndarray/convolution.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/onnx/lowering/common.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

/// [batch, tokens, heads * size] as heads.
inline ndarray split_heads(const ndarray& x, index_t heads) {
    return permute_dims(reshape(x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads}),
                        {0, 2, 1, 3});
}

inline ndarray merge_heads(const ndarray& x) {
    return reshape(permute_dims(x, {0, 2, 1, 3}),
                   {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

/// Input `i`, which has 4 axes or has its number of heads in an attribute.
inline ndarray heads_in(const call& n, int i, const char* heads) {
    const ndarray& x = n.of_rank(i, 3, 4);
    if (x.ndim() == 3) return split_heads(x, n.count(heads, 0));
    n.expect(n.integer(heads, x.extent(1)) == x.extent(1) || n.integer(heads) == 0, heads,
             " does not fit ", x.shape());
    return x;
}

/// Repeats each key head for the query heads that share it.
inline ndarray for_each_query_head(const call& n, const ndarray& x, index_t heads) {
    n.expect(x.extent(1) > 0 && heads % x.extent(1) == 0, heads, " heads cannot share those of ",
             x.shape());
    return heads == x.extent(1) ? x : repeat(x, heads / x.extent(1), 1);
}

/// Puts all that limits a query's keys into a mask and a bias, but for causality if the kernel's
/// own rule is the right one and `fuses`.
inline array_attention_options attention_rules(const call& n, index_t queries, index_t keys,
                                               bool fuses) {
    array_attention_options rules;
    const auto allow = [&](const ndarray& mask) {
        rules.mask = rules.mask.has_value() ? rules.mask & mask : mask;
    };
    if (n.has(3)) {
        const bool is_mask = n.type(3) == dtype::boolean;
        ndarray given = n.of_rank(3, 1, 4);
        std::vector<pad_width> widths(given.ndim());
        widths.back().after = keys - given.extent(-1);
        if (widths.back().after != 0)
            given = pad(given, widths, {.value = is_mask ? 0 : -infinity});
        (is_mask ? rules.mask : rules.bias) = given;
    }
    const index_t left = n.integer("left_window_size", -1);
    index_t right = n.integer("right_window_size", -1);
    const index_t past = n.has(4) ? n[4].extent(2) : 0;
    if (n.flag("is_causal")) {
        rules.is_causal = fuses && !n.has(6) && (past == 0 || past == keys - queries);
        rules.bottom_right = rules.is_causal && past > 0;
        right = rules.is_causal ? -1 : 0;
    }
    if (left < 0 && right < 0 && !n.has(6)) return rules;
    const ndarray key = arange(n.queue(), keys);
    ndarray query = positions(n.queue(), queries, 2, 4) + past;
    if (n.has(6)) {
        const ndarray lengths = along_axis(n[6], 0, 4);
        allow(key < lengths);
        query = query + lengths - queries;
    }
    if (left >= 0) allow(query - key <= left);
    if (right >= 0) allow(key - query <= right);
    return rules;
}

/// Attention with its scores stored, for a soft cap or for the output that shows them.
inline arrays attention_in_steps(const call& n, const ndarray& q, const ndarray& k,
                                 const ndarray& v, const array_attention_options& rules) {
    const auto shared = [&](const ndarray& x) {
        return for_each_query_head(n, widened(x), q.extent(1));
    };
    const ndarray products = matmul(widened(q), matrix_transpose(shared(k))) * *rules.scale;
    const double cap = n.number("softcap");
    const ndarray capped = cap > 0 ? tanh(products / cap) * cap : products;
    ndarray scores = rules.bias.has_value() ? capped + rules.bias : capped;
    if (rules.mask.has_value()) scores = where(rules.mask, scores, -infinity);
    const ndarray weights =
        where(all(scores == -infinity, -1, {.keepdims = true}), 0, softmax(scores));
    const index_t shown = n.integer("qk_matmul_output_mode");
    n.expect(shown >= 0 && shown <= 3, "qk_matmul_output_mode cannot be ", shown);
    return {as_type(matmul(weights, shared(v)), q.type()),
            as_type(arrays{products, capped, scores, weights}[shown], q.type())};
}

/// The softmax is computed in float or in double, whatever `softmax_precision` asks for.
inline results lower_attention(const call& n) {
    const ndarray q = heads_in(n, 0, "q_num_heads");
    const auto with_past = [&](int i, int past) {
        const ndarray x = heads_in(n, i, "kv_num_heads");
        return n.has(past) ? concat({n[past], x}, 2) : x;
    };
    const ndarray k = with_past(1, 4);
    const ndarray v = with_past(2, 5);
    const bool fuses = n.number("softcap") <= 0 && !n.wants(3);
    array_attention_options rules = attention_rules(n, q.extent(2), k.extent(2), fuses);
    rules.scale = n.number("scale", 1 / std::sqrt(static_cast<double>(q.extent(3))));
    const arrays y =
        fuses ? arrays{attention(q, k, v, rules), {}} : attention_in_steps(n, q, k, v, rules);
    return {n[0].ndim() == 3 ? merge_heads(y[0]) : y[0], k, v, y[1]};
}

inline results lower_rotary_embedding(const call& n) {
    const ndarray x = heads_in(n, 0, "num_heads");
    const index_t size = x.extent(3);
    const index_t turned = n.flag("rotary_embedding_dim") ? n.count("rotary_embedding_dim") : size;
    n.expect(turned <= size && turned % 2 == 0, "it cannot turn ", turned, " of ", size,
             " elements");
    const index_t pairs = turned / 2;
    const auto table = [&](int i) { return expand_dims(n.has(3) ? take(n[i], n[3], 0) : n[i], 1); };
    const ndarray cosines = table(1), sines = table(2);
    const bool alternates = n.flag("interleaved");
    const ndarray a = slice_along(x, 3, 0, pairs, alternates ? 2 : 1);
    const ndarray b = slice_along(x, 3, alternates ? 1 : pairs, pairs, alternates ? 2 : 1);
    ndarray y =
        reshape(stack({cosines * a - sines * b, sines * a + cosines * b}, alternates ? 4 : 3),
                x.shape().with(3, turned));
    if (turned < size) y = concat({y, slice_along(x, 3, turned, size - turned)}, 3);
    return n[0].ndim() == 3 ? merge_heads(y) : y;
}

/// Runs the recurrence one token at a time, which `chunk_size` may not change the result of.
inline results lower_linear_attention(const call& n) {
    const index_t heads = n.count("kv_num_heads");
    const auto heads_of = [&](int i, index_t count) {
        return split_heads(widened(n.of_rank(i, 3)), count);
    };
    const ndarray q = heads_of(0, n.count("q_num_heads")), k = heads_of(1, heads),
                  v = heads_of(2, heads);
    const std::string_view rule = n.text("update_rule", "gated_delta");
    n.expect(rule.starts_with("gated") == n.has(4) && rule.ends_with("delta") == n.has(5),
             "the decay and beta do not fit the rule ", rule);
    const ndarray decay = n.has(4) ? exp(heads_of(4, heads)) : ndarray();
    const ndarray beta = n.has(5) ? heads_of(5, n[5].extent(-1) == 1 ? 1 : heads) : ndarray();
    const double given = n.number("scale");
    const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(q.extent(3)));

    ndarray state =
        n.has(3) ? widened(n[3])
                 : zeros(n.queue(), {k.extent(0), heads, k.extent(3), v.extent(3)}, k.type());
    arrays outputs;
    for (index_t t = 0; t < q.extent(2); ++t) {
        const auto row = [t](const ndarray& x) { return part_along(x, 2, t, 1); };
        if (n.has(4)) state = state * matrix_transpose(row(decay));
        const ndarray news = n.has(5) ? row(beta) * (row(v) - matmul(row(k), state)) : row(v);
        state = state + matrix_transpose(row(k)) * news;
        outputs.push_back(matmul(row(q), for_each_query_head(n, state, q.extent(1))));
    }
    return {as_type(merge_heads(concat(outputs, 2) * scale), n.type(0)),
            as_type(state, n.type(n.has(3) ? 3 : 0))};
}

inline results lower_causal_conv(const call& n) {
    const any_dims x = n.of_rank(0, 3).shape();
    const index_t kept = n.of_rank(1, 3).extent(2) - 1;
    const ndarray all =
        concat({n.has(3) ? n[3] : zeros(n.queue(), x.with(2, kept), n.type(0)), n[0]}, 2);
    conv_epilogue epilogue{.bias = n.optional(2)};
    if (n.text("activation", "none") != "none") epilogue.activation = silu{};
    return {conv(all, n[1], {.groups = x[1]}, epilogue), part_along(all, 2, x[2], kept)};
}

inline definitions attention_definitions() {
    static constexpr definition rows[] = {
        {"Attention", "q k v attn_mask? past_key? past_value? nonpad_kv_seqlen?",
         "is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i scale:f softcap:f "
         "softmax_precision:type left_window_size:i right_window_size:i",
         lower_attention},
        {"RotaryEmbedding", "x cos_cache sin_cache position_ids?",
         "interleaved:i num_heads:i rotary_embedding_dim:i", lower_rotary_embedding},
        {"LinearAttention", "query key value past_state? decay? beta?",
         "chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f "
         "update_rule:linear|gated|delta|gated_delta",
         lower_linear_attention},
        {"CausalConvWithState", "x weight bias? past_state?", "activation:none|silu|swish",
         lower_causal_conv}};
    return rows;
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE operator_family attention_operators() {
    static const impl::family all{.rows = impl::attention_definitions(),
                                  .recognize = detail::recognize_attention};
    return {&all};
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
