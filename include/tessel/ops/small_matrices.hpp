// Solves and factorisations for large batches of small matrices. Each op gives LAPACK's `info` for
// each matrix: 0, or the number of the first zero pivot or failed minor, counted from 1.
#pragma once

#include <tessel/backend/shared/small_matrices.hpp>
#include <tessel/runtime/dispatch.hpp>
#include <tessel/runtime/staging.hpp>

#include <tessel/backend/cpu/linalg/small_matrices.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/linalg/small_matrices.cuh>
#endif

namespace tessel::detail {

template <class Backend>
inline constexpr int small_order =
    std::same_as<Backend, cpu> ? small_order_on_cpu : small_order_on_gpu;

/// Whether these ops are the fastest for `a` [..., n, n]. A few matrices would leave lanes idle.
template <class Backend = default_backend>
bool suits_small_kernels(const spec& a) {
    const index_t n = a.extent(-1);
    const index_t least_count = std::same_as<Backend, cpu> ? 4 : 1;
    return n == a.extent(-2) && n > 0 && n <= small_order<Backend> &&
           a.count >= least_count * n * n;
}

inline void check_small_operands(const char* op, const spec& info, const spec& a) {
    if (a.extent(-1) != a.extent(-2)) fail(op, "a must be square, but is ", a.shape());
    if (!info.has_shape(a.shape().without(-1).without(-1)))
        fail(op, "info ", info.shape(), " must have an element for each matrix of ", a.shape());
}

} // namespace tessel::detail

namespace tessel::op {

/// Solves a x = b by LU with partial pivoting. Without b, it inverts a.
struct small_solve {
    static constexpr const char* name = "small_solve";
    static constexpr std::array outputs{operand("x").of_ranks(2), operand("info")};
    static constexpr std::array inputs{operand("a").of_ranks(2),
                                       operand("b").of_ranks(2).optional()};
    using types = type_list<float, double>;
    template <class T>
    using signatures = type_list<signature<T, std::int32_t, T, T>>;

    static void validate(const spec& x, const spec& info, const spec& a, const spec& b) {
        detail::check_small_operands(name, info, a);
        detail::check_same_shape(name, "x and the right-hand side", x, b.present() ? b : a);
        if (!a.has_shape(x.shape().with(-1, a.extent(-1))))
            fail(name, "b ", x.shape(), " must have the batch and the rows of a ", a.shape());
    }

    bool operator==(const small_solve&) const = default;
};

/// The packed factors and the successive row exchanges of LAPACK's `getrf`.
struct small_lu {
    static constexpr const char* name = "small_lu";
    static constexpr std::array outputs{operand("lu"), operand("pivots"), operand("info")};
    static constexpr std::array inputs{operand("a").of_ranks(2)};
    using types = type_list<float, double>;
    template <class T>
    using signatures = type_list<signature<T, std::int32_t, std::int32_t, T>>;

    int first_row = 0; ///< the number by which the pivots call the first row

    static void validate(const spec& lu, const spec& pivots, const spec& info, const spec& a) {
        detail::check_small_operands(name, info, a);
        detail::check_same_shape(name, "lu and a", lu, a);
        if (!pivots.has_shape(a.shape().without(-1)))
            fail(name, "pivots ", pivots.shape(), " must have one for each row of ", a.shape());
    }

    bool operator==(const small_lu&) const = default;
};

/// Reads the lower triangle of a, and writes zeros above the diagonal of l.
struct small_cholesky {
    static constexpr const char* name = "small_cholesky";
    static constexpr std::array outputs{operand("l"), operand("info")};
    static constexpr std::array inputs{operand("a").of_ranks(2)};
    using types = type_list<float, double>;
    template <class T>
    using signatures = type_list<signature<T, std::int32_t, T>>;

    static void validate(const spec& l, const spec& info, const spec& a) {
        detail::check_small_operands(name, info, a);
        detail::check_same_shape(name, "l and a", l, a);
    }

    bool operator==(const small_cholesky&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class T>
small_batch_view<T> as_small_batch(const typed_view<T>& x) {
    if (!x.present()) return {};
    return {x.elements(), x.stride(0), x.rank > 1 ? x.stride(1) : 0, x.rank > 2 ? x.stride(2) : 0};
}

template <class Backend, class T>
void run_small_task(const basic_stream<Backend>& s, const char* op, small_task task,
                    const typed_view<T>& result, const typed_view<std::int32_t>& info,
                    const typed_view<const T>& a, const typed_view<const T>& b = {},
                    const typed_view<std::int32_t>& pivots = {}, int first_row = 0) {
    if (a.extent(-1) > small_order<Backend>)
        fail(op, "a matrix has at most ", small_order<Backend>, " rows, but a is ", a.shape());
    const auto to = as_matrices(s, result, 3);
    const auto statuses = as_vector(s, info);
    const auto exchanges = as_matrices(s, pivots, 2);
    const auto matrices = as_matrices(s, a, 3);
    const auto sides = as_matrices(s, b, 3);
    run_small_matrices(
        queue_of(s),
        small_problem<T>{task, info.count, static_cast<int>(a.extent(-1)), result.extent(-1),
                         as_small_batch(to), as_small_batch(statuses), as_small_batch(matrices),
                         as_small_batch(sides), as_small_batch(exchanges), first_row});
    to.commit();
    statuses.commit();
    exchanges.commit();
}

template <class Backend, std::floating_point T>
void run(const op::small_solve&, const basic_stream<Backend>& s, const typed_view<T>& x,
         const typed_view<std::int32_t>& info, const typed_view<const T>& a,
         const typed_view<const T>& b) {
    run_small_task(s, op::small_solve::name, small_task::solve, x, info, a, b);
}

template <class Backend, std::floating_point T>
void run(const op::small_lu& op, const basic_stream<Backend>& s, const typed_view<T>& lu,
         const typed_view<std::int32_t>& pivots, const typed_view<std::int32_t>& info,
         const typed_view<const T>& a) {
    run_small_task(s, op::small_lu::name, small_task::lu, lu, info, a, {}, pivots, op.first_row);
}

template <class Backend, std::floating_point T>
void run(const op::small_cholesky&, const basic_stream<Backend>& s, const typed_view<T>& l,
         const typed_view<std::int32_t>& info, const typed_view<const T>& a) {
    run_small_task(s, op::small_cholesky::name, small_task::cholesky, l, info, a);
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LINALG, small_solve);
TESSEL_COMPILED_OP(LINALG, small_lu);
TESSEL_COMPILED_OP(LINALG, small_cholesky);
