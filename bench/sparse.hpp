#pragma once

#include "harness/bench.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace bench {

/// A symmetric positive definite matrix of doubles in compressed rows, and a vector. The matrix is
/// a graph's Laplacian, plus a little on the diagonal.
struct sparse_problem {
    enum class graph { square, cube, uneven };
    static constexpr int cg_iterations = 50;

    int n;
    std::vector<int> offsets{0};
    std::vector<int> indices;
    std::vector<double> values;
    std::vector<double> x;
    std::vector<double> inverse_diagonal; ///< for Jacobi's preconditioner; empty on a grid

    /// `size` is the side of a grid, or the number of rows of an uneven matrix.
    sparse_problem(graph kind, int size) : n(rows_of(kind, size)) {
        std::mt19937 engine(size);
        std::vector<std::vector<int>> neighbours(n);
        const auto join = [&](int i, int j) {
            neighbours[i].push_back(j);
            neighbours[j].push_back(i);
        };
        for (int i = 0; i < n; ++i) {
            neighbours[i].push_back(i);
            if (kind == graph::uneven) { // a power law, from one edge to a quarter of all nodes
                const double u = std::uniform_real_distribution<>(1e-12, 1)(engine);
                const int edges = static_cast<int>(std::min(n / 4.0, std::pow(u, -1 / 1.2)));
                for (int k = 0; k < edges; ++k) join(i, static_cast<int>(engine() % n));
            } else if (kind == graph::square) { // 5 points
                if (i % size > 0) join(i, i - 1);
                if (i >= size) join(i, i - size);
            } else { // 27 points
                for (int k = 0; k < 13; ++k) {
                    const int a = i / size / size + k / 9 - 1;
                    const int b = i / size % size + k / 3 % 3 - 1;
                    const int c = i % size + k % 3 - 1;
                    if (std::min({a, b, c}) >= 0 && std::max(b, c) < size)
                        join(i, (a * size + b) * size + c);
                }
            }
        }
        for (int i = 0; i < n; ++i) {
            std::vector<int> row = std::move(neighbours[i]);
            std::sort(row.begin(), row.end());
            row.erase(std::unique(row.begin(), row.end()), row.end());
            const double diagonal = static_cast<double>(row.size()) - 0.99;
            for (const int j : row) values.push_back(j == i ? diagonal : -1);
            indices.insert(indices.end(), row.begin(), row.end());
            offsets.push_back(static_cast<int>(indices.size()));
            x.push_back(std::uniform_real_distribution<>(-1, 1)(engine));
            if (kind == graph::uneven) inverse_diagonal.push_back(1 / diagonal);
        }
    }

    static int rows_of(graph kind, int size) {
        return kind == graph::uneven ? size : size * size * (kind == graph::cube ? size : 1);
    }
};

/// y = A x.
inline constexpr group<sparse_problem> sparse_product{"sparse-product"};
/// `cg_iterations` of conjugate gradients on A y = x, from zeros.
inline constexpr group<sparse_problem> sparse_cg{"sparse-cg"};

/// A job for a peer: `compute(y)` writes the result.
template <class Compute>
job sparse_job(const sparse_problem& problem, const Compute& compute) {
    const auto y = share(std::vector<double>(problem.n));
    return {.run = [=] { compute(y->data()); },
            .result = [=] { return std::vector<float>(y->begin(), y->end()); }};
}

} // namespace bench
