// The description of an attention problem that both back ends receive, for both passes.
//
//   scores  = scale q k^T + bias, or -inf where a row may not attend to a key
//   weights = dropout(softmax(scores))
//   y       = weights v
#pragma once

#include <tessel/backend/shared/index_guard.hpp>
#include <tessel/core/random.hpp>

namespace tessel::detail {

inline constexpr index_t max_head_size = 256;

/// The kernels multiply the scores by this, because 2^x is cheaper than e^x.
inline constexpr float log2_e = 1.44269504F;

/// The initial running maximum of an online softmax. It is very negative but finite, because
/// subtracting -inf from a masked score of -inf would give NaN.
inline constexpr float initial_row_max = -0x1p127F;

/// [batch, head, token, element], with contiguous elements.
template <class T>
struct head_rows {
    T* data;
    index_t batch_stride, head_stride, token_stride;

    TESSEL_INLINE T* at(index_t batch, index_t head, index_t token) const {
        return data + batch * batch_stride + head * head_stride + token * token_stride;
    }
};

/// [batch, head, query, key], with any strides. It is absent if `data` is null.
template <class T>
struct score_rows : head_rows<const T> {
    index_t key_stride;
};

/// The corner of the scores through which the causal mask's diagonal passes.
enum class causal_corner { none, top_left, bottom_right };

/// Dropout of the softmax's weights. Each call of Philox decides on four adjacent keys of a row.
template <class Real>
struct weight_dropout {
    float probability = 0;
    Real kept_scale = 1;
    random_key from_host = {};
    const random_key* on_device = nullptr; // replaces `from_host`, unless null

    TESSEL_INLINE random_key key() const { return on_device != nullptr ? *on_device : from_host; }

    TESSEL_INLINE bool keeps(std::uint32_t bits) const {
        return unit_interval(bits) >= probability;
    }

    /// What a weight that drew these bits is multiplied by.
    TESSEL_INLINE Real factor(std::uint32_t bits) const {
        return select(keeps(bits), kept_scale, Real(0));
    }
};

/// The mask and the bias of one query.
template <class Real>
struct row_bias {
    /// Models often mask with the lowest float. That must stay finite when a kernel scales it, and
    /// above `initial_row_max`. Any score vanishes beside this number just as well.
    static constexpr Real least = sizeof(Real) == 4 ? Real(-0x1p100F) : lowest<Real>;

    const bool* mask;
    index_t mask_stride;
    const Real* bias;
    index_t bias_stride;

    TESSEL_INLINE static Real limited(Real x) {
        return select((x < least) & (x > -infinity<Real>), least, x);
    }

    /// What is added to the scaled score of a key.
    TESSEL_INLINE Real operator[](index_t key) const {
        if (mask != nullptr && !mask[key * mask_stride]) return -infinity<Real>;
        return bias != nullptr ? limited(bias[key * bias_stride]) : Real(0);
    }
};

/// Grouped-query attention: `group` query heads share each key head, and are processed together as
/// the rows of one matrix, so that they share the loads of its keys. Row r is token r / group of
/// the group's head r % group. A `pair` numbers a key head, as batch * key_heads + head.
template <class Real>
struct basic_attention_shape {
    index_t batch, key_heads, group, queries, head_size;
    index_t capacity;      // of k and v, in tokens
    const index_t* length; // the tokens that a cache holds, in device memory; may be null
    index_guard positions;
    Real scale;
    bool tf32 = false; // whether float operands may be cut to TF32
    causal_corner causal = causal_corner::bottom_right;
    const index_t* lengths = nullptr; // the keys of each sequence, in device memory; may be null
    score_rows<bool> mask = {};
    score_rows<Real> bias = {};
    weight_dropout<Real> dropout = {};

    TESSEL_INLINE index_t rows() const { return queries * group; }
    TESSEL_INLINE index_t pairs() const { return batch * key_heads; }
    TESSEL_INLINE bool has_bias() const { return mask.data != nullptr || bias.data != nullptr; }
    TESSEL_INLINE bool has_dropout() const { return dropout.probability > 0; }

