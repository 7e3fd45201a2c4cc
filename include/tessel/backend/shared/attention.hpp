// Causal attention, as the back ends receive it.
#pragma once

#include <tessel/backend/shared/index_guard.hpp>
#include <tessel/core/math.hpp>

namespace tessel::detail {

inline constexpr index_t max_head_size = 256;

/// [batch, head, token, element], with contiguous elements.
template <class T>
struct head_rows {
    T* data;
    index_t batch_stride, head_stride, token_stride;

    TESSEL_INLINE T* at(index_t batch, index_t head, index_t token) const {
        return data + batch * batch_stride + head * head_stride + token * token_stride;
    }
};

/// The query heads that share a key head are worked on together, as the rows of one matrix: row r
/// is token r / group of the group's head r % group.
struct attention_shape {
    index_t batch, key_heads, group, queries, head_size;
    index_t capacity;      // of k and v, in tokens
    const index_t* length; // how many of those count, in device memory; null for all
    index_guard positions;
    float scale;

    TESSEL_INLINE index_t rows() const { return queries * group; }

    /// The number of keys, or 0 with a fault noted if the queries are not among them.
    TESSEL_INLINE index_t keys() const {
        const index_t count = length != nullptr ? *length : capacity;
        return positions.admits(count - queries) ? count : 0;
    }

    /// How many of the first `keys` a row sees.
    TESSEL_INLINE index_t visible(index_t row, index_t keys) const {
        return keys - queries + 1 + minimum(row / group, queries - 1);
    }

    /// `pair` counts through the batch and the key heads.
    template <class T>
    TESSEL_INLINE T* query_row(const head_rows<T>& x, index_t pair, index_t row) const {
        return x.at(pair / key_heads, pair % key_heads * group + row % group, row / group);
    }

    template <class T>
    TESSEL_INLINE T* first_key(const head_rows<T>& x, index_t pair) const {
        return x.at(pair / key_heads, pair % key_heads, 0);
    }
};

template <class Q, class K>
struct attention_problem : attention_shape {
    head_rows<Q> y;
    head_rows<const Q> q;
    head_rows<const K> k, v;
};

/// A softmax's largest score before it has seen any. It is finite, so that a masked score of -inf
/// less this is not NaN.
inline constexpr float no_peak = -0x1p127F;

} // namespace tessel::detail
