// The steps of the iterative solvers, which are written once for both back ends.
//
// A step's `start`, if it has one, reads the scalars. Its `apply` then runs for each position of
// the vectors. If that adds to the sums, `finish` runs once with the totals.
// backend/shared/krylov_state.hpp explains the layout, and numeric/impl/krylov_solver.hpp puts the
// steps in order.
#pragma once

#include <tessel/backend/shared/krylov_state.hpp>

namespace tessel::detail::krylov {

enum class step {
    residual,
    scale,
    advance,
    cg_weight,
    cg_direction,
    cg_curvature,
    cg_update,
    bicgstab_direction,
    bicgstab_curvature,
    bicgstab_half,
    bicgstab_omega,
    bicgstab_update,
    gmres_normalize,
    gmres_project,
    gmres_solve,
    gmres_combine,
};

struct arguments {
    int source = row::r; ///< a row that varies, such as the preconditioned one
    int i = 0;           ///< the iteration within a cycle, or a vector of the basis
    bool fuses_diagonal = false;

    bool operator==(const arguments&) const = default;
};

struct step_base : arguments {
    static constexpr bool runs_when_halted = false;
};

/// Turns r = A x into the true residual, and starts a cycle.
template <class T>
struct residual : step_base {
    static constexpr bool runs_when_halted = true;

    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        v[row::r] = v[row::b] - v[row::r];
        sums[0] += v[row::r] * v[row::r];
    }
    TESSEL_INLINE void finish(state& s, double squares, double) const {
        s.now = status::running;
        s.rho = squares;
        s.alpha = s.beta = s.omega = 0;
        s.size = 0;
        s.note_residual(tessel::sqrt(squares));
    }
};

/// Applies a diagonal preconditioner.
template <class T>
struct scale : step_base {
    static constexpr bool runs_when_halted = true;

    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V*) const {
        v[row::z] = v[row::diagonal] * v[source];
    }
};

/// Ends a cycle with the update of x that is still due.
template <class T>
struct advance : step_base {
    static constexpr bool runs_when_halted = true;
    T alpha = 0;

    TESSEL_INLINE void start(state& s) { alpha = static_cast<T>(s.alpha); }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V*) const {
        if (alpha != 0) v[row::x] += alpha * v[source];
    }
};

// Conjugate gradients. x is updated one step late, in the pass that reads p anyway.

template <class T>
struct cg_weight : step_base {
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        sums[0] += v[row::r] * v[row::z];
    }
    TESSEL_INLINE void finish(state& s, double rho, double) const {
        if (i == 0) s.rho = rho;
        turn(s, rho);
    }
    TESSEL_INLINE static void turn(state& s, double rho) {
        s.beta = s.coefficient<T>(rho / s.rho);
        s.rho = rho;
    }
};

template <class T>
struct cg_direction : step_base {
    T alpha = 0;
    T beta = 0;

    TESSEL_INLINE void start(state& s) {
        alpha = static_cast<T>(s.alpha);
        beta = static_cast<T>(s.beta);
    }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V*) const {
        V p = v[source];
        if (fuses_diagonal) p *= v[row::diagonal];
        if (i > 0) {
            v[row::x] += alpha * v[row::p];
            p += beta * v[row::p];
        }
        v[row::p] = p;
    }
};

template <class T>
struct cg_curvature : step_base {
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        sums[0] += v[row::p] * v[row::q];
    }
    TESSEL_INLINE void finish(state& s, double curvature, double) const {
        s.alpha = s.coefficient<T>(s.rho / curvature);
        if (s.alpha == 0) s.now = status::broken;
    }
};

/// It also does the work of `cg_weight`, unless the preconditioner needs a pass of its own.
template <class T>
struct cg_update : step_base {
    T alpha = 0;

    TESSEL_INLINE void start(state& s) { alpha = static_cast<T>(s.alpha); }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        const V r = v[row::r] - alpha * v[row::q];
        v[row::r] = r;
        sums[0] += r * r;
        if (fuses_diagonal) sums[1] += r * v[row::diagonal] * r;
    }
    TESSEL_INLINE void finish(state& s, double squares, double weighted) const {
        ++s.iterations;
        s.note_residual(tessel::sqrt(squares));
        if (source == row::r) cg_weight<T>::turn(s, fuses_diagonal ? weighted : squares);
    }
};

// BiCGSTAB, preconditioned from the right.

template <class T>
struct bicgstab_direction : step_base {
    T beta = 0;
    T omega = 0;

    TESSEL_INLINE void start(state& s) {
        beta = static_cast<T>(s.beta);
        omega = static_cast<T>(s.omega);
    }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V*) const {
        if (i == 0) {
            v[row::p] = v[row::shadow] = v[row::r];
        } else {
            v[row::p] = v[row::r] + beta * (v[row::p] - omega * v[row::q]);
        }
    }
};

template <class T>
struct bicgstab_curvature : cg_curvature<T> {
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        sums[0] += v[row::shadow] * v[row::q];
    }
};

template <class T>
struct bicgstab_half : step_base {
    T alpha = 0;

    TESSEL_INLINE void start(state& s) { alpha = static_cast<T>(s.alpha); }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        v[row::x] += alpha * v[source];
        v[row::r] -= alpha * v[row::q];
        sums[0] += v[row::r] * v[row::r];
    }
    TESSEL_INLINE void finish(state& s, double squares, double) const {
        ++s.iterations;
        s.note_residual(tessel::sqrt(squares));
    }
};

template <class T>
struct bicgstab_omega : step_base {
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        sums[0] += v[row::t] * v[row::r];
        sums[1] += v[row::t] * v[row::t];
    }
    TESSEL_INLINE void finish(state& s, double along, double squares) const {
        s.omega = s.coefficient<T>(along / squares);
    }
};

template <class T>
struct bicgstab_update : step_base {
    T omega = 0;

    TESSEL_INLINE void start(state& s) { omega = static_cast<T>(s.omega); }
    template <class V>
    TESSEL_INLINE void apply(cross_section<V> v, V* sums) const {
        v[row::x] += omega * v[source];
        v[row::r] -= omega * v[row::t];
        sums[0] += v[row::r] * v[row::r];
        sums[1] += v[row::r] * v[row::shadow];
    }
    TESSEL_INLINE void finish(state& s, double squares, double rho) const {
        s.note_residual(tessel::sqrt(squares));
        s.beta = s.coefficient<T>(rho / s.rho * (s.alpha / s.omega));
        s.rho = rho;
    }
};

} // namespace tessel::detail::krylov
