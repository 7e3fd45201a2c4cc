// tests/network has the same for the code of sm_80: bfloat16 and float on Tensor Cores.

#include "attention/gpu_gradients.hpp"

#ifdef TESSEL_BACKEND_CUDA
TEST_CASE("attention's gradients are right in each tile of the GPU", "[product]") {
    attention_tests::check_gradient_tiles<ts::half>();
    attention_tests::check_gradient_tiles<float>();
}

TEST_CASE("attention's gradients in half take Tensor Cores, and store no score", "[.trace]") {
    attention_tests::check_gradient_trace<ts::half>(32);
    attention_tests::check_gradient_trace<ts::half>(128);
}
#endif
