// Causal grouped-query attention. The softmax is online, so the score matrix is never stored.
#pragma once

#include <tessel/backend/cpu/attention/attention.hpp>
#include <tessel/ops/kv_cache.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/attention/attention.cuh>
#endif

#include <cmath>
#include <optional>

namespace tessel {

struct attention_options {
    /// Multiplies the scores. By default 1 / sqrt(head size).
    std::optional<float> scale = std::nullopt;
    /// Lets a GPU reduce float operands to TF32 (10 bits of fraction), which is faster.
    bool tf32 = false;

    bool operator==(const attention_options&) const = default;
};

} // namespace tessel

namespace tessel::op {

/// The length, on the device, is how many of the keys count. Without it, all do.
struct causal_attention {
    static constexpr const char* name = "causal_attention";
    static constexpr std::array outputs{operand("y").of_rank(4)};
    static constexpr std::array inputs{operand("q").of_rank(4), operand("k").of_rank(4),
                                       operand("v").of_rank(4),
                                       operand("the length").of_rank(0).optional()};
    using types = float_types;
    template <class T>
    using signatures =
        type_list<signature<T, T, T, T, index_t>, signature<float, float, T, T, index_t>>;

    attention_options options = {};

    static spec infer(const spec& q, const spec&, const spec&, const spec&) {
        return q.with_shape(q.shape());
    }

    void validate(const spec& y, const spec& q, const spec& k, const spec& v, const spec&) const {
        if (y.shape() != q.shape()) fail(name, "y is ", y.shape(), " but q is ", q.shape());
        if (k.shape() != v.shape()) fail(name, "k is ", k.shape(), " but v is ", v.shape());
        const auto refuse = [&](const auto&... rule) {
            fail(name, rule..., ", but q is ", q.shape(), " and k is ", k.shape());
        };
        const index_t heads = q.extent(1);
        const index_t key_heads = k.extent(1);
        if (k.extent(0) != q.extent(0) || k.extent(3) != q.extent(3))
            refuse("the batch and the head size must agree");
        if (key_heads == 0 ? heads != 0 : heads % key_heads != 0)
            refuse("the key heads must divide the query heads");
        if (q.extent(2) > k.extent(2)) refuse("each query needs its own key");
        if (q.extent(3) > detail::max_head_size)
            refuse("the head size must be at most ", detail::max_head_size);
        if (options.scale && !is_finite(*options.scale))
            fail(name, "the scale must be finite, not ", *options.scale);
    }

    bool operator==(const causal_attention&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, head_element Q, head_element K>
void run(const op::causal_attention& op, const basic_stream<Backend>& s, const typed_view<Q>& y,
         const typed_view<const Q>& q, const typed_view<const K>& k, const typed_view<const K>& v,
         const typed_view<const index_t>& length) {
    static_assert(std::same_as<Q, K> || std::same_as<Q, float>,
                  "y and q have the keys' type, or are float");
    const auto out = as_heads(s, y);
    const auto queries = as_heads(s, q);
    const auto keys = as_heads(s, k);
    const auto values = as_heads(s, v);
    const index_t size = q.extent(3);
    const index_guard positions(queue_of(s).fault(),
                                "causal_attention: call extend_cache first: the position",
                                k.extent(2));
    const float scale =
        op.options.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(size))));
    const attention_shape shape{q.extent(0), k.extent(1),    q.extent(1) / k.extent(1), q.extent(2),
                                size,        k.extent(2),    length.elements(),         positions,
                                scale,       op.options.tf32};
    attend(queue_of(s), attention_problem<Q, K>{shape, heads_of(out), heads_of(queries),
                                                heads_of(keys), heads_of(values)});
    out.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, causal_attention);

namespace tessel::inline TESSEL_BUILD {

/// y = softmax(scale q k^T) v, for y and q [batch, heads, queries, head size], and k and v
/// [batch, key heads, keys, head size]. Head h reads key head h / (heads / key heads). The queries
/// are the last of the keys' tokens: query i sees the keys up to i + keys - queries.
///
/// Sums are in float. With 16-bit k and v, a GPU may round q and the softmax's weights to that
/// type, for its Tensor Cores. Float ones lose precision only if `tf32` is set. The head size is at
/// most 256.
template <class Backend, writable Y, viewable Q, viewable K, viewable V>
void causal_attention(const basic_stream<Backend>& s, Y&& y, const Q& q, const K& k, const V& v,
                      const attention_options& options = {}) {
    detail::call(op::causal_attention{options}, s, y, q, k, v, detail::typed_view<index_t>{});
}

/// The same over what a layer of `cache` holds, after `write_cache` has added the queries' tokens.
template <class Backend, writable Y, viewable Q, class T>
void causal_attention(const basic_stream<Backend>& s, Y&& y, const Q& q,
                      const kv_cache<T, Backend>& cache, index_t layer,
                      const attention_options& options = {}) {
    detail::call(op::causal_attention{options}, s, y, q, cache.keys(layer), cache.values(layer),
                 step_end_of(cache));
}

TESSEL_EXPLAIN_MISUSE(causal_attention, 1, 3);

} // namespace tessel::inline TESSEL_BUILD
