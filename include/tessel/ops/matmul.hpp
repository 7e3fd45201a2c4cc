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

    bool operator==(const matmul_options&) const = default;
};

} // namespace tessel

namespace tessel::op {

struct matmul {
    static constexpr const char* name = "matmul";
    static constexpr std::array outputs{operand("c").of_ranks(2)};
    static constexpr std::array inputs{operand("a").of_ranks(2), operand("b").of_ranks(2)};
    using types = type_list<float, half, bfloat16, double, complex64, complex128>;
    template <class T>
    using signatures = type_list<signature<T, T, T>, signature<compute_t<T>, T, T>>;

    matmul_options options = {};

    static spec infer(const spec& a, const spec& b) {
        const any_dims batch = detail::broadcast_shapes(a.shape(), b.shape());
        return a.with_shape(batch.with(-2, a.extent(-2)).with(-1, b.extent(-1)));
    }

    static void validate(const spec& c, const spec& a, const spec& b) {
        if (a.extent(-1) != b.extent(-2))
            fail(name, "a's columns must equal b's rows, but a is ", a.shape(), " and b is ",
                 b.shape());
        if (c.extent(-2) != a.extent(-2) || c.extent(-1) != b.extent(-1))
            fail(name, a.shape(), " times ", b.shape(), " does not give the output's ", c.shape());
        if (a.rank == 2 && b.rank == 2) return;
        detail::check_broadcast(name, a, batched_shape(a, c));
        detail::check_broadcast(name, b, batched_shape(b, c));
    }

    /// The shape of `factor` with the batch axes of `c`.
    static any_dims batched_shape(const spec& factor, const spec& c) {
        return c.shape().with(-2, factor.extent(-2)).with(-1, factor.extent(-1));
    }

    bool operator==(const matmul&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// A view of rank 2, or of rank 3 with the batch first.
template <class T>
matrix<T> matrix_of(const typed_view<T>& v) {
    return {v.elements(), v.stride(-2), v.stride(-1), v.rank == 3 ? v.stride(0) : 0};
}

template <class T, class Backend>
matrix<T> matrix_of(const tensor_view<T, 2, Backend>& v) {
    return {v.data(), v.stride(0), v.stride(1), 0};
}

/// Says what is wrong with a product's element types, in one message.
template <class Out, class A, class B>
constexpr void check_product_types() {
    constexpr bool are_real = real<A> && real<B>;
    constexpr bool agree = std::same_as<A, B>;
    constexpr bool output_fits = std::same_as<Out, A> || std::same_as<Out, compute_t<A>>;
    static_assert(are_real,
                  "a matrix product takes double, float, half or bfloat16: convert the "
                  "factors with ts::cast, or pass FP8 and int8 to ts::dense through ts::scaled");
    static_assert(!are_real || agree, "the factors of a matrix product must have one element type: "
                                      "convert one of them with ts::cast");
    static_assert(!are_real || !agree || output_fits,
                  "the output of a matrix product must have the factors' type, or be float for "
                  "16-bit factors");
}

template <class Out, class A, class B>
concept product_types =
    real<A> && std::same_as<A, B> && (std::same_as<Out, A> || std::same_as<Out, compute_t<A>>);

/// The compiled library shares the kernels of `dense` with the products that have no activation.
#ifdef TESSEL_IMPLEMENTATION
using no_activation = any_activation;
#else
using no_activation = identity;
#endif

template <class Backend, class Out, class In>
void run(const op::matmul& op, const basic_stream<Backend>& s, const typed_view<Out>& c,
         const typed_view<const In>& a, const typed_view<const In>& b) {
    const int rank = c.rank == 2 ? 2 : 3;
    const auto batched = [&](const typed_view<const In>& factor) {
        return rank == 2 ? factor : broadcast_to(factor, op::matmul::batched_shape(factor, c));
    };
    const auto left = as_matrices(s, batched(a), rank);
    const auto right = as_matrices(s, batched(b), rank);
    const auto result = as_matrices(s, c, rank, /*is_read=*/op.options.beta != 0);
    gemm_problem<In, Out, void> p;
    p.batches = rank == 2 ? 1 : result.extent(0);
    p.m = c.extent(-2);
    p.n = c.extent(-1);
    p.k = a.extent(-1);
    p.a = matrix_of(left);
    p.b = matrix_of(right);
    p.c = matrix_of(result);
    p.alpha = op.options.alpha;
    p.addend = {p.c.data, p.c.row_stride, p.c.column_stride, p.c.batch_stride};
    p.beta = op.options.beta;
    p.options.tf32 = op.options.tf32;
    gemm(queue_of(s), p, no_activation{});
    result.commit();
}

/// The real or the imaginary parts of complex numbers, where they lie.
template <class Part>
typed_view<Part> parts_of(any_view z, int which) {
    z.type = part_type(z.type);
    z.element_size /= 2;
    if (z.count > 0) z.data += which * z.element_size;
    for (int axis = 0; axis < z.rank; ++axis) z.axes[axis].stride *= 2;
    return typed_view<Part>(z);
}

/// Four real products. Three would do, but would lose the accuracy of a small imaginary part.
template <class Backend, class T>
void run(const op::matmul& op, const basic_stream<Backend>& s,
         const typed_view<basic_complex<T>>& c, const typed_view<const basic_complex<T>>& a,
         const typed_view<const basic_complex<T>>& b) {
    const auto [alpha, beta, tf32] = op.options;
    for (const int of_b : {0, 1}) {
        for (const int of_a : {0, 1}) {
            run(op::matmul{{of_a + of_b == 2 ? -alpha : alpha, of_b == 0 ? beta : 1, tf32}}, s,
                parts_of<T>(c, of_a ^ of_b), parts_of<const T>(a, of_a),
                parts_of<const T>(b, of_b));
        }
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(DENSE, matmul);

namespace tessel::inline TESSEL_BUILD {

/// c = alpha a b + beta c, for a [..., m, k], b [..., k, n] and c [..., m, n]. Leading axes are a
/// batch, to which a and b broadcast. To transpose a factor, pass `transpose(a)`; it costs nothing.
/// 16-bit factors are summed in float, and complex ones give their own type. c must not overlap a
/// or b.
template <class Backend, writable C, viewable A, viewable B>
void matmul(const basic_stream<Backend>& s, C&& c, const A& a, const B& b,
            const matmul_options& options = {}) {
    static_assert(rank_v<C> >= 2 && rank_v<const A> >= 2 && rank_v<const B> >= 2,
                  "matmul takes matrices; reshape a vector, or use dense");
    constexpr bool is_complex = complex_number<value_t<C>> &&
                                std::same_as<value_t<C>, value_t<const A>> &&
                                std::same_as<value_t<C>, value_t<const B>>;
    if constexpr (is_complex ||
                  detail::product_types<value_t<C>, value_t<const A>, value_t<const B>>) {
        detail::call(op::matmul{options}, s, c, a, b);
    } else {
        detail::check_product_types<value_t<C>, value_t<const A>, value_t<const B>>();
    }
}

TESSEL_EXPLAIN_MISUSE(matmul, 1, 3);

} // namespace tessel::inline TESSEL_BUILD
