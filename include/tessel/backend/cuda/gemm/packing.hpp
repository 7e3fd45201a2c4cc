// The layout of packed weights. It needs no nvcc, so that a plain C++ file can allocate them.
#pragma once

#include <tessel/backend/cuda/system/queue.hpp>
#include <tessel/backend/shared/gemm.hpp>

namespace tessel::detail::gpu::inline TESSEL_BUILD {

/// Pads a row to a multiple of 16 bytes, as cuBLAS's Tensor Core kernels need aligned rows.
template <class T>
index_t padded(index_t length) {
    return round_up(length, 16 / sizeof(T));
}

/// Packed weights are column-major, so that k is contiguous in both operands.
template <class T>
matrix<T> packed_matrix(T* data, index_t k) {
    return {data, 1, padded<T>(k), 0};
}

template <class T>
index_t packed_size(const queue&, index_t k, index_t n) {
    return padded<T>(k) * n;
}

} // namespace tessel::detail::gpu::inline TESSEL_BUILD
