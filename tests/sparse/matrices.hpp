// What the tests of sparse matrices share. The comparison with SciPy is
// tests/programs/sparse_peer.py.
#pragma once

#include "ndarray/arrays.hpp"

#include <tessel/sparse.hpp>

#include <random>

namespace sparse = ts::sparse;
using sparse::csr_matrix;

/// Entries in any order, and the plain loops that are the reference.
struct triplets {
    index_t height, width;
    std::vector<index_t> rows = {}, columns = {};
    std::vector<double> values = {};

    void add(index_t row, index_t column, double value) {
        rows.push_back(row);
        columns.push_back(column);
        values.push_back(value);
    }

    csr_matrix on(const ts::stream& s, ts::dtype type = ts::dtype::f64) const {
        return sparse::from_triplets({height, width}, ts::asarray(s, rows), ts::asarray(s, columns),
                                     ts::asarray(s, values, type));
    }

    std::vector<double> times(const std::vector<double>& x, index_t count = 1) const {
        std::vector<double> y(height * count);
        for (std::size_t k = 0; k < values.size(); ++k) {
            for (index_t j = 0; j < count; ++j)
                y[rows[k] * count + j] += values[k] * x[columns[k] * count + j];
        }
        return y;
    }
};

/// Diffusion on a square grid. `drift` makes it unsymmetric, and `spread` scales its rows and
/// columns unevenly.
inline triplets grid_matrix(index_t side, double drift = 0, double spread = 0) {
    triplets a{side * side, side * side};
    const auto add = [&](index_t i, index_t j, double value) {
        a.add(i, j, value * (1 + spread * double(i % 5)) * (1 + spread * double(j % 5)));
    };
    for (index_t i = 0; i < side * side; ++i) {
        add(i, i, 4);
        if (i % side > 0) add(i, i - 1, -1 - drift);
        if (i % side < side - 1) add(i, i + 1, -1 + drift);
        if (i >= side) add(i, i - side, -1);
        if (i + side < side * side) add(i, i + side, -1);
    }
    return a;
}

/// Compares the gradient of `f` at `x` with a central difference in a random direction.
template <class F>
void check_slope(const F& f, const ndarray& x) {
    const ndarray direction = ts::normal(x.stream(), x.shape(), {99});
    constexpr double h = 1e-5;
    const ndarray difference = (f(x + h * direction) - f(x - h * direction)) / (2 * h);
    check_values(ts::sum(ts::grad(f)(x) * direction), difference.values<double>(), {1e-6, 1e-6});
}
