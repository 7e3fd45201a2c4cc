// The ops of a key-value cache whose sequences each have a length of their own. `lm::cache` is
// their user.
#pragma once

#include <tessel/ops/attention.hpp>

namespace tessel::op {

/// Writes k and v [batch, heads, tokens, head size] into a layer's keys and values, at the
/// `positions` [batch * tokens] modulo their capacity. A sliding window's cache is thus a ring. No
/// two tokens of a sequence may land on one place.
struct store_in_cache {
    static constexpr const char* name = "store_in_cache";
    static constexpr std::array outputs{operand("the keys").of_rank(4),
                                        operand("the values").of_rank(4)};
    static constexpr std::array inputs{operand("k").of_rank(4), operand("v").of_rank(4),
                                       operand("the positions").of_rank(1)};
    using types = float_types;
    template <class T>
    using signatures = signature<T, T, float, float, index_t>;

    static void validate(const spec& keys, const spec& values, const spec& k, const spec& v,
                         const spec& positions) {
        write_cache::validate(keys, values, k, v, {});
        if (positions.count != k.extent(0) * k.extent(2))
            fail(name, "k ", k.shape(), " needs a position for each token, not ",
                 positions.shape());
    }

    static bool has_work(const spec&, const spec&, const spec& k, const spec&, const spec&) {
        return k.count > 0;
    }

    static index_t bytes_moved(const spec& keys, const spec& values, const spec& k, const spec& v,
                               const spec& positions) {
        return write_cache::bytes_moved(keys, values, k, v, positions);
    }

    bool operator==(const store_in_cache&) const = default;
};

/// `causal_attention` of float queries, with a length for each sequence.
struct attend_to_cache {
    static constexpr const char* name = "attend_to_cache";
    static constexpr std::array outputs{operand("y").of_rank(4)};
    static constexpr std::array inputs{operand("q").of_rank(4), operand("k").of_rank(4),
                                       operand("v").of_rank(4), operand("the lengths").of_rank(1)};
    using types = float_types;
    template <class T>
    using signatures = signature<float, float, T, T, index_t>;

    float scale = 1;

    void validate(const spec& y, const spec& q, const spec& k, const spec& v,
                  const spec& lengths) const {
        causal_attention{{scale}}.validate(y, q, k, v, {});
        if (lengths.count != q.extent(0))
            fail(name, "q ", q.shape(), " needs a length for each sequence, not ", lengths.shape());
    }

    bool operator==(const attend_to_cache&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
struct store_in_cache_row {
    static constexpr row_tile tile{16, 256};

    head_rows<T> keys, values;
    head_rows<const float> k, v;
    const index_t* positions;
    index_t heads, tokens, capacity;

    template <class Team>
    TESSEL_INLINE void operator()(const Team& team, index_t row) const {
        const head_position at(row, heads, tokens);
        // As an unsigned number, even a negative position has a place within the cache.
        const auto position = static_cast<std::uint64_t>(positions[at.batch * tokens + at.token]);
        const auto place = static_cast<index_t>(position % static_cast<std::uint64_t>(capacity));
        team.write(keys.at(at.batch, at.head, place), identity{}, at.in(k));
        team.write(values.at(at.batch, at.head, place), identity{}, at.in(v));
    }
};

template <class Backend, head_element T>
void run(const op::store_in_cache&, const basic_stream<Backend>& s, const typed_view<T>& keys,
         const typed_view<T>& values, const typed_view<const float>& k,
         const typed_view<const float>& v, const typed_view<const index_t>& positions) {
    const staged all_keys(s, keys, keys.shape(), with_contiguous_rows, /*is_read=*/true);
    const staged all_values(s, values, values.shape(), with_contiguous_rows, /*is_read=*/true);
    const auto new_keys = as_heads(s, k);
    const auto new_values = as_heads(s, v);
    const auto places = as_flat(s, positions);
    stream_rows(queue_of(s), k.count / k.extent(3), k.extent(3),
                store_in_cache_row<T>{heads_of(all_keys), heads_of(all_values), heads_of(new_keys),
                                      heads_of(new_values), places.elements(), k.extent(1),
                                      k.extent(2), keys.extent(2)});
    all_keys.commit();
    all_values.commit();
}

template <class Backend, head_element T>
void run(const op::attend_to_cache& op, const basic_stream<Backend>& s, const typed_view<float>& y,
         const typed_view<const float>& q, const typed_view<const T>& k,
         const typed_view<const T>& v, const typed_view<const index_t>& lengths) {
    const auto out = as_heads(s, y);
    const auto queries = as_heads(s, q);
    const auto keys = as_heads(s, k);
    const auto values = as_heads(s, v);
    const auto counts = as_flat(s, lengths);
    const attention_shape shape{
        .batch = q.extent(0),
        .key_heads = k.extent(1),
        .group = q.extent(1) / k.extent(1),
        .queries = q.extent(2),
        .head_size = q.extent(3),
        .capacity = k.extent(2),
        .length = nullptr,
        .positions = {queue_of(s).fault(), "attend_to_cache: the length", k.extent(2) + 1},
        .scale = op.scale,
        .lengths = counts.elements()};
    attend(queue_of(s), attention_problem<float, T>{shape, heads_of(out), heads_of(queries),
                                                    heads_of(keys), heads_of(values)});
    out.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LANGUAGE, store_in_cache);
TESSEL_COMPILED_OP(LANGUAGE, attend_to_cache);
