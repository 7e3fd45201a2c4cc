// What the tests of quantised weights share.
#pragma once

#include "support/operand.hpp"

#include <tessel/ops/quantize.hpp>

inline ts::tensor<float, 2> matrix_from(const ts::stream& s, const std::vector<double>& values,
                                        const ts::dims<2>& shape) {
    return ts::upload(s, std::vector<float>(values.begin(), values.end()), shape);
}

inline ts::tensor<float, 2> random_matrix(const ts::stream& s, dice& d, const ts::dims<2>& shape) {
    return matrix_from(s, d.uniform(shape.count(), -1, 1), shape);
}

/// x [m, k] times w [k, n].
inline std::vector<double> plain_product(const std::vector<double>& x, const std::vector<double>& w,
                                         index_t m, index_t k, index_t n) {
    std::vector<double> y(m * n);
    for (index_t i = 0; i < m; ++i) {
        for (index_t p = 0; p < k; ++p) {
            for (index_t j = 0; j < n; ++j) y[i * n + j] += x[i * k + p] * w[p * n + j];
        }
    }
    return y;
}

/// Rows that rounding to 8 bits leaves as they are: each 32 are small integers times a power of 2.
inline std::vector<double> rows_of_bytes(dice& d, index_t m, index_t k) {
    std::vector<double> x(m * k);
    for (index_t row = 0; row < m; ++row) {
        for (index_t first = 0; first < k; first += 32) {
            const index_t count = std::min<index_t>(32, k - first);
            const double unit =
                std::ldexp(d.one_in(2) ? 1 : -1, static_cast<int>(d.between(-9, -7)));
            double* const block = &x[row * k + first];
            for (index_t i = 0; i < count; ++i)
                block[i] = unit * static_cast<double>(d.between(-127, 127));
            block[d.between(0, count - 1)] = unit * 127;
        }
    }
    return x;
}
