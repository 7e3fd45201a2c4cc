// The kernels for attention and quantised weights have code of their own from sm_80 on. They are
// tested here because this is the one group that every preset compiles for both sm_75 and sm_80.

#include "support/networks.hpp"

#ifdef TESSEL_CUDA_KERNELS
#include "quantized/weights.hpp"
#include "support/attention.hpp"
#include "support/trace.hpp"

namespace {

bool has_ampere_kernels(const ts::stream& s) { return fuses_on_gpu<ts::bfloat16>(s); }

} // namespace

TEST_CASE("attention in bfloat16 and TF32 is right in each tile", "[product]") {
    check_attention_tiles<ts::bfloat16, ts::bfloat16>();
    check_attention_tiles<float, float, ts::half>(/*tf32=*/true);
}

TEST_CASE("attention in float keeps float's accuracy, and its infinities", "[product]") {
    check_attention_tiles<float, float>();
    const ts::stream s;
    const auto q = ts::upload(s, std::vector{0.1F, 0.3F}, {1, 1, 1, 2});
    const auto k = ts::upload(s, std::vector<float>{-inf, 1.0F, 0.7F, 1.0F}, {1, 1, 2, 2});
    const auto v = ts::upload(s, std::vector<float>{5.0F, 5.0F, 0.9F, inf}, {1, 1, 2, 2});
    auto y = ts::zeros<float>(s, q.shape());
    ts::causal_attention(s, y, q, k, v);
    check_close(fetch(s, y), {0.9F, inf}, {1e-6});
}

TEST_CASE("attention reduces float to TF32 only on request", "[product]") {
    const ts::stream s;
    const float fine = 1 + 0x1p-12F;
    const auto x = ts::upload(s, std::vector<float>(64, fine), {1, 1, 8, 8});
    for (const bool tf32 : {false, true}) {
        auto y = ts::zeros<float>(s, x.shape());
        ts::causal_attention(s, y, x, x, x, {.tf32 = tf32});
        check_close(fetch(s, y), std::vector<double>(64, tf32 && has_ampere_kernels(s) ? 1 : fine),
                    {1e-6});
    }
}

// The height of the bands, and how the warps divide the depth, follow from how many thread blocks
// the shape makes. These reach each choice on a simulator's four multiprocessors.
TEST_CASE("a product with quantised weights is right in each way of tiling it", "[product]") {
    constexpr index_t shapes[][3] = {{120, 200, 290}, {250, 70, 520}, {64, 300, 40},
                                     {50, 130, 300},  {150, 65, 33},  {16, 1100, 200},
                                     {30, 160, 600},  {1, 300, 70}};
    const ts::stream s;
    dice d(680);
    int round = 0;
    for (const auto& [m, k, n] : shapes) {
        for (const int bits : {4, 8}) {
            const auto w = ts::quantize(s, random_matrix(s, d, {k, n}), {bits, 32 << round++ % 3});
            const operand<float, 2> x(s, d, {m, k}, rows_of_bytes(d, m, k));
            const operand<float, 2> y(s, d, {m, n});
            ts::dense(s, y.view, x.view, w);
            INFO("round " << round);
            check_close(y.result(),
                        plain_product(x.values, fetch(s, ts::dequantize(s, w)), m, k, n),
                        {1e-6 * std::sqrt(k + 1.0), 1e-6 + rounding<float>});
        }
    }
}

TEST_CASE("TF32 and the widest heads take Tensor Cores, without bank conflicts", "[.trace]") {
    const ts::stream s;
    if (!has_ampere_kernels(s)) return;
    const auto check_prompt = [&](auto element, index_t size) {
        const auto q = ts::zeros<decltype(element)>(s, {1, 9, 128, size});
        auto y = ts::zeros<decltype(element)>(s, q.shape());
        const trace seen(s, [&] { ts::causal_attention(s, y, q, q, q, {.tf32 = true}); });
        INFO(seen.text());
        CHECK(seen.counter("tensor_core_flops") >= 2.0 * 9 * 128 * 128 * static_cast<double>(size));
        CHECK(seen.counter("shared_conflicts") + seen.counter("local_bytes") == 0);
    };
    check_prompt(float{}, 64);
    check_prompt(float{}, 256);
    check_prompt(ts::bfloat16{}, 128);
    check_prompt(ts::bfloat16{}, 256);
}

TEST_CASE("a prompt takes few instructions for each mma, and no bank conflicts", "[.trace]") {
    const ts::stream s;
    constexpr index_t m = 128, k = 2048, n = 768;
    for (const int bits : {4, 8}) {
        const auto w = ts::quantize(s, ts::zeros<float>(s, {k, n}), {.bits = bits});
        const auto x = ts::zeros<float>(s, {m, k});
        ts::tensor<float, 2> y(s, {m, n});
        const trace seen(s, [&] { ts::dense(s, y, x, w); });
        INFO(seen.text());
        CHECK(seen.launches() == 2);
        CHECK(seen.total("tensor_core_flops") == 2.0 * m * k * n);
        // These are instructions of PTX, with those that quantise x and write y.
        // One mma of sm_80 takes four on sm_75, where each copy is also a load and a store.
        CHECK(seen.total("warp_instructions") <
              (has_ampere_kernels(s) ? 22 : 29) * static_cast<double>(m * k * n) / (16 * 8 * 32));
        CHECK(seen.total("shared_conflicts") + seen.total("local_bytes") == 0);
    }
}
#endif
