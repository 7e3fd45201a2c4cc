// LU, Cholesky and QR factorisations, and the solves that use them. The leading axes of all
// operands are one batch. <tessel/backend/shared/linalg.hpp> says what the results hold.
#pragma once

#include <tessel/backend/cpu/linalg/cholesky.hpp>
#include <tessel/backend/cpu/linalg/lu.hpp>
#include <tessel/backend/cpu/linalg/qr.hpp>
#include <tessel/runtime/dispatch.hpp>
#include <tessel/runtime/staging.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/linalg/linalg.cuh>
#endif

namespace tessel::detail {

inline void check_operand_shape(const char* op, const char* name, const spec& given,
                                const any_dims& wanted) {
    if (given.present() && !given.has_shape(wanted))
        fail(op, name, " must be ", wanted, ", but is ", given.shape());
}

inline any_dims batch_shape(const spec& a) { return a.shape().without(-1).without(-1); }
inline index_t diagonal_length(const spec& a) { return std::min(a.extent(-2), a.extent(-1)); }
inline any_dims diagonals_shape(const spec& a) {
    return a.shape().without(-1).with(-1, diagonal_length(a));
}
inline any_dims transposed_shape(const spec& a) {
    return a.shape().with(-2, a.extent(-1)).with(-1, a.extent(-2));
}

} // namespace tessel::detail

namespace tessel::op {

using linalg_types = type_list<float, double>;

struct lu {
    static constexpr const char* name = "lu";
    static constexpr std::array outputs{operand("factors"), operand("pivots"), operand("info")};
    static constexpr std::array inputs{operand("a").of_ranks(2)};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, std::int32_t, std::int32_t, T>>;

    static void validate(const spec& factors, const spec& pivots, const spec& info, const spec& a) {
        detail::check_operand_shape(name, "factors", factors, a.shape());
        detail::check_operand_shape(name, "pivots", pivots, detail::diagonals_shape(a));
        detail::check_operand_shape(name, "info", info, detail::batch_shape(a));
    }

    static bool has_work(const spec&, const spec&, const spec&, const spec& a) {
        return a.count > 0;
    }
};

struct cholesky {
    static constexpr const char* name = "cholesky";
    static constexpr std::array outputs{operand("lower"), operand("info")};
    static constexpr std::array inputs{operand("a").of_ranks(2)};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, std::int32_t, T>>;

    static void validate(const spec& lower, const spec& info, const spec& a) {
        detail::check_operand_shape(name, "a", a, a.shape().with(-1, a.extent(-2)));
        detail::check_operand_shape(name, "lower", lower, a.shape());
        detail::check_operand_shape(name, "info", info, detail::batch_shape(a));
    }

    static bool has_work(const spec&, const spec&, const spec& a) { return a.count > 0; }
};

struct solve_triangular {
    static constexpr const char* name = "solve_triangular";
    static constexpr std::array outputs{operand("x")};
    static constexpr std::array inputs{operand("a"), operand("b").of_ranks(2)};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, T, T>>;

    bool upper = false;
    bool unit_diagonal = false;

    static void validate(const spec& x, const spec& a, const spec& b) {
        detail::check_operand_shape(name, "a", a, b.shape().with(-1, b.extent(-2)));
        detail::check_operand_shape(name, "x", x, b.shape());
    }
};

struct qr {
    static constexpr const char* name = "qr";
    static constexpr std::array outputs{operand("reflectors"), operand("tau")};
    static constexpr std::array inputs{operand("a").of_ranks(2)};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, T, T>>;

    static void validate(const spec& reflectors, const spec& tau, const spec& a) {
        detail::check_operand_shape(name, "reflectors", reflectors, detail::transposed_shape(a));
        detail::check_operand_shape(name, "tau", tau, detail::diagonals_shape(a));
    }
};

/// Multiplies c by the Q of `op::qr`. Without c, it gives the first columns of Q.
struct apply_reflections {
    static constexpr const char* name = "apply_reflections";
    static constexpr std::array outputs{operand("result").of_ranks(2)};
    static constexpr std::array inputs{operand("reflectors").of_ranks(2), operand("tau"),
                                       operand("c").optional()};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, T, T, T>>;

    bool transposed = false;

