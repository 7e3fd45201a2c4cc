// A GEMM in cuBLAS's terms: column-major, D = epilogue(alpha op(A) op(B) + beta D).
#pragma once

#include <tessel/backend/cuda/system/check.hpp>
#include <tessel/core/element.hpp>

#include <cublasLt.h>
#include <cublas_v2.h>

#include <compare>
#include <cstdint>

namespace tessel::detail::gpu {

inline void check_status(const char* op, cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    cudaGetLastError();
    if (status == CUBLAS_STATUS_ALLOC_FAILED) fail<out_of_memory>(op, "cuBLAS is out of memory");
    fail<device_error>(op, "cuBLAS reports ", cublasGetStatusName(status));
}

/// Whether cuBLAS accepted the call. It has two status codes for "no algorithm", which both give
/// false. Any other failure is thrown.
inline bool accepted(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
        return false;
    check_status("product", status);
    return true;
}

template <class T>
inline constexpr cudaDataType_t data_type = std::same_as<T, double>  ? CUDA_R_64F
                                            : std::same_as<T, float> ? CUDA_R_32F
                                            : std::same_as<T, half>  ? CUDA_R_16F
                                                                     : CUDA_R_16BF;

struct blas_layout {
    bool transposed = false;
    index_t leading = 1;
    index_t batch_stride = 0;
    std::uint32_t alignment = 0; // of every matrix in the batch, in bytes

    auto operator<=>(const blas_layout&) const = default;
};

/// Everything that the choice of an algorithm depends on. It is the key of the plan cache.
struct blas_shape {
    cudaDataType_t input_type;
    cudaDataType_t output_type;
    cublasComputeType_t compute;
    cublasLtEpilogue_t epilogue;
    index_t batches, m, n, k;
    blas_layout a, b, d;

    auto operator<=>(const blas_shape&) const = default;
};

struct blas_call {
    blas_shape shape;
    const void* a;
    const void* b;
    void* d;
    const void* bias; // null unless the epilogue adds it
    double alpha;
    double beta;
};

/// Alpha or beta in the type that the call computes in.
class blas_scalar {
public:
    blas_scalar(const blas_shape& shape, double value)
        : wide_(value), narrow_(static_cast<float>(value)),
          is_wide_(shape.compute == CUBLAS_COMPUTE_64F) {}

    const void* address() const { return is_wide_ ? static_cast<const void*>(&wide_) : &narrow_; }

private:
    double wide_;
    float narrow_;
    bool is_wide_;
};

} // namespace tessel::detail::gpu
