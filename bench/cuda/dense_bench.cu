#include "cuda/cublaslt_dense.hpp"
#include "dense.hpp"

#include <tessel/tessel.hpp>

namespace bench {
namespace {

namespace ts = tessel;

// Inputs, bias and output all have type T, as they do for the peers.
template <class T, class... Options>
void add_tessel_dense(const group<dense_problem>& to, Options... options) {
    to.add("tessel", [=](const dense_problem& p) {
        const auto s = std::make_shared<ts::stream>();
        const auto x = share(ts::cast<T>(*s, ts::upload(*s, p.x, {p.m, p.k})));
        const auto w = ts::cast<T>(*s, ts::upload(*s, p.w, {p.k, p.n}));
        const auto packed = share(ts::pack(*s, w));
        const auto b = share(ts::cast<T>(*s, ts::upload(*s, p.b, {p.n})));
        const auto y = share(ts::tensor<T, 2>(*s, {p.m, p.n}));
        return job{.run = [=] { ts::dense(*s, *y, *x, *packed, *b, ts::relu{}, options...); },
                   .wait = [=] { s->synchronize(); },
                   .result = [=]() -> std::vector<float> {
                       return ts::download(*s, ts::cast<float>(*s, *y));
                   }};
    });
}

template <class T, class RawT, class... Options>
void add_group(const group<dense_problem>& to, cublasComputeType_t compute, Options... options) {
    add_dense_cases(to);
    add_tessel_dense<T>(to, options...);
    add_cublaslt_dense<RawT>(to, compute);
}

const registration added([] {
    add_group<float, float>({"dense-f32", 1e-4}, CUBLAS_COMPUTE_32F);
    add_group<float, float>({"dense-tf32", 4e-3}, CUBLAS_COMPUTE_32F_FAST_TF32,
                            ts::product_options{.tf32 = true});
    add_group<ts::half, __half>({"dense-f16", 4e-3}, CUBLAS_COMPUTE_32F);
    add_group<ts::bfloat16, __nv_bfloat16>({"dense-bf16", 3e-2}, CUBLAS_COMPUTE_32F);
});

} // namespace
} // namespace bench
