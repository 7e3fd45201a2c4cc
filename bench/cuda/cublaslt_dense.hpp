#pragma once

// Raw cuBLASLt at its best: bias and relu fused, every descriptor made beforehand, and the fastest
// of the algorithms that its heuristic offers.

#include "cuda/raw_cuda.hpp"
#include "dense.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <chrono>

namespace bench {

template <class T>
constexpr cudaDataType_t cuda_type = std::is_same_v<T, float>    ? CUDA_R_32F
                                     : std::is_same_v<T, __half> ? CUDA_R_16F
                                                                 : CUDA_R_16BF;

/// cuBLASLt is column-major, so this computes Y' = W'X'. With CUBLAS_OP_T the weights are stored
/// as [n, k], which some kernels prefer.
template <class T>
class cublaslt_dense {
public:
    cublaslt_dense(const dense_problem& p, cublasComputeType_t compute, cublasOperation_t weights)
        : outputs_(p.m * p.n), x_(raw_upload<T>(stream_.get(), p.x)),
          w_(raw_upload<T>(stream_.get(), weights == CUBLAS_OP_N ? p.w : transposed_weights(p))),
          b_(raw_upload<T>(stream_.get(), p.b)), y_(raw_allocate<T>(outputs_)),
          x_layout_(describe(p.k, p.m)),
          w_layout_(weights == CUBLAS_OP_N ? describe(p.n, p.k) : describe(p.k, p.n)),
          y_layout_(describe(p.n, p.m)),
          product_(make_handle(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, compute,
                               CUDA_R_32F)) {
        set(CUBLASLT_MATMUL_DESC_TRANSA, weights);
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, b_.get());
        choose_algorithm();
    }

    void run() const { check(launch(algorithm_)); }
    void wait() const { check(cudaStreamSynchronize(stream_.get())); }
    std::vector<float> result() const { return raw_download(stream_.get(), y_.get(), outputs_); }

private:
    using layout = std::shared_ptr<std::remove_pointer_t<cublasLtMatrixLayout_t>>;
    static constexpr std::size_t workspace_bytes = 32 << 20; // NVIDIA's advice for Hopper

    static floats transposed_weights(const dense_problem& p) {
        floats transposed(p.w.size());
        for (std::int64_t i = 0; i < p.k; ++i) {
            for (std::int64_t j = 0; j < p.n; ++j) transposed[j * p.k + i] = p.w[i * p.n + j];
        }
        return transposed;
    }

    static layout describe(std::int64_t rows, std::int64_t columns) {
        return make_handle(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, cuda_type<T>,
                           rows, columns, rows);
    }

    template <class Value>
    void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
        check(cublasLtMatmulDescSetAttribute(product_.get(), attribute, &value, sizeof value));
    }

    cublasStatus_t launch(const cublasLtMatmulAlgo_t& algorithm) const {
        const float one = 1, zero = 0;
        return cublasLtMatmul(library_.get(), product_.get(), &one, w_.get(), w_layout_.get(),
                              x_.get(), x_layout_.get(), &zero, y_.get(), y_layout_.get(), y_.get(),
                              y_layout_.get(), &algorithm, workspace_.get(), workspace_bytes,
                              stream_.get());
    }

    std::vector<cublasLtMatmulHeuristicResult_t> candidates() const {
        const auto preference =
            make_handle(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
        check(cublasLtMatmulPreferenceSetAttribute(preference.get(),
                                                   CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                   &workspace_bytes, sizeof workspace_bytes));
        std::vector<cublasLtMatmulHeuristicResult_t> found(16);
        int count = 0;
        check(cublasLtMatmulAlgoGetHeuristic(library_.get(), product_.get(), w_layout_.get(),
                                             x_layout_.get(), y_layout_.get(), y_layout_.get(),
                                             preference.get(), static_cast<int>(found.size()),
                                             found.data(), &count));
        found.resize(count);
        return found;
    }

    void choose_algorithm() {
        using clock = std::chrono::steady_clock;
        const int runs = small_sizes() ? 1 : 20;
        auto fastest = clock::duration::max();
        for (const auto& candidate : candidates()) {
            // The first launch loads the kernel, so it is not timed.
            if (launch(candidate.algo) != CUBLAS_STATUS_SUCCESS) continue;
            wait();
            const auto start = clock::now();
            for (int i = 0; i < runs; ++i) check(launch(candidate.algo));
            wait();
            if (const auto elapsed = clock::now() - start; elapsed < fastest) {
                fastest = elapsed;
                algorithm_ = candidate.algo;
            }
        }
        if (fastest == clock::duration::max()) throw std::runtime_error("no algorithm was offered");
    }

    std::shared_ptr<CUstream_st> stream_ = raw_stream();
    std::shared_ptr<cublasLtContext> library_ = make_handle(cublasLtCreate, cublasLtDestroy);
    std::shared_ptr<char> workspace_ = raw_allocate<char>(workspace_bytes);
    std::size_t outputs_;
    std::shared_ptr<T> x_, w_, b_, y_;
    layout x_layout_, w_layout_, y_layout_;
    std::shared_ptr<std::remove_pointer_t<cublasLtMatmulDesc_t>> product_;
    cublasLtMatmulAlgo_t algorithm_{};
};

template <class T>
void add_cublaslt_dense(const group<dense_problem>& to, cublasComputeType_t compute) {
    for (const cublasOperation_t weights : {CUBLAS_OP_N, CUBLAS_OP_T}) {
        to.add(weights == CUBLAS_OP_N ? "cuBLASLt:NN" : "cuBLASLt:TN", [=](const dense_problem& p) {
            const auto layer = std::make_shared<cublaslt_dense<T>>(p, compute, weights);
            return job{.run = [=] { layer->run(); },
                       .wait = [=] { layer->wait(); },
                       .result = [=] { return layer->result(); }};
        });
    }
}

} // namespace bench
