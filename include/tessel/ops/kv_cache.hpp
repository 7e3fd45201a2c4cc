// The keys and values of the tokens that a model has seen.
#pragma once

#include <tessel/core/activation.hpp>
#include <tessel/ops/detail/head_rows.hpp>
#include <tessel/runtime/map_rows.hpp>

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

namespace tessel::op {

/// The counts are the cache's length and the end of its present step. Both are updated.
struct extend_cache {
    static constexpr const char* name = "extend_cache";
    static constexpr std::array outputs{operand("the counts").of_rank(1),
                                        operand("the positions").of_rank(1)};
    using types = type_list<index_t>;
    template <class T>
    using signatures = signature<T, any_integer>;

    index_t capacity = 0;

    void validate(const spec& counts, const spec& positions) const {
        if (counts.count != 2 || !counts.is_contiguous())
            fail(name, "the counts are two contiguous integers, not ", counts.shape());
        if (positions.count > capacity)
            fail(name, "the cache is full: it has room for ", capacity, " tokens, not ",
                 positions.count);
    }

    static bool has_work(const spec&, const spec& positions) { return positions.count > 0; }

    bool operator==(const extend_cache&) const = default;
};

/// Writes k and v into a layer's keys and values, so that they end where the step does.
struct write_cache {
    static constexpr const char* name = "write_cache";
    static constexpr std::array outputs{operand("the keys").of_rank(4),
                                        operand("the values").of_rank(4)};
    static constexpr std::array inputs{operand("k").of_rank(4), operand("v").of_rank(4),
                                       operand("the step's end").of_rank(0)};
    using types = float_types;
    template <class T>
    using signatures =
        type_list<signature<T, T, T, T, index_t>, signature<T, T, float, float, index_t>>;

    static void validate(const spec& keys, const spec& values, const spec& k, const spec& v,
                         const spec&) {
        detail::check_same_shape(name, "the keys and the values", keys, values);
        if (k.shape() != v.shape() || k.shape().without(2) != keys.shape().without(2) ||
            k.extent(2) > keys.extent(2))
            fail(name, "k ", k.shape(), " and v ", v.shape(), " do not fit a cache of ",
                 keys.shape());
    }

    static bool has_work(const spec&, const spec&, const spec& k, const spec&, const spec&) {
        return k.count > 0;
    }

    static index_t bytes_moved(const spec& keys, const spec&, const spec& k, const spec&,
                               const spec& end) {
        return 2 * k.count * (keys.element_size + k.element_size) + end.bytes();
    }

    bool operator==(const write_cache&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

struct take_positions {
    index_t* counts;
    integer_vector positions;
    index_t tokens;
    index_guard room;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t) const {
        team.once([&] {
            const index_t first = counts[0];
            for (index_t i = 0; i < tokens; ++i) positions.set(i, first + i);
            const bool fits = room.admits(first + tokens - 1);
            counts[0] = fits ? first + tokens : first;
            counts[1] = fits ? first + tokens : 0;
        });
    }
};

template <class T, class In>
struct write_cache_row {
    static constexpr row_tile tile{16, 256};

    head_rows<T> keys, values;
    head_rows<const In> k, v;
    const index_t* step_end;
    index_t heads, tokens;
    index_guard positions;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const index_t first = *step_end - tokens;
        if (!positions.admits(first) || !positions.admits(first + tokens - 1)) return;
        const head_position at(row, heads, tokens);
        team.write(at.in(keys) + first * keys.token_stride, identity{}, at.in(k));
        team.write(at.in(values) + first * values.token_stride, identity{}, at.in(v));
    }
};

template <class Backend>
void run(const op::extend_cache& op, const basic_stream<Backend>& s,
         const typed_view<index_t>& counts, const typed_view<any_integer>& positions) {
    const index_guard room(queue_of(s).fault(), "extend_cache: the cache is full: the position",
                           op.capacity);
    for_each_row(queue_of(s), 1, 1,
                 take_positions{counts.elements(), positions, positions.count, room});
}

template <class Backend, head_element T, head_element In>
void run(const op::write_cache&, const basic_stream<Backend>& s, const typed_view<T>& keys,
         const typed_view<T>& values, const typed_view<const In>& k, const typed_view<const In>& v,
         const typed_view<const index_t>& step_end) {
    const index_guard positions(
        queue_of(s).fault(), "write_cache: call extend_cache first: the position", keys.extent(2));
    const staged all_keys(s, keys, keys.shape(), with_contiguous_rows, /*is_read=*/true);
    const staged all_values(s, values, values.shape(), with_contiguous_rows, /*is_read=*/true);
    const auto new_keys = as_heads(s, k);
    const auto new_values = as_heads(s, v);
    stream_rows(queue_of(s), k.count / k.extent(3), k.extent(3),
                write_cache_row<T, In>{heads_of(all_keys), heads_of(all_values), heads_of(new_keys),
                                       heads_of(new_values), step_end.elements(), k.extent(1),
                                       k.extent(2), positions});
    all_keys.commit();
    all_values.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, extend_cache);
TESSEL_COMPILED_OP(LANGUAGE, write_cache);

namespace tessel::inline TESSEL_BUILD {

/// Starts a step of as many tokens as `positions` has elements, and writes their positions there.
/// If they do not fit, the cache stays as it is, the step's `write_cache` and `causal_attention`
/// write nothing, and the stream's next wait throws.
template <class Backend, class T, writable Positions>
void extend_cache(const basic_stream<Backend>& s, kv_cache<T, Backend>& cache,
                  Positions&& positions) {
    static_assert(std::integral<value_t<Positions>> && sizeof(value_t<Positions>) >= 4 &&
                      rank_v<Positions> == 1,
                  "the positions are a vector of 32- or 64-bit integers");
    detail::call(op::extend_cache{cache.capacity()}, s, counts_of(cache),
                 detail::integers(s, positions));
}

/// Stores k and v [batch, heads, tokens, head size] as a layer's last tokens, converted to the
/// cache's type.
template <class Backend, class T, viewable K, viewable V>
void write_cache(const basic_stream<Backend>& s, kv_cache<T, Backend>& cache, index_t layer,
                 const K& k, const V& v) {
    static_assert(rank_v<const K> == 4 && std::same_as<value_t<const K>, value_t<const V>>,
                  "k and v are [batch, heads, tokens, head size], of one type");
    detail::call(op::write_cache{}, s, cache.keys(layer), cache.values(layer), k, v,
                 step_end_of(cache));
}

} // namespace tessel::inline TESSEL_BUILD
