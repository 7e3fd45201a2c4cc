// The reference for every product of matrices.
#pragma once

#include <cstdint>
#include <vector>

/// Adds a [m, k] times b [k, n] to c [m, n]. It is always compiled with optimisation and without a
/// sanitizer, as it would otherwise take most of the tests' time.
void add_product(std::vector<double>& c, const std::vector<double>& a, const std::vector<double>& b,
                 std::int64_t m, std::int64_t k, std::int64_t n);
