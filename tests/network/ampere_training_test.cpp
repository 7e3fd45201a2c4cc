// The code for sm_80 in convolutions and in attention's backward pass. It is tested here because
// this is the one group that every preset compiles for both sm_75 and sm_80.

#include "support/networks.hpp"

#ifdef TESSEL_CUDA_KERNELS
#include "attention/gpu_gradients.hpp"
#include "support/exact_conv.hpp"

TEST_CASE("attention's gradients in bfloat16 and TF32 are right in each tile", "[product]") {
    attention_tests::check_gradient_tiles<ts::bfloat16>();
    attention_tests::check_gradient_tiles<float>();
}

TEST_CASE("attention's gradients in bfloat16 and TF32 take Tensor Cores", "[.trace]") {
    if (!fuses_on_gpu<ts::bfloat16>({})) return;
    attention_tests::check_gradient_trace<ts::bfloat16>(32);
    attention_tests::check_gradient_trace<float>(64);
}

TEST_CASE("each method of convolution gives the exact sums in bfloat16") {
    check_gpu_methods<ts::bfloat16>();
}

TEST_CASE("each pass of a convolution in bfloat16 runs on Tensor Cores", "[.trace]") {
    if (fuses_on_gpu<ts::bfloat16>({})) check_implicit_gemm_trace<ts::bfloat16>();
}
#endif
