// Attention in plain loops, on either back end. It serves double, which is for checking gradients.
//
// Each call handles one row of an output, and recomputes the scores that it needs.
#pragma once

#include <tessel/backend/shared/attention.hpp>
#include <tessel/runtime/for_each.hpp>

namespace tessel::detail::inline TESSEL_BUILD {

/// One query, and its terms for any key.
template <class Problem, class Real = decltype(Problem::scale)>
struct plain_query {
    const Problem& p;
    index_t pair, row;

    template <class T>
    TESSEL_HD Real dot(const head_rows<const T>& by_query, const head_rows<const T>& by_key,
                       index_t key) const {
        const T* const a = p.query_row(by_query, pair, row);
        const T* const b = p.first_key(by_key, pair) + key * by_key.token_stride;
        Real sum = 0;
        for (index_t i = 0; i < p.head_size; ++i) sum += Real(a[i]) * Real(b[i]);
        return sum;
    }

    TESSEL_HD Real score(index_t key) const {
        return dot(p.q, p.k, key) * p.scale + p.bias_of(pair, row)[key];
    }

    TESSEL_HD Real dropout_factor(index_t key) const {
        if (!p.has_dropout()) return 1;
        return p.dropout.factor(p.dropout.key().bits(p.first_draw(pair, row) + key));
    }

    TESSEL_HD Real weight(index_t key) const {
        const Real offset = score_offset(p.log_sum_exp[p.row_number(pair, row)]);
        return exp(minimum(score(key) - offset, Real(0)));
    }

    /// The gradient of the unscaled score.
    TESSEL_HD Real slope(index_t key) const {
        const auto* const dy = p.query_row(p.dy, pair, row);
        const auto* const y = p.query_row(p.y, pair, row);
        Real delta = 0;
        for (index_t i = 0; i < p.head_size; ++i) delta += Real(dy[i]) * Real(y[i]);
        return weight(key) * (dropout_factor(key) * dot(p.dy, p.v, key) - delta) * p.scale;
    }
};

/// A weighted sum of the rows of a head.
template <class T>
struct row_total {
    index_t size;
    compute_t<T> sums[max_head_size] = {};

    TESSEL_HD void add(compute_t<T> weight, const T* row) {
        for (index_t i = 0; i < size; ++i) sums[i] += weight * compute_t<T>(row[i]);
    }

    TESSEL_HD void store(T* to, compute_t<T> factor = 1) const {
        for (index_t i = 0; i < size; ++i) put(to[i], sums[i] * factor);
    }
};

// These three are not inlined, or they would be compiled for each of the CPU's instruction sets.

template <class T>
struct plain_attention_row {
    attention_problem<T, T> p;

    __attribute__((noinline)) TESSEL_HD void operator()(index_t number) const {
        const plain_query<attention_problem<T, T>> query{p, number / p.rows(), number % p.rows()};
        const index_t keys = p.keys(query.pair);
        if (keys < 0) return;
        const index_t seen = p.visible(query.row, keys);
        T top = -infinity<T>;
        for (index_t key = 0; key < seen; ++key) top = maximum(top, query.score(key));
        T sum = 0;
        row_total<T> y{p.head_size};
        for (index_t key = 0; key < seen; ++key) {
            const T weight = exp(query.score(key) - score_offset(top));
            sum += weight;
            y.add(weight * query.dropout_factor(key),
                  p.first_key(p.v, query.pair) + key * p.v.token_stride);
        }
        y.store(p.query_row(p.y, query.pair, query.row), normalizer(sum));
        if (p.log_sum_exp != nullptr)
            p.log_sum_exp[p.row_number(query.pair, query.row)] = top + log(sum);
    }
};

template <class T>
struct plain_query_gradient {
    attention_backward_problem<T> p;

    __attribute__((noinline)) TESSEL_HD void operator()(index_t number) const {
        const plain_query<attention_backward_problem<T>> query{p, number / p.rows(),
                                                               number % p.rows()};
        const index_t seen = p.visible(query.row, p.keys(query.pair));
        row_total<T> dq{p.head_size};
        for (index_t key = 0; key < seen; ++key)
            dq.add(query.slope(key), p.first_key(p.k, query.pair) + key * p.k.token_stride);
        dq.store(p.query_row(p.dq, query.pair, query.row));
    }
};

template <class T>
struct plain_key_gradient {
    attention_backward_problem<T> p;

    __attribute__((noinline)) TESSEL_HD void operator()(index_t number) const {
        const index_t pair = number / p.capacity;
        const index_t key = number % p.capacity;
        const index_t keys = p.keys(pair);
        row_total<T> dk{p.head_size};
        row_total<T> dv{p.head_size};
        for (index_t row = 0; row < p.rows(); ++row) {
            if (key >= p.visible(row, keys)) continue;
            const plain_query<attention_backward_problem<T>> query{p, pair, row};
            dk.add(query.slope(key), p.query_row(p.q, pair, row));
            dv.add(query.weight(key) * query.dropout_factor(key), p.query_row(p.dy, pair, row));
        }
        dk.store(p.first_key(p.dk, pair) + key * p.dk.token_stride);
        dv.store(p.first_key(p.dv, pair) + key * p.dv.token_stride);
    }
};

template <class Backend, class T>
void attend_plainly(const basic_stream<Backend>& s, const attention_problem<T, T>& p) {
    for_each_index(queue_of(s), dims<1>{p.pairs() * p.rows()}, 1 + p.capacity * p.head_size,
                   plain_attention_row<T>{p});
}

template <class Backend, class T>
void attend_backward_plainly(const basic_stream<Backend>& s,
                             const attention_backward_problem<T>& p) {
    for_each_index(queue_of(s), dims<1>{p.pairs() * p.rows()}, p.capacity * p.head_size,
                   plain_query_gradient<T>{p});
    for_each_index(queue_of(s), dims<1>{p.pairs() * p.capacity}, p.rows() * p.head_size,
                   plain_key_gradient<T>{p});
}

} // namespace tessel::detail::inline TESSEL_BUILD
