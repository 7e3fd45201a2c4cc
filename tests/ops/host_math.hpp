// Textbook formulas in double, from which the cases build their references.
#pragma once

#include "support/op_case.hpp"
#include "support/product.hpp"

namespace host_math {

inline double sum(const doubles& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
inline double mean(const doubles& x) { return sum(x) / static_cast<double>(x.size()); }

inline double sum_of_squares(const doubles& x) {
    return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
}

inline double identity(double x) { return x; }
inline double relu(double x) { return std::max(x, 0.0); }
inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double silu(double x) { return x * sigmoid(x); }
inline double gelu(double x) { return 0.5 * x * (1 + std::erf(x / std::sqrt(2.0))); }

inline double gelu_tanh(double x) {
    return 0.5 * x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
}

inline doubles softmax(doubles x) {
    for (double& value : x) value = std::exp(value);
    const double total = sum(x);
    for (double& value : x) value /= total;
    return x;
}

inline doubles log_softmax(doubles x) {
    double total = 0;
    for (const double value : x) total += std::exp(value);
    const double log_sum_exp = std::log(total);
    for (double& value : x) value -= log_sum_exp;
    return x;
}

/// a [m, k] times b [k, n].
inline doubles product(const doubles& a, const doubles& b, index_t m, index_t k, index_t n) {
    doubles c(m * n);
    add_product(c, a, b, m, k, n);
    return c;
}

/// The rows of a table of the given width that `ids` name.
inline doubles rows_at(const doubles& table, index_t width, const doubles& ids) {
    return tabulate(std::ssize(ids) * width, [&](index_t at) {
        return table[static_cast<index_t>(ids[at / width]) * width + at % width];
    });
}

} // namespace host_math
