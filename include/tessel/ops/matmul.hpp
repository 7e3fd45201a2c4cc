// Matrix products.
#pragma once

#include <tessel/backend/cpu/gemm/gemm.hpp>
#include <tessel/runtime/rows.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/gemm/gemm.cuh>
#endif

namespace tessel {

struct matmul_options {
    double alpha = 1;
    double beta = 0;   ///< with 0, the output's old contents are not read
    bool tf32 = false; ///< as in `product_options`
};

} // namespace tessel

namespace tessel::detail::inline TESSEL_BUILD {

template <class T, class Backend>
matrix<T> matrix_of(const tensor_view<T, 3, Backend>& v) {
    return {v.data(), v.stride(1), v.stride(2), v.stride(0)};
}

template <class T, class Backend>
matrix<T> matrix_of(const tensor_view<T, 2, Backend>& v) {
    return {v.data(), v.stride(0), v.stride(1), 0};
}

template <class Out, class A, class B>
constexpr void check_product_types() {
    static_assert(real<A> && std::same_as<A, B>,
                  "the factors must be both double, float, half or bfloat16; see ts::cast");
    static_assert(std::same_as<Out, A> || std::same_as<Out, compute_t<A>>,
                  "the output has the factors' type, or is float for 16-bit factors");
}

/// `factor` with the batch axes of `result`.
template <class View, int Rank>
auto with_batch_of(const View& factor, dims<Rank> result) {
    result[Rank - 2] = factor.extent(-2);
    result[Rank - 1] = factor.extent(-1);
    return broadcast_for("matmul", factor, result);
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// c = alpha a b + beta c, for a [..., m, k], b [..., k, n] and c [..., m, n]. Leading axes are a
/// batch, to which a and b broadcast. To transpose a factor, pass `transpose(a)`; it costs nothing.
/// 16-bit factors are summed in float. c must not overlap a or b.
template <class Backend, writable C, viewable A, viewable B>
void matmul(const basic_stream<Backend>& s, C&& c, const A& a, const B& b,
            const matmul_options& options = {}) {
    using namespace detail;
    require_kernels<Backend>();
    check_product_types<value_t<C>, value_t<const A>, value_t<const B>>();
    static_assert(rank_v<C> >= 2 && rank_v<const A> >= 2 && rank_v<const B> >= 2,
                  "matmul takes matrices; reshape a vector, or use dense");
    if (a.extent(-1) != b.extent(-2)) {
        fail("matmul", "a's columns must equal b's rows, but a is ", a.shape(), " and b is ",
             b.shape());
    }
    if (c.extent(-2) != a.extent(-2) || c.extent(-1) != b.extent(-1)) {
        fail("matmul", a.shape(), " times ", b.shape(), " does not give the output's ", c.shape());
    }
    const auto all_a = with_batch_of(read_only(a), c.shape());
    const auto all_b = with_batch_of(read_only(b), c.shape());
    check_output("matmul", c.view(), {a.view(), b.view()}, in_place::refused);
    if (c.empty()) return;

    const op_scope scope(s, "matmul", c.view(), a.view(), b.view());
    const folded<3, view_t<decltype(all_a)>> left(s, all_a, last_axis::any_stride);
    const folded<3, view_t<decltype(all_b)>> right(s, all_b, last_axis::any_stride);
    const folded<3, view_t<C>> result(s, c.view(), last_axis::any_stride, options.beta != 0);
    gemm_problem<value_t<const A>, value_t<C>, void> p;
    p.batches = result.view().extent(0);
    p.m = c.extent(-2);
    p.n = c.extent(-1);
    p.k = a.extent(-1);
    p.a = matrix_of(left.view());
    p.b = matrix_of(right.view());
    p.c = matrix_of(result.view());
    p.alpha = options.alpha;
    p.beta = options.beta;
    p.options.tf32 = options.tf32;
    gemm(scope.queue(), p, identity{});
    result.commit(s);
}

} // namespace tessel::inline TESSEL_BUILD
