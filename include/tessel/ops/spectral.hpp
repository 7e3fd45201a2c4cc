// The eigenvalues of symmetric matrices, and singular values. Leading axes are a batch;
// <tessel/backend/shared/spectral.hpp> says what the results hold.
#pragma once

#include <tessel/backend/shared/spectral.hpp>
#include <tessel/ops/factorizations.hpp>
#include <tessel/runtime/for_each.hpp>

#include <tessel/backend/cpu/linalg/spectral/spectral.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/linalg/spectral.cuh>
#endif

namespace tessel::op {

struct eigh {
    static constexpr const char* name = "eigh";
    static constexpr std::array outputs{operand("values"), operand("vectors").optional()};
    static constexpr std::array inputs{operand("a").of_ranks(2)};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, T, T>>;

    static void validate(const spec& values, const spec& vectors, const spec& a) {
        detail::check_operand_shape(name, "a", a, a.shape().with(a.rank - 1, a.extent(-2)));
        detail::check_operand_shape(name, "values", values, a.shape().without(a.rank - 1));
        detail::check_operand_shape(name, "vectors", vectors, a.shape());
    }
};

/// For matrices with at least as many rows as columns. `u` is square, or has the shape of `a`.
struct svd {
    static constexpr const char* name = "svd";
    static constexpr std::array outputs{operand("values"), operand("u").of_ranks(2).optional(),
                                        operand("vh").optional()};
    static constexpr std::array inputs{operand("a").of_ranks(2)};
    using types = linalg_types;
    template <class T>
    using signatures = type_list<signature<T, T, T, T>>;

    static void validate(const spec& values, const spec& u, const spec& vh, const spec& a) {
        const index_t m = a.extent(-2);
        const index_t n = a.extent(-1);
        if (m < n || n == 0)
            fail(name, "a needs columns, and at least as many rows, but is ", a.shape());
        if (u.present() != vh.present()) fail(name, "it gives both u and vh, or neither");
        const bool is_full = u.present() && u.extent(-1) == m;
        detail::check_operand_shape(name, "values", values, a.shape().without(a.rank - 2));
        detail::check_operand_shape(name, "u", u, a.shape().with(a.rank - 1, is_full ? m : n));
        detail::check_operand_shape(name, "vh", vh, a.shape().with(a.rank - 2, n));
    }
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

/// Fills dense matrices with a square matrix, continued by the identity.
template <class T>
struct extend_square {
    T* to;
    index_t rows, columns;
    matrix<const T> square;
    index_t order;
    bool only_upper;

    TESSEL_INLINE void operator()(index_t batch, index_t i, index_t j) const {
        const bool is_given = i < order && j < order && (i <= j || !only_upper);
        to[(batch * rows + i) * columns + j] =
            is_given ? square.data[batch * square.batch_stride + i * square.row_stride +
                                   j * square.column_stride]
                     : T(i == j);
    }
};

/// With a = Q R, only R needs the slow reduction, and U is Q times the U of R.
template <class Queue, class T>
void decompose_after_qr(Queue& q, const svd_problem<T>& p) {
    const index_t m = p.m;
    const index_t n = p.n;
    std::vector<std::shared_ptr<allocation>> memory;
    const auto scratch = [&](index_t each) {
        const auto bytes = static_cast<std::size_t>(p.batches * each) * sizeof(T);
        return static_cast<T*>(memory.emplace_back(q.allocate(bytes))->data);
    };
    T* const reflectors = scratch(n * m);
    T* const tau = scratch(n);
    T* const r = scratch(n * n);
    factorize(q, qr_problem<T>{p.batches, m, n, p.a, reflectors, tau});
    for_each_index(q, dims<3>{p.batches, n, n}, 1,
                   extend_square<T>{r, n, n, {reflectors, 1, m, n * m}, n, true});

    const index_t columns = p.u_columns;
    T* const inner_u = columns > 0 ? scratch(n * n) : nullptr;
    decompose(q,
              svd_problem<T>{
                  p.batches, n, n, {r, n, 1, n * n}, p.values, columns > 0 ? n : 0, inner_u, p.vh});
    if (columns == 0) return;
    T* const c = scratch(m * columns);
    for_each_index(q, dims<3>{p.batches, m, columns}, 1,
                   extend_square<T>{c, m, columns, {inner_u, n, 1, n * n}, n, false});
    apply_reflections(q, reflection_problem<T>{p.batches,
                                               m,
                                               n,
                                               columns,
                                               reflectors,
                                               n * m,
                                               tau,
                                               {c, columns, 1, m * columns},
                                               p.u,
                                               false});
}

template <class Backend, class T>
void run(const op::eigh&, const basic_stream<Backend>& s, const typed_view<T>& values,
         const typed_view<T>& vectors, const typed_view<const T>& a) {
    const auto from = as_matrices(s, a, 3);
    const auto w = as_flat(s, values);
    const auto v = as_flat(s, vectors);
    decompose(queue_of(s), eigen_problem<T>{from.extent(0), from.extent(1), batch_of(from),
                                            w.elements(), v.elements()});
    w.commit();
    v.commit();
}

template <class Backend, class T>
void run(const op::svd&, const basic_stream<Backend>& s, const typed_view<T>& values,
         const typed_view<T>& u, const typed_view<T>& vh, const typed_view<const T>& a) {
    const auto from = as_matrices(s, a, 3);
    const auto sigma = as_flat(s, values);
    const auto left = as_flat(s, u);
    const auto right = as_flat(s, vh);
    const svd_problem<T> p{from.extent(0),  from.extent(1),   from.extent(2),
                           batch_of(from),  sigma.elements(), u.present() ? u.extent(-1) : 0,
                           left.elements(), right.elements()};
    if (p.m >= 2 * p.n && p.m * p.n >= 1 << 15) {
        decompose_after_qr(queue_of(s), p);
    } else {
        decompose(queue_of(s), p);
    }
    sigma.commit();
    left.commit();
    right.commit();
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(LINALG, eigh);
TESSEL_COMPILED_OP(LINALG, svd);
