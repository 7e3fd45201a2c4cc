// Attention and its gradients by their definitions, and random problems to compare on.
#pragma once

#include "support/operand.hpp"

#include <tessel/ops/attention_options.hpp>

namespace attention_tests {

using doubles = std::vector<double>;

struct sizes {
    index_t batch, heads, key_heads, queries, keys, size;

    ts::dims<4> of_queries() const { return {batch, heads, queries, size}; }
    ts::dims<4> of_keys() const { return {batch, key_heads, keys, size}; }
    ts::dims<4> of_scores() const { return {batch, heads, queries, keys}; }
};

/// Values that broadcast to the scores. They are absent if there are none.
struct per_score {
    ts::dims<4> shape = {};
    doubles values = {};

    double at(const ts::dims<4>& index) const {
        index_t position = 0;
        for (int axis = 0; axis < 4; ++axis)
            position = position * shape[axis] + index[axis] % shape[axis];
        return values[position];
    }
};

struct results {
    doubles y, log_sum_exp, dq, dk, dv;
};

struct problem {
    sizes n;
    doubles q, k, v, dy;
    ts::op::attention_attributes rules = {};
    per_score mask = {}, bias = {};
    std::vector<index_t> lengths = {};

    /// Its numbers are exact in every element type, and it has no options.
    problem(dice& d, const sizes& extents)
        : n(extents), q(draw(d, n.of_queries().count(), 2)), k(draw(d, n.of_keys().count(), 2)),
          v(draw(d, n.of_keys().count(), 1)), dy(draw(d, n.of_queries().count(), 1)) {}

    void draw_options(dice& d) {
        rules.is_causal = d.one_in(2);
        rules.bottom_right = rules.is_causal && d.one_in(2);
        if (d.one_in(3)) rules.scale = d.uniform(-1.5, 1.5) / std::sqrt(n.size);
        if (d.one_in(3)) rules.dropout_p = d.uniform(0.1, 0.5);
        rules.key = {static_cast<std::uint64_t>(d.between(0, 99)), 7};
        if (d.one_in(2)) mask = draw_per_score(d, [&] { return d.one_in(4) ? 0 : 1; });
        if (d.one_in(2))
            bias = draw_per_score(d, [&] { return d.one_in(9) ? -inf : draw(d, 1, 2)[0]; });
        if (d.one_in(2)) draw_lengths(d);
    }

    /// The keys and values past a length are NaN, as nothing may read them.
    void draw_lengths(dice& d) {
        for (index_t b = 0; b < n.batch; ++b) lengths.push_back(d.between(0, n.keys));
        for (index_t i = 0; i < std::ssize(k); ++i) {
            if (i / n.size % n.keys >= lengths[i / n.size / n.keys / n.key_heads])
                k[i] = v[i] = not_a_number;
        }
    }

    template <class Operand>
    ts::basic_attention_options<Operand> options_without_operands() const {
        return {.dropout_p = rules.dropout_p,
                .is_causal = rules.is_causal,
                .bottom_right = rules.bottom_right,
                .scale = rules.scale,
                .key = rules.key};
    }

    std::string describe() const {
        return ts::detail::concat(
            ts::any_dims(n.of_queries()), " on ", ts::any_dims(n.of_keys()),
            rules.is_causal ? ", causal" : "", rules.bottom_right ? " from the bottom right" : "",
            rules.dropout_p > 0 ? ", dropout" : "", mask.values.empty() ? "" : ", mask",
            bias.values.empty() ? "" : ", bias", lengths.empty() ? "" : ", lengths");
    }

    results solve() const {
        results r{doubles(q.size()), {}, doubles(q.size()), doubles(k.size()), doubles(k.size())};
        for (index_t row = 0; row < n.batch * n.heads * n.queries; ++row) add_row(r, row);
        return r;
    }

private:
    static doubles draw(dice& d, index_t count, double bound) {
        doubles values(count);
        for (double& x : values) x = static_cast<double>(d.between(-64, 64)) / 64 * bound;
        return values;
    }

    template <class Draw>
    per_score draw_per_score(dice& d, const Draw& next) const {
        per_score x{n.of_scores()};
        for (int axis = 0; axis < 4; ++axis) {
            if (d.one_in(axis == 3 ? 8 : 2)) x.shape[axis] = 1;
        }
        x.values.resize(x.shape.count());
        for (double& value : x.values) value = next();
        return x;
    }

    /// What is added to a score, which is -inf if the key is masked in any way.
    double added_to(const ts::dims<4>& at) const {
        const index_t keys = lengths.empty() ? n.keys : lengths[at[0]];
        const index_t diagonal = at[2] + (rules.bottom_right ? keys - n.queries : 0);
        if (at[3] >= keys || (rules.is_causal && at[3] > diagonal)) return -inf;
        if (!mask.values.empty() && mask.at(at) == 0) return -inf;
        return bias.values.empty() ? 0 : bias.at(at);
    }

    double dropout_factor(index_t row, index_t key) const {
        if (rules.dropout_p == 0) return 1;
        const float drawn = rules.key.uniform(row * ((n.keys + 3) / 4 * 4) + key);
        return drawn < static_cast<float>(rules.dropout_p) ? 0 : 1 / (1 - rules.dropout_p);
    }

    double dot(const double* a, const double* b) const {
        double sum = 0;
        for (index_t i = 0; i < n.size; ++i) sum += a[i] * b[i];
        return sum;
    }

    void add_scaled(double* to, double factor, const double* from) const {
        for (index_t i = 0; i < n.size; ++i) to[i] += factor * from[i];
    }

    void add_row(results& r, index_t row) const {
        struct term {
            index_t at; // in k and v
            double weight, factor;
        };
        const double scale = rules.scale.value_or(1 / std::sqrt(n.size));
        const index_t head = row / n.queries;
        const index_t own = row * n.size;
        std::vector<term> terms;
        double total = 0;
        for (index_t key = 0; key < n.keys; ++key) {
            const double added = added_to({head / n.heads, head % n.heads, row % n.queries, key});
            if (added == -inf) continue;
            const index_t at = (head / (n.heads / n.key_heads) * n.keys + key) * n.size;
            terms.push_back(
                {at, std::exp(scale * dot(&q[own], &k[at]) + added), dropout_factor(row, key)});
            total += terms.back().weight;
        }
        r.log_sum_exp.push_back(std::log(total));
        double mean_slope = 0;
        for (term& t : terms) {
            t.weight /= total;
            add_scaled(&r.y[own], t.weight * t.factor, &v[t.at]);
            add_scaled(&r.dv[t.at], t.weight * t.factor, &dy[own]);
            mean_slope += t.weight * t.factor * dot(&dy[own], &v[t.at]);
        }
        for (const term& t : terms) {
            const double slope = t.weight * (t.factor * dot(&dy[own], &v[t.at]) - mean_slope);
            add_scaled(&r.dq[own], scale * slope, &k[t.at]);
            add_scaled(&r.dk[t.at], scale * slope, &q[own]);
        }
    }
};

/// A 16-bit gradient suffers four roundings: of y, of the weights, of their slopes, and its own.
template <class T>
void check_sums(const doubles& got, const doubles& want) {
    double largest = 1;
    for (const double x : want) largest = std::max(largest, std::abs(x));
    check_close(got, want, {largest * (sizeof(T) == 2 ? 4 : 128) * rounding<T>});
}

} // namespace attention_tests
