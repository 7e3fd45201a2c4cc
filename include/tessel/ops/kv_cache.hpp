// The keys and values of the tokens that a model has seen.
#pragma once

#include <tessel/ops/detail/head_rows.hpp>

namespace tessel {

struct kv_cache_shape {
    index_t layers = 1;
    index_t batch = 1;
    index_t heads = 1;    ///< of keys and values, which may be fewer than those of queries
    index_t capacity = 0; ///< in tokens
    index_t head_size = 0;
};

/// Keys and values as float, half or bfloat16. A step of a model calls `extend_cache` once, and
/// then `write_cache` and `causal_attention` for each layer. The length lives on the device, so one
/// graph of such a step can be replayed for token after token.
template <class T, class Backend = default_backend>
class kv_cache {
public:
    kv_cache(const basic_stream<Backend>& s, const kv_cache_shape& shape)
        : data_(zeros<T>(
              s, {shape.layers, 2, shape.batch, shape.heads, shape.capacity, shape.head_size})),
          counts_(zeros<index_t>(s, {2})) {}

    index_t capacity() const { return data_.extent(4); }
    std::size_t bytes() const { return data_.size() * sizeof(T); }

    /// Forgets all tokens.
    void clear(const basic_stream<Backend>& s) { zero(s, counts_); }

    /// How many tokens it holds, as a scalar on the device.
    tensor_view<const index_t, 0, Backend> length() const { return at(counts_, 0, 0); }

    /// A layer's [batch, heads, capacity, head size], of which the first `length()` tokens count.
    auto keys(index_t layer) { return part(data_, layer, 0); }
    auto keys(index_t layer) const { return part(data_, layer, 0); }
    auto values(index_t layer) { return part(data_, layer, 1); }
    auto values(index_t layer) const { return part(data_, layer, 1); }

    /// For the library's own use: the length, and the end of the present step, which is 0 if the
    /// step did not fit.
    friend tensor_view<index_t, 1, Backend> counts_of(kv_cache& cache) { return cache.counts_; }
    friend auto step_end_of(const kv_cache& cache) { return at(cache.counts_, 0, 1); }

private:
    template <class Data>
    static auto part(Data& data, index_t layer, int which) {
        if (layer < 0 || layer >= data.extent(0))
            detail::fail("kv_cache", "there is no layer ", layer, "; there are ", data.extent(0));
        return at(at(data, 0, layer), 0, which);
    }

    tensor<T, 6, Backend> data_;
    buffer<index_t, Backend> counts_;
};

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

template <class Position>
struct take_positions {
    index_t* counts;
    Position* positions;
    index_t stride, tokens;
    index_guard room;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        team.once([&] {
            const index_t first = counts[0];
            for (index_t i = 0; i < tokens; ++i)
                positions[i * stride] = static_cast<Position>(first + i);
            const bool fits = room.admits(first + tokens - 1);
            counts[0] = fits ? first + tokens : first;
            counts[1] = fits ? first + tokens : 0;
        });
    }
};

template <class T, class In>
struct write_cache_row {
    head_rows<T> keys, values;
    head_rows<const In> k, v;
    const index_t* step_end;
    index_t heads, tokens;
    index_guard positions;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const index_t first = *step_end - tokens;
        if (!positions.admits(first)) return;
        const head_position at(row, heads, tokens);
        T* const key = at.in(keys) + first * keys.token_stride;
        T* const value = at.in(values) + first * values.token_stride;
        const In* const new_key = at.in(k);
        const In* const new_value = at.in(v);
        team.each([=](index_t i) {
            put(key[i], static_cast<float>(new_key[i]));
            put(value[i], static_cast<float>(new_value[i]));
        });
    }
};

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// Starts a step of as many tokens as `positions` has elements, and writes their positions there.
/// If they do not fit, the cache stays as it is, the step's `write_cache` and `causal_attention`
/// write nothing, and the stream's next wait throws.
template <class Backend, class T, writable Positions>
void extend_cache(const basic_stream<Backend>& s, kv_cache<T, Backend>& cache,
                  Positions&& positions) {
    using namespace detail;
    require_kernels<Backend>();
    static_assert(std::integral<value_t<Positions>> && sizeof(value_t<Positions>) >= 4 &&
                      rank_v<Positions> == 1,
                  "the positions are a vector of 32- or 64-bit integers");
    const auto to = positions.view();
    if (to.size() > cache.capacity()) {
        fail("extend_cache", "the cache is full: it has room for ", cache.capacity(),
             " tokens, not ", to.size());
    }
    check_output("extend_cache", to, {}, in_place::refused);
    if (to.empty()) return;
    const op_scope scope(s, "extend_cache", counts_of(cache), to);
    const index_guard room(scope.queue().fault(), "extend_cache: the cache is full: the position",
                           cache.capacity());
    for_each_row(scope.queue(), 1, 1,
                 take_positions<value_t<Positions>>{counts_of(cache).data(), to.data(),
                                                    to.stride(0), to.size(), room});
}

/// Stores k and v [batch, heads, tokens, head size] as a layer's last tokens, converted to the
/// cache's type.
template <class Backend, class T, viewable K, viewable V>
void write_cache(const basic_stream<Backend>& s, kv_cache<T, Backend>& cache, index_t layer,
                 const K& k, const V& v) {
    using namespace detail;
    require_kernels<Backend>();
    static_assert(rank_v<const K> == 4 && std::same_as<value_t<const K>, value_t<const V>>,
                  "k and v are [batch, heads, tokens, head size], of one type");
    const auto keys = cache.keys(layer);
    const auto values = cache.values(layer);
    const auto [batch, heads, tokens, size] = k.shape().values;
    if (k.shape() != v.shape() || without_axis(k.shape(), 2) != without_axis(keys.shape(), 2) ||
        tokens > cache.capacity()) {
        fail("write_cache", "k ", k.shape(), " and v ", v.shape(), " do not fit a cache of ",
             keys.shape());
    }
    for (const auto& part : {keys, values})
        check_output("write_cache", part, {k.view(), v.view()}, in_place::refused);
    if (k.empty()) return;
    const op_scope scope(s, "write_cache", slice(keys, 2, 0, tokens), slice(values, 2, 0, tokens),
                         k.view(), v.view(), step_end_of(cache));
    const index_guard positions(scope.queue().fault(),
                                "write_cache: call extend_cache first: the position",
                                cache.capacity());
    const staged_heads new_keys(s, read_only(k));
    const staged_heads new_values(s, read_only(v));
    for_each_row(scope.queue(), batch * heads * tokens, size,
                 write_cache_row<T, value_t<const K>>{
                     staged_heads(s, keys).heads(), staged_heads(s, values).heads(),
                     new_keys.heads(), new_values.heads(), step_end_of(cache).data(), heads, tokens,
                     positions});
}

} // namespace tessel::inline TESSEL_BUILD
