#include "support/product.hpp"

void add_product(std::vector<double>& c, const std::vector<double>& a, const std::vector<double>& b,
                 std::int64_t m, std::int64_t k, std::int64_t n) {
    for (std::int64_t i = 0; i < m; ++i) {
        for (std::int64_t p = 0; p < k; ++p) {
            for (std::int64_t j = 0; j < n; ++j) c[i * n + j] += a[i * k + p] * b[p * n + j];
        }
    }
}
