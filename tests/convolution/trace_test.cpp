// What a simulator sees the GPU's convolutions do. tests/network has the same for bfloat16.

#include "support/exact_conv.hpp"

#ifdef TESSEL_BACKEND_CUDA
#ifdef TESSEL_TEST_CUDNN
#include <tessel/cudnn.hpp>
#endif

TEST_CASE("each pass in half runs on Tensor Cores, without bank conflicts", "[.trace]") {
    check_implicit_gemm_trace<ts::half>();
}

TEST_CASE("a residual layer in half is one kernel, which stores only its result", "[.trace]") {
    const exact_conv<ts::half> c{{}, {.in = 16, .out = 32, .size = 16}};
    const trace seen(c.s, [&] { c.residual(ts::silu{}); });
    INFO(seen.text());
    CHECK(seen.launches() == 1);
    CHECK(seen.counter("global_store_bytes") == 2.0 * 32 * 16 * 16);
    CHECK(seen.counter("coalescing") > 0.95);
}

TEST_CASE("a strided convolution's input gradient multiplies no inserted zeros", "[.trace]") {
    const exact_conv<ts::half> c{{}, {.in = 32, .out = 32, .size = 32, .stride = 2}};
    const trace seen(c.s, [&] { c.input_gradient(); });
    INFO(seen.text());
    CHECK(seen.total("tensor_core_flops") == c.l.flops());
}

TEST_CASE("each pass of a 1x1 convolution is one call of cuBLASLt", "[.trace]") {
    const exact_conv<ts::half> c{{}, {.in = 16, .out = 24, .size = 8, .kernel = 1}};
    const trace seen(c.s, [&] {
        c.forward();
        c.input_gradient();
        c.weight_gradient();
    });
    INFO(seen.text());
    CHECK(seen.count("library") == 3);
    CHECK(seen.launches() == 3);
}

TEST_CASE("im2col takes 1 MiB for each multiprocessor at a time", "[.trace]") {
    const exact_conv<float> c{{}, {.in = 4, .out = 1, .size = 74, .kernel = 7}};
    const trace seen(c.s, [&] { c.forward(); });
    INFO(seen.text());
    const index_t patch_bytes = index_t{74} * 74 * 7 * 7 * 4 * 4;
    CHECK(seen.count("library") ==
          ts::detail::ceil_div(patch_bytes, index_t{ts::devices()[0].processors} << 20));
    CHECK(seen.count("library") > 1);
}

TEST_CASE("a depthwise convolution takes few instructions, and no local memory", "[.trace]") {
    const exact_conv<ts::half> c{{}, {.in = 1, .out = 1, .size = 16, .groups = 64}};
    const trace seen(c.s, [&] {
        c.forward();
        c.weight_gradient();
    });
    INFO(seen.text());
    CHECK(seen.total("local_bytes") == 0);
    CHECK(seen.total("warp_instructions") < 10 * c.l.flops() / 32); // for each multiply-add
}

#ifdef TESSEL_TEST_CUDNN
TEST_CASE("cuDNN takes the three passes, and fuses a bias, an addend and ReLU", "[.trace]") {
    const bool before = ts::use_cudnn(true);
    const exact_conv<float> c{{}, {.in = 8, .out = 8, .size = 6}};
    const trace seen(c.s, [&] {
        c.residual(ts::relu{});
        c.input_gradient();
        c.weight_gradient();
    });
    ts::use_cudnn(before);
    INFO(seen.text());
    for (const char* call : {"cudnnConvolutionBiasActivationForward",
                             "cudnnConvolutionBackwardData", "cudnnConvolutionBackwardFilter"})
        check_mentions(seen.text(), {call});
    CHECK(seen.launches() == 4); // One kernel adds to dw.
    CHECK(seen.waits() + seen.count("alloc") == 0);
}
#endif
#endif
