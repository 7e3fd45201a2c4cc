// GEMM with FP8 or int8 operands, for the cases that cuBLASLt supports. In all others the caller
// converts the operands to a wider type.
#pragma once

#include <tessel/backend/cuda/gemm/gemm.cuh>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Whether the 8-bit Tensor Core kernels can read the matrix in place. They need a particular
/// orientation, and rows that start on multiples of 16 bytes.
inline bool suits_bytes(const std::optional<blas_layout>& layout, bool transposed) {
    return layout && layout->transposed == transposed && layout->alignment == 16 &&
           layout->leading % 16 == 0;
}

/// Queues the GEMM as one cuBLASLt call, or does nothing and returns false. The result must not be
/// empty.
template <class In, class Out, class Bias, class Activation>
bool try_gemm_8bit(queue& q, const gemm_problem<In, Out, Bias>& p, const Activation& activation) {
    const auto epilogue = fused_epilogue(p, activation);
    // cuBLASLt's limits: with FP8 the bias must be 16-bit, and int8 has no epilogue at all. It
    // cannot multiply e5m2 by e5m2, and both operands have the same type here.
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
