#include "cuda/cublaslt_dense.hpp"
#include "tessel_quantized.hpp"

namespace bench {
namespace {

/// The same weights in bfloat16. One copy serves all layers, which can only help the peer.
job cublaslt_bf16(const quantized_problem& p, cublasOperation_t weights) {
    dense_problem plain(p.m, p.k, p.n);
    plain.x = p.x;
    std::fill(plain.b.begin(), plain.b.end(), 0.0F);
    for (std::int64_t j = 0; j < p.n; ++j) {
        for (std::int64_t i = 0; i < p.k; ++i) plain.w[i * p.n + j] = p.w[j * p.k + i];
    }
    const auto layer =
        std::make_shared<cublaslt_dense<__nv_bfloat16>>(plain, CUBLAS_COMPUTE_32F, weights);
    return {.run =
                [=, layers = p.layers] {
                    for (std::int64_t i = 0; i < layers; ++i) layer->run();
                },
            .wait = [=] { layer->wait(); },
            .result = [=] { return layer->result(); }};
}

const registration added([] {
    add_quantized_cases(4, {{1, 8192, 8192, 8}, {16, 4096, 4096, 32}, {512, 4096, 4096, 1}});
    add_quantized_cases(8, {{1, 4096, 4096, 16}});
    quantized.add("tessel", tessel_quantized<tessel::bfloat16, tessel::relu>);
    quantized.add("cuBLASLt-bf16:NN", [](const auto& p) { return cublaslt_bf16(p, CUBLAS_OP_N); });
    quantized.add("cuBLASLt-bf16:TN", [](const auto& p) { return cublaslt_bf16(p, CUBLAS_OP_T); });
});

} // namespace
} // namespace bench
