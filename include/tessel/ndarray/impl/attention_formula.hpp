// Attention by its definition, in array functions. It stores the scores, so it serves only where
// the kernels do not: for the gradient of a bias, higher derivatives, and very large heads.
#pragma once

#include <tessel/ndarray/impl/layer_rules.hpp>
#include <tessel/ndarray/layers.hpp>
#include <tessel/ops/attention_options.hpp>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// A softmax along the last axis that gives zeros for a row of -inf.
inline ndarray softmax_or_zeros(const ndarray& scores) {
    const ndarray top = stop_gradient(amax(scores, -1, {.keepdims = true}));
    const ndarray weights = tessel::exp(scores - where(top == -infinity<double>, 0, top));
    const ndarray total = tessel::sum(weights, -1, {.keepdims = true});
    return weights / where(total == 0, 1, total);
}

/// Drops the weights that the kernels drop, whose rows take a multiple of four random numbers.
inline ndarray drop_weights(const ndarray& weights,
                            const basic_attention_options<ndarray>& options) {
    if (options.dropout_p == 0) return weights;
    const index_t keys = weights.extent(3);
    const ndarray padded = pad(weights, {{0, 0}, {0, 0}, {0, 0}, {0, round_up(keys, 4) - keys}});
    return slice_along(options.device_key.has_value()
                           ? tessel::dropout(padded, options.dropout_p, options.device_key)
                           : tessel::dropout(padded, options.dropout_p, options.key),
                       3, 0, keys);
}

/// The product of each query head's matrix with that of its key head.
inline ndarray grouped_product(const ndarray& a, const ndarray& b) {
    const index_t rows = a.extent(1) / b.extent(1) * a.extent(2);
    const ndarray stacked = tessel::reshape(a, {a.extent(0), b.extent(1), rows, a.extent(3)});
    return tessel::reshape(tessel::matmul(stacked, b), a.shape().with(3, b.extent(3)));
}

/// The arguments have been checked, and are not empty.
inline ndarray attention_formula(const ndarray& q, ndarray k, ndarray v,
                                 const basic_attention_options<ndarray>& options) {
    const ndarray key = arange(q.stream(), k.extent(2));
    ndarray keys = full(q.stream(), {}, k.extent(2));
    if (options.lengths.has_value()) {
        keys = tessel::reshape(options.lengths, {-1, 1, 1, 1});
        for (ndarray* x : {&k, &v}) *x = where(expand_dims(key, 1) < keys, *x, 0);
    }
    ndarray allowed = key < keys;
    if (options.mask.has_value()) allowed = logical_and(allowed, options.mask);
    if (options.is_causal) {
        const ndarray token = expand_dims(arange(q.stream(), q.extent(2)), 1);
        allowed = logical_and(allowed,
                              key <= (options.bottom_right ? token + keys - q.extent(2) : token));
    }
    ndarray scores = grouped_product(widened(q), matrix_transpose(widened(k))) *
                     op::attention_attributes::of(options).scale_for(q.extent(3));
    if (options.bias.has_value()) scores = std::move(scores) + options.bias;
    const ndarray weights = softmax_or_zeros(where(allowed, scores, -infinity<double>));
    return as_type(grouped_product(drop_weights(weights, options), widened(v)), q.type());
}

} // namespace tessel::detail::inline TESSEL_ARRAYS
