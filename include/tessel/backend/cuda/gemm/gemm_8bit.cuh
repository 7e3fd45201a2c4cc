// Products of FP8 or int8 factors, as far as cuBLASLt has them.
#pragma once

#include <tessel/backend/cuda/gemm/gemm.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Whether the Tensor Cores for bytes can take the matrix as it lies.
inline bool suits_bytes(const std::optional<blas_layout>& layout, bool transposed) {
    return layout && layout->transposed == transposed && layout->alignment == 16 &&
           layout->leading % 16 == 0;
}

/// Computes a product whose result is not empty in one call, or does nothing and gives false.
template <class In, class Out, class Bias, class Activation>
bool try_gemm_8bit(queue& q, const gemm_problem<In, Out, Bias>& p, const Activation&) {
    const auto epilogue = fused_epilogue<Activation>(p);
    // With FP8 a bias has 16 bits; int8 has no epilogue at all; e5m2 needs an e4m3 partner.
    const bool offered = std::same_as<In, float8_e4m3> ? std::is_void_v<Bias> || narrow_float<Out>
                                                       : std::same_as<In, std::int8_t> &&
                                                             std::same_as<Out, float> &&
                                                             epilogue == CUBLASLT_EPILOGUE_DEFAULT;
    if (!epilogue || !offered || (float8<In> && q.context().major_version < 8)) return false;

    const auto x = blas_layout_of(p.a, 1, p.m, p.k);
    const auto w = blas_layout_of(p.b, 1, p.k, p.n);
    const auto y = blas_layout_of(p.c, 1, p.m, p.n);
    if (p.k == 0 || p.k % 16 != 0 || p.n % 16 != 0 || p.m > INT_MAX || !suits_bytes(x, false) ||
        !suits_bytes(w, true) || !suits_bytes(y, false)) {
        return false;
    }
    const blas_shape shape{float8<In> ? CUDA_R_8F_E4M3 : CUDA_R_8I,
                           data_type<Out>,
                           CUBLAS_COMPUTE_32F,
                           *epilogue,
                           1,
                           p.n,
                           p.m,
                           p.k,
                           *w,
                           *x,
                           *y};
    return stream_blas::of<In>(q).try_lt(
        q, {shape, p.b.data, p.a.data, p.c.data, p.bias.data, p.alpha, 0});
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
