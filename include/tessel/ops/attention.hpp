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
    std::optional<float> scale;
};

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

/// `length` is how many of the keys count, or empty for all.
template <class Backend, class Q, class K>
void checked_attention(const basic_stream<Backend>& s, const tensor_view<Q, 4, Backend>& y,
                       const tensor_view<const Q, 4, Backend>& q,
                       const tensor_view<const K, 4, Backend>& k,
                       const tensor_view<const K, 4, Backend>& v,
                       const tensor_view<const index_t, 0, Backend>& length,
                       const attention_options& options) {
    constexpr const char* op = "causal_attention";
    require_kernels<Backend>();
    static_assert(std::same_as<Q, K> || std::same_as<Q, float>,
                  "y and q have the keys' type, or are float");
    const auto [batch, heads, queries, size] = q.shape().values;
    const index_t key_heads = k.extent(1);
    if (y.shape() != q.shape()) fail(op, "y is ", y.shape(), " but q is ", q.shape());
    if (k.shape() != v.shape()) fail(op, "k is ", k.shape(), " but v is ", v.shape());
    const auto refuse = [&](const auto&... rule) {
        fail(op, rule..., ", but q is ", q.shape(), " and k is ", k.shape());
    };
    if (k.extent(0) != batch || k.extent(3) != size)
        refuse("the batch and the head size must agree");
    if (key_heads == 0 ? heads != 0 : heads % key_heads != 0)
        refuse("the key heads must divide the query heads");
    if (queries > k.extent(2)) refuse("each query needs its own key");
    if (size > max_head_size) refuse("the head size must be at most ", max_head_size);
    if (options.scale && !is_finite(*options.scale))
        fail(op, "the scale must be finite, not ", *options.scale);
    check_output(op, y, {q, k, v}, in_place::refused);
    if (y.empty()) return;

    const op_scope scope(s, op, y, q, k, v, length);
    const staged_heads out(s, y);
    const staged_heads asked(s, q);
    const staged_heads keys(s, k);
    const staged_heads values(s, v);
    const index_guard positions(scope.queue().fault(),
                                "causal_attention: call extend_cache first: the position",
                                k.extent(2));
    const float scale =
        options.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(size))));
    attend(scope.queue(),
           attention_problem<Q, K>{{batch, key_heads, heads / key_heads, queries, size, k.extent(2),
                                    length.data(), positions, scale},
                                   out.heads(),
                                   asked.heads(),
                                   keys.heads(),
                                   values.heads()});
    out.commit(s);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// y = softmax(scale q k^T) v, for y and q [batch, heads, queries, head size], and k and v
/// [batch, key heads, keys, head size]. Head h reads key head h / (heads / key heads). The queries
/// are the last of the keys' tokens: query i sees the keys up to i + keys - queries.
///
/// Sums are in float. With 16-bit k and v, a GPU may round q and the softmax's weights to that
/// type, for its Tensor Cores. The head size is at most 256.
template <class Backend, writable Y, viewable Q, viewable K, viewable V>
void causal_attention(const basic_stream<Backend>& s, Y&& y, const Q& q, const K& k, const V& v,
                      const attention_options& options = {}) {
    using detail::read_only;
    detail::checked_attention(s, y.view(), read_only(q), read_only(k), read_only(v), {}, options);
}

/// The same over what a layer of `cache` holds, after `write_cache` has added the queries' tokens.
template <class Backend, writable Y, viewable Q, class T>
void causal_attention(const basic_stream<Backend>& s, Y&& y, const Q& q,
                      const kv_cache<T, Backend>& cache, index_t layer,
                      const attention_options& options = {}) {
    detail::checked_attention(s, y.view(), detail::read_only(q), cache.keys(layer),
                              cache.values(layer), step_end_of(cache), options);
}

} // namespace tessel::inline TESSEL_BUILD
