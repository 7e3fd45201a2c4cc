// Test matrices, and LAPACK's scaled residuals. Residuals are computed in double.
#pragma once

#include "ndarray/arrays.hpp"

#include <tessel/linalg.hpp>

#include <random>

namespace test_matrices {

namespace la = ts::linalg;

/// The bound that LAPACK's own tests put on a residual, in units of n eps times the norms.
inline constexpr double lapack_threshold = 30;

inline double epsilon_of(ts::dtype type) {
    return type == ts::dtype::f32 ? rounding<float> : rounding<double>;
}

inline ndarray in_double(const ndarray& x) { return ts::astype(x, ts::dtype::f64); }

/// The greatest sum of magnitudes in a column of any matrix, or NaN.
inline double norm_1(const ndarray& x) {
    const std::vector<double> values = x.values<double>();
    const index_t n = x.extent(-1);
    const index_t each = x.extent(-2) * n;
    std::vector<double> sums(values.empty() ? 0 : x.size() / each * n);
    for (index_t i = 0; i < x.size(); ++i) sums[i / each * n + i % n] += std::abs(values[i]);
    double greatest = 0;
    for (const double sum : sums) greatest = sum > greatest || std::isnan(sum) ? sum : greatest;
    return greatest;
}

/// Checks that a b is `wanted` to within the rounding of numbers of the size `scale`.
inline void check_product(const ndarray& a, const ndarray& b, const ndarray& wanted, double scale) {
    const double error = norm_1(ts::matmul(in_double(a), in_double(b)) - in_double(wanted));
    const auto n = static_cast<double>(std::max({a.extent(-2), a.extent(-1), index_t{1}}));
    CHECK(error <= lapack_threshold * n * epsilon_of(a.type()) * scale);
}

inline void check_zero(const ndarray& x) { CHECK(norm_1(x) == 0); }

enum class kind { random, ill_conditioned, rank_deficient, graded, tiny, huge };
inline constexpr kind all_kinds[] = {kind::random,         kind::ill_conditioned,
                                     kind::rank_deficient, kind::graded,
                                     kind::tiny,           kind::huge};

/// Draws seeded shapes, elements and layouts.
class matrix_source {
public:
    explicit matrix_source(unsigned seed) : engine_(seed) {}

    index_t between(index_t least, index_t most) {
        return least + static_cast<index_t>(engine_() % (most - least + 1));
    }

    ndarray uniform(const ts::array_shape& shape, ts::dtype type = ts::dtype::f64) {
        std::vector<double> values(shape.count());
        for (double& value : values) value = std::ldexp(static_cast<double>(engine_()), -31) - 1;
        return ts::reshape(ts::asarray(s_, values, type), shape);
    }

    /// Matrices of `shape`, still in double, whose range and condition strain `type`.
    ndarray of_kind(kind which, const ts::array_shape& shape, ts::dtype type) {
        ndarray x = uniform(shape);
        const index_t n = shape[-1];
        const double digits = type == ts::dtype::f32 ? 7 : 15;
        const double extreme = type == ts::dtype::f32 ? 1e28 : 1e285;
        switch (which) {
        case kind::ill_conditioned:
            return ts::matmul(x * powers_of_ten(n, 3 - digits), uniform({n, n}));
        case kind::rank_deficient:
            return ts::matmul(uniform(shape.with(-1, n / 2)), uniform({n / 2, n}));
        case kind::graded: return x * ts::expand_dims(powers_of_ten(shape[-2], -digits), 1);
        case kind::tiny: return x / extreme;
        case kind::huge: return x * extreme;
        default: return x;
        }
    }

    /// The same numbers in `type`, row-major, column-major, reversed or with gaps.
    ndarray in_some_layout(const ndarray& numbers, ts::dtype type) {
        ndarray x = ts::astype(numbers, type);
        switch (between(0, 3)) {
        case 0: return ts::matrix_transpose(ts::clone(ts::matrix_transpose(x)));
        case 1: return ts::flip(ts::clone(ts::flip(x)));
        case 2: return ts::stack({x, x}, -1)[{ts::ellipsis, 0}];
        default: return x;
        }
    }

    /// Mostly one matrix, and otherwise a batch with one or two axes.
    ts::array_shape batched(index_t m, index_t n) {
        const index_t choice = m * n > 1600 ? 0 : between(0, 3);
        if (choice < 2) return {m, n};
        return choice == 2 ? ts::array_shape{2, m, n} : ts::array_shape{3, 2, m, n};
    }

private:
    ndarray powers_of_ten(index_t count, double last) const {
        return ts::pow(10.0, ts::linspace(s_, 0.0, last, count));
    }

    ts::stream s_;
    std::mt19937 engine_;
};

inline ndarray identity_for(const ndarray& x) { return ts::eye(x.stream(), x.extent(-1)); }

/// Positive definite, however near to singular `x` is.
inline ndarray positive_definite(const ndarray& x, double shift = 1) {
    return ts::matmul(x, ts::matrix_transpose(x)) + shift * ts::eye(x.stream(), x.extent(-2));
}

inline ts::dtype type_of_round(index_t round) {
    return round % 2 == 0 ? ts::dtype::f64 : ts::dtype::f32;
}

} // namespace test_matrices
