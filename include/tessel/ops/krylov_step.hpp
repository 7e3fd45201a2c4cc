// One step of an iterative solver. Only the solvers of <tessel/sparse.hpp> call it, and they see to
// it that the rows which a step names exist.
#pragma once

#include <tessel/backend/cpu/sparse/krylov.hpp>
#include <tessel/ops/detail/gmres_steps.hpp>
#include <tessel/ops/sparse_product.hpp>
#ifdef TESSEL_CUDA_KERNELS
#include <tessel/backend/cuda/sparse/krylov.cuh>
#endif

namespace tessel::op {

/// It updates both outputs in place. Given a matrix, `cg_curvature` first computes q = A p.
struct krylov_step {
    static constexpr const char* name = "krylov_step";
    static constexpr std::array outputs{operand("vectors").of_rank(2),
                                        operand("scalars").of_rank(1)};
    static constexpr std::array inputs{operand("values").optional(), operand("offsets").optional(),
                                       operand("indices").optional()};
    using types = type_list<float, double>;
    template <class T>
    using signatures = type_list<signature<T, double, T, std::int32_t, std::int32_t>>;

    detail::krylov::step kind;
    detail::krylov::arguments with = {};

    static void validate(const spec& vectors, const spec& scalars, const spec& values,
                         const spec& offsets, const spec& indices) {
        if (!vectors.is_contiguous() || vectors.extent(1) % detail::krylov::padding != 0 ||
            scalars.bytes() < index_t{sizeof(detail::krylov::state)} || !values.is_contiguous())
            fail(name, vectors.shape(), " and ", scalars.shape(), " are not a solver's workspace");
        if (values.present())
            detail::check_csr_operands(name, offsets.count - 1, values, offsets, indices);
    }

    bool operator==(const krylov_step&) const = default;
};

} // namespace tessel::op

namespace tessel::detail::inline TESSEL_BUILD {

template <class Backend, std::floating_point T>
void run(const op::krylov_step& op, const basic_stream<Backend>& s, const typed_view<T>& vectors,
         const typed_view<double>& scalars, const typed_view<const T>& values,
         const typed_view<const std::int32_t>& offsets,
         const typed_view<const std::int32_t>& indices) {
    using krylov::step;
    const krylov::workspace<T> w{vectors.elements(), vectors.stride(0), vectors.extent(1),
                                 reinterpret_cast<krylov::state*>(scalars.data)};
    const auto launch = [&](auto chosen) {
        static_cast<krylov::arguments&>(chosen) = op.with;
        run_krylov_step(queue_of(s), w, chosen);
    };
    if (op.kind == step::cg_curvature && values.present()) {
        const index_t n = offsets.count - 1;
        const csr_product<T> product{
            {n, n, values.count, offsets.elements(), indices.elements(), values.elements()},
            w.vectors + krylov::row::q * w.stride,
            w.vectors + krylov::row::p * w.stride};
        return multiply_and_dot(queue_of(s), product, w, krylov::cg_curvature<T>{});
    }
    switch (op.kind) {
    case step::residual: return launch(krylov::residual<T>{});
    case step::scale: return launch(krylov::scale<T>{});
    case step::advance: return launch(krylov::advance<T>{});
    case step::cg_weight: return launch(krylov::cg_weight<T>{});
    case step::cg_direction: return launch(krylov::cg_direction<T>{});
    case step::cg_curvature: return launch(krylov::cg_curvature<T>{});
    case step::cg_update: return launch(krylov::cg_update<T>{});
    case step::bicgstab_direction: return launch(krylov::bicgstab_direction<T>{});
    case step::bicgstab_curvature: return launch(krylov::bicgstab_curvature<T>{});
    case step::bicgstab_half: return launch(krylov::bicgstab_half<T>{});
    case step::bicgstab_omega: return launch(krylov::bicgstab_omega<T>{});
    case step::bicgstab_update: return launch(krylov::bicgstab_update<T>{});
    case step::gmres_normalize: return launch(krylov::gmres_normalize<T>{});
    case step::gmres_project: return launch(krylov::gmres_project<T>{});
    case step::gmres_solve: return launch(krylov::gmres_solve<T>{});
    case step::gmres_combine: return launch(krylov::gmres_combine<T>{});
    }
}

} // namespace tessel::detail::inline TESSEL_BUILD

TESSEL_COMPILED_OP(SPARSE, krylov_step);
