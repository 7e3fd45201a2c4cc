// The steps of GMRES, preconditioned from the right, with modified Gram-Schmidt and Givens
// rotations. The row r holds the vector that is being orthogonalised, and `beta` the inverse of its
// norm.
#pragma once

#include <tessel/ops/detail/krylov_steps.hpp>

#include <limits>

namespace tessel::detail::krylov {

template <class T>
struct gmres_normalize : step_base {
    T factor = 0;

    TESSEL_INLINE void start(state& s) {
        factor = static_cast<T>(i == 0 ? 1 / s.residual : s.beta);
    }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V*) const {
        v[row::basis + i] = factor * v[row::r];
    }
};

/// Removes the part along vector i - 1, and measures that along `source`, which at last is r
/// itself.
template <class T>
struct gmres_project : step_base {
    T part = 0;

    TESSEL_INLINE void start(state& s) {
        part = i > 0 ? static_cast<T>(s.column(s.size)[i - 1]) : 0;
    }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        if (i > 0) v[row::r] -= part * v[row::basis + i - 1];
        sums[0] += v[row::r] * v[source];
    }
    TESSEL_INLINE void finish(state& s, double sum, double) const {
        if (source == row::r) return add_column(s, tessel::sqrt(sum));
        s.column(s.size)[i] = sum;
    }

    TESSEL_INLINE static void add_column(state& s, double norm) {
        const int j = s.size;
        double* const h = s.column(j);
        double squares = norm * norm;
        for (int k = 0; k < j; ++k) {
            const double upper = s.cosines()[k] * h[k] + s.sines()[k] * h[k + 1];
            h[k + 1] = s.cosines()[k] * h[k + 1] - s.sines()[k] * h[k];
            h[k] = upper;
            squares += upper * upper;
        }
        // A column that depends on the others, but for rounding, would blow up the solution.
        const double length = tessel::sqrt(h[j] * h[j] + norm * norm);
        if (!is_finite(length) || !(length > epsilon * tessel::sqrt(squares))) {
            s.now = status::broken;
            return;
        }
        s.cosines()[j] = h[j] / length;
        s.sines()[j] = norm / length;
        h[j] = length;
        double* const g = s.projection();
        if (j == 0) g[0] = s.residual;
        g[j + 1] = -s.sines()[j] * g[j];
        g[j] *= s.cosines()[j];
        ++s.size;
        ++s.iterations;
        s.note_residual(tessel::abs(g[j + 1]));
        s.beta = s.coefficient<T>(1 / norm);
    }

    static constexpr double epsilon = std::numeric_limits<T>::epsilon();
};

/// Solves the triangular system, for the weight of each vector of the basis.
template <class T>
struct gmres_solve : step_base {
    static constexpr bool runs_when_halted = true;

    template <class V>
    TESSEL_INLINE void apply(cross_section<V>, V*) const {}
    TESSEL_INLINE void finish(state& s, double, double) const {
        double* const y = s.projection();
        for (int j = s.size - 1; j >= 0; --j) {
            y[j] = s.coefficient<T>(y[j] / s.column(j)[j]);
            for (int k = 0; k < j; ++k) y[k] -= y[j] * s.column(j)[k];
        }
        s.alpha = s.size > 0 ? 1 : 0;
    }
};

template <class T>
struct gmres_combine : step_base {
    static constexpr bool runs_when_halted = true;
    const double* weights = nullptr;
    int count = 0;

    TESSEL_INLINE void start(state& s) {
        weights = s.projection();
        count = s.size;
    }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V*) const {
        V sum{};
        for (int j = 0; j < count; ++j) sum += static_cast<T>(weights[j]) * v[row::basis + j];
        v[row::r] = sum;
    }
};

} // namespace tessel::detail::krylov
