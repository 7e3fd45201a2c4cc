#pragma once

// The little that the peers need of the CUDA runtime, owing nothing to tessel.

#include <cublasLt.h>
#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace bench {

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasLtGetStatusString(status));
}

/// Calls `create(&handle, arguments...)`, and `destroy` when the last copy of the result goes.
template <class Object, class Status, class... Parameters, class... Arguments>
std::shared_ptr<Object> make_handle(Status (*create)(Object**, Parameters...),
                                    Status (*destroy)(Object*), Arguments... arguments) {
    Object* handle = nullptr;
    check(create(&handle, arguments...));
    return {handle, destroy};
}

inline std::shared_ptr<CUstream_st> raw_stream() {
    return make_handle(cudaStreamCreateWithFlags, cudaStreamDestroy, cudaStreamNonBlocking);
}

template <class T>
std::shared_ptr<T> raw_allocate(std::size_t count) {
    T* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(T)));
    return {memory, cudaFree};
}

/// Converts the values to `T` and copies them to the device.
template <class T, class Values>
std::shared_ptr<T> raw_upload(cudaStream_t stream, const Values& values) {
    const std::vector<T> host(values.begin(), values.end());
    auto memory = raw_allocate<T>(host.size());
    check(cudaMemcpyAsync(memory.get(), host.data(), host.size() * sizeof(T),
                          cudaMemcpyHostToDevice, stream));
    check(cudaStreamSynchronize(stream));
    return memory;
}

template <class T>
std::vector<float> raw_download(cudaStream_t stream, const T* memory, std::size_t count) {
    std::vector<T> host(count);
    check(cudaMemcpyAsync(host.data(), memory, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    return {host.begin(), host.end()};
}

} // namespace bench