    void validate(const spec& result, const spec& reflectors, const spec& tau,
                  const spec& c) const {
        const index_t count = detail::diagonal_length(reflectors);
        detail::check_operand_shape(
            name, "reflectors", reflectors,
            result.shape().with(-2, reflectors.extent(-2)).with(-1, result.extent(-2)));
        detail::check_operand_shape(name, "tau", tau, detail::diagonals_shape(reflectors));
        detail::check_operand_shape(name, "c", c, result.shape());
        if (count == 0 && result.count > 0) fail(name, "there must be at least one reflector");
        if (!c.present() &&
            (transposed || result.extent(-1) < count || result.extent(-1) > result.extent(-2))) {
            fail(name, "without c, it gives from ", count, " to ", result.extent(-2),
                 " columns of Q, not transposed, but the result is ", result.shape());
        }
    }
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// A staged input of three axes, as a descriptor holds it.
template <class T>
matrix<const T> batch_of(const typed_view<const T>& x) {
    if (!x.present()) return {};
    return {x.elements(), x.stride(1), x.stride(2), x.stride(0)};
}

template <class Backend, class T>
void run(const op::lu&, const basic_stream<Backend>& s, const typed_view<T>& factors,
         const typed_view<std::int32_t>& pivots, const typed_view<std::int32_t>& info,
         const typed_view<const T>& a) {
    const auto from = as_matrices(s, a, 3);
    const auto to = as_flat(s, factors);
    const auto swaps = as_flat(s, pivots);
    const auto status = as_flat(s, info);
    factorize(queue_of(s), lu_problem<T>{from.extent(0), a.extent(-2), a.extent(-1), batch_of(from),
                                         to.elements(), swaps.elements(), status.elements()});
    to.commit();
    swaps.commit();
    status.commit();
}

template <class Backend, class T>
void run(const op::cholesky&, const basic_stream<Backend>& s, const typed_view<T>& lower,
         const typed_view<std::int32_t>& info, const typed_view<const T>& a) {
    const auto from = as_matrices(s, a, 3);
    const auto to = as_flat(s, lower);
    const auto status = as_flat(s, info);
    factorize(queue_of(s), cholesky_problem<T>{info.count, a.extent(-1), batch_of(from),
                                               to.elements(), status.elements()});
    to.commit();
    status.commit();
}

template <class Backend, class T>
void run(const op::solve_triangular& op, const basic_stream<Backend>& s, const typed_view<T>& x,
         const typed_view<const T>& a, const typed_view<const T>& b) {
    const auto triangle = as_matrices(s, a, 3);
    const auto from = as_matrices(s, b, 3);
    const auto to = as_flat(s, x);
    solve_triangular(queue_of(s), triangular_problem<T>{from.extent(0), b.extent(-2), b.extent(-1),
                                                        batch_of(triangle), batch_of(from),
                                                        to.elements(), op.upper, op.unit_diagonal});
    to.commit();
}

template <class Backend, class T>
void run(const op::qr&, const basic_stream<Backend>& s, const typed_view<T>& reflectors,
         const typed_view<T>& tau, const typed_view<const T>& a) {
    const auto from = as_matrices(s, a, 3);
    const auto to = as_flat(s, reflectors);
    const auto scales = as_flat(s, tau);
    factorize(queue_of(s), qr_problem<T>{from.extent(0), a.extent(-2), a.extent(-1), batch_of(from),
                                         to.elements(), scales.elements()});
    to.commit();
    scales.commit();
}

template <class Backend, class T>
void run(const op::apply_reflections& op, const basic_stream<Backend>& s,
         const typed_view<T>& result, const typed_view<const T>& reflectors,
         const typed_view<const T>& tau, const typed_view<const T>& c) {
    const auto vectors = as_flat(s, reflectors);
    const auto scales = as_flat(s, tau);
    const auto from = as_matrices(s, c, 3);
    const auto to = as_flat(s, result);
    const index_t m = result.extent(-2);
    apply_reflections(queue_of(s),
                      reflection_problem<T>{batch_shape(result).count(), m, tau.extent(-1),
                                            result.extent(-1), vectors.elements(),
                                            reflectors.extent(-2) * m, scales.elements(),
                                            batch_of(from), to.elements(), op.transposed});
    to.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LINALG, lu);
TESSEL_COMPILED_OP(LINALG, cholesky);
TESSEL_COMPILED_OP(LINALG, solve_triangular);
TESSEL_COMPILED_OP(LINALG, qr);
TESSEL_COMPILED_OP(LINALG, apply_reflections);
