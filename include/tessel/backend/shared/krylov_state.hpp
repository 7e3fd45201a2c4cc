// What an iterative solver keeps on the device.
//
// Its vectors are the rows of one matrix, padded with zeros to whole SIMD vectors. Its scalars are
// a `krylov_state`. Each step of a solver is one pass over some rows, which gives up to two sums
// and ends by updating the scalars. Once the status is not `running`, the steps do nothing. The
// host can therefore queue many iterations without waiting, and still gets the one that converged.
#pragma once

#include <tessel/core/math.hpp>

#include <cstdint>

namespace tessel::detail::krylov {

/// The length of a row is a multiple of this.
inline constexpr index_t padding = 16;

/// The rows, named as in the literature. The basis of GMRES starts where p would be.
namespace row {
inline constexpr int x = 0;        ///< the solution so far
inline constexpr int b = 1;        ///< the right-hand side
inline constexpr int r = 2;        ///< the residual
inline constexpr int diagonal = 3; ///< a diagonal preconditioner
inline constexpr int z = 4;        ///< a preconditioned vector
inline constexpr int p = 5;        ///< the search direction
inline constexpr int q = 6;        ///< its product with the matrix
inline constexpr int shadow = 7;   ///< BiCGSTAB's first residual
inline constexpr int t = 8;        ///< BiCGSTAB's second product
inline constexpr int basis = p;
} // namespace row

enum class status : std::int32_t { running, converged, broken };

/// For GMRES, the rotations, the right-hand side and the Hessenberg matrix follow it in memory.
struct state {
    double threshold = 0; ///< the residual's norm at which to stop
    double residual = 0;  ///< its norm now
    double rho = 0;
    double alpha = 0;
    double beta = 0;
    double omega = 0;
    index_t iterations = 0;
    std::int32_t restart = 0; ///< the most columns of the Hessenberg matrix
    std::int32_t size = 0;    ///< how many it has now
    status now = status::running;
    unsigned arrivals = 0; ///< the blocks of a GPU that have finished this step

    static constexpr index_t doubles_after(index_t restart) {
        return (restart + 3) * (restart + 1);
    }

    TESSEL_INLINE double* cosines() { return reinterpret_cast<double*>(this + 1); }
    TESSEL_INLINE double* sines() { return cosines() + (restart + 1); }
    TESSEL_INLINE double* projection() { return sines() + (restart + 1); }
    TESSEL_INLINE double* column(index_t j) { return projection() + (j + 1) * (restart + 1); }

    TESSEL_INLINE void note_residual(double norm) {
        residual = norm;
        now = !is_finite(norm) ? status::broken : norm <= threshold ? status::converged : now;
    }

    /// A coefficient that `T` cannot hold is a breakdown. It must not reach the solution.
    template <class T>
    TESSEL_INLINE double coefficient(double value) {
        if (is_finite(static_cast<T>(value))) return value;
        if (now == status::running) now = status::broken;
        return 0;
    }
};

/// The elements at one position of every row. `V` is a number on a GPU, and a vector on the CPU.
template <class V>
struct cross_section {
    V* first;
    index_t stride;

    TESSEL_INLINE V& operator[](int number) const { return first[number * stride]; }
};

template <class Step>
concept reads_scalars = requires { &Step::start; };
template <class Step>
concept gives_sums = requires { &Step::finish; };

template <class T>
struct workspace {
    T* vectors;
    index_t stride;
    index_t length;
    state* scalars;
};

} // namespace tessel::detail::krylov