    /// The number of keys. If that is out of range, this records an index fault and returns -1. A
    /// cache must hold the queries' own tokens.
    TESSEL_INLINE index_t keys(index_t pair) const {
        if (lengths != nullptr) {
            const index_t count = lengths[pair / key_heads];
            return positions.admits(count) ? count : -1;
        }
        if (length == nullptr) return capacity;
        return positions.admits(*length - queries) && positions.admits(*length - 1) ? *length : -1;
    }

    /// The causal mask: a query may attend to this many of the first `keys`. Later queries see at
    /// least as many.
    TESSEL_INLINE index_t visible_to(index_t token, index_t keys) const {
        if (causal == causal_corner::none) return keys;
        const index_t first = causal == causal_corner::top_left ? 1 : keys - queries + 1;
        return minimum(maximum(first + minimum(token, queries - 1), index_t{0}), keys);
    }

    TESSEL_INLINE index_t visible(index_t row, index_t keys) const {
        return visible_to(row / group, keys);
    }

    template <class T>
    TESSEL_INLINE T* query_row(const head_rows<T>& x, index_t pair, index_t row) const {
        return x.at(pair / key_heads, pair % key_heads * group + row % group, row / group);
    }

    template <class T>
    TESSEL_INLINE T* first_key(const head_rows<T>& x, index_t pair) const {
        return x.at(pair / key_heads, pair % key_heads, 0);
    }

    /// The position of a row in a contiguous [batch, heads, queries], such as the log-sum-exp.
    TESSEL_INLINE index_t row_number(index_t pair, index_t row) const {
        return (pair * group + row % group) * queries + row / group;
    }

    TESSEL_INLINE row_bias<Real> bias_of(index_t pair, index_t row) const {
        return {mask.data != nullptr ? query_row(mask, pair, row) : nullptr, mask.key_stride,
                bias.data != nullptr ? query_row(bias, pair, row) : nullptr, bias.key_stride};
    }

    /// The bits for a row's key j are `dropout.key().bits(first_draw(pair, row) + j)`. This is a
    /// multiple of 4, so `words_of` gives those of four keys at once.
    TESSEL_INLINE index_t first_draw(index_t pair, index_t row) const {
        return row_number(pair, row) * round_up(capacity, 4);
    }
};

using attention_shape = basic_attention_shape<float>;

template <class Q, class K>
struct attention_problem : basic_attention_shape<compute_t<Q>> {
    head_rows<Q> y;
    head_rows<const Q> q;
    head_rows<const K> k, v;
    /// The logarithm of each row's sum of exp(score), or null. A row that sees no key gets -inf
    /// here, and zeros in y.
    compute_t<Q>* log_sum_exp = nullptr;
};

/// With p = exp(score - log_sum_exp), f the dropout's factor, and delta = sum(dy y) for each row:
///
///   dv = (p f)^T dy    ds = scale p (f dy v^T - delta)    dq = ds k    dk = ds^T q
///
/// Every element of dq, dk and dv is overwritten, also past a sequence's length. There is at least
/// one query and one key, and `length` is null.
template <class T>
struct attention_backward_problem : basic_attention_shape<compute_t<T>> {
    head_rows<T> dq, dk, dv;
    head_rows<const T> dy, y, q, k, v;
    const compute_t<T>* log_sum_exp;
};

/// What a row's weighted sums are multiplied by at the end.
template <class Real>
TESSEL_INLINE Real normalizer(Real row_sum) {
    return select(row_sum == 0, Real(0), 1 / row_sum);
}

/// The log-sum-exp of a row, from its online softmax in units of log 2.
TESSEL_INLINE float log_sum_exp_of(float row_max, float row_sum) {
    return row_max * 0.693147181F + log(row_sum);
}

/// What the backward pass subtracts from a row's scores. All the weights of a row that sees no key
/// then come out as 0, and not as NaN.
template <class Real>
TESSEL_INLINE Real score_offset(Real log_sum_exp) {
    return log_sum_exp == -infinity<Real> ? Real(0) : log_sum_exp;
}

} // namespace tessel::detail
