#include "cuda/cublaslt_dense.hpp"
#include "dense.hpp"

#include <tessel/io/product_tuner.hpp>
#include <tessel/tessel.hpp>

namespace bench {
namespace {

namespace ts = tessel;

// Inputs, bias and output all have type T, as they do for the peers.
template <class T, class... Options>
void add_tessel_dense(const group<dense_problem>& to, const char* name, bool tuned,
                      Options... options) {
    to.add(name, [=](const dense_problem& p) {
        const auto s = std::make_shared<ts::stream>();
        const auto tuner = tuned ? std::make_shared<ts::product_tuner<>>(*s) : nullptr;
        const auto x = share(ts::cast<T>(*s, ts::upload(*s, p.x, {p.m, p.k})));
        const auto w = ts::cast<T>(*s, ts::upload(*s, p.w, {p.k, p.n}));
        const auto packed = share(ts::pack(*s, w));
        const auto b = share(ts::cast<T>(*s, ts::upload(*s, p.b, {p.n})));
        const auto y = share(ts::tensor<T, 2>(*s, {p.m, p.n}));
        const auto run = [=, kept = tuner] {
            ts::dense(*s, *y, *x, *packed, *b, ts::relu{}, options...);
        };
        run(); // the one that tunes
        return job{.run = run,
                   .wait = [=] { s->synchronize(); },
                   .result = [=]() -> std::vector<float> {
                       return ts::download(*s, ts::cast<float>(*s, *y));
                   }};
    });
}

template <class T, class RawT, class... Options>
void add_group(const group<dense_problem>& to, cublasComputeType_t compute, Options... options) {
    add_dense_cases(to);
    add_tessel_dense<T>(to, "tessel", false, options...);
    add_cublaslt_dense<RawT>(to, compute);
}

void add_tuned_group(const group<dense_problem>& to) {
    for (const std::int64_t full : {2048, 4096}) {
        const std::int64_t n = small_sizes() ? full / 128 : full;
        const std::string side = std::to_string(n);
        to.add_case(side + 'x' + side + 'x' + side, flops(2.0 * static_cast<double>(n * n * n)), n,
                    n, n);
    }
    add_tessel_dense<ts::bfloat16>(to, "tessel", true);
    add_tessel_dense<ts::bfloat16>(to, "untuned", false);
    add_cublaslt_dense<__nv_bfloat16>(to, CUBLAS_COMPUTE_32F);
}

const registration added([] {
    add_tuned_group({"dense-bf16-tuned", 3e-2});
    add_group<float, float>({"dense-f32", 1e-4}, CUBLAS_COMPUTE_32F);
    add_group<float, float>({"dense-tf32", 4e-3}, CUBLAS_COMPUTE_32F_FAST_TF32,
                            ts::product_options{.tf32 = true});
    add_group<ts::half, __half>({"dense-f16", 4e-3}, CUBLAS_COMPUTE_32F);
    add_group<ts::bfloat16, __nv_bfloat16>({"dense-bf16", 3e-2}, CUBLAS_COMPUTE_32F);
});

} // namespace
} // namespace bench
