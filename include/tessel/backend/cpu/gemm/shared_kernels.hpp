// Lets the compiled library's other families use the dense family's GEMM kernels, which would take
// each of them half a minute to compile again. Every path to a kernel goes through these functions.
#pragma once

#include <tessel/backend/cpu/gemm/gemm.hpp>

#if defined(TESSEL_IMPLEMENTATION) && TESSEL_COMPILES(DENSE) && !defined(TESSEL_BACKEND_CUDA)

namespace tessel::detail::host::inline TESSEL_BUILD {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TESSEL_SHARE_GEMM(In)                                                                      \
    TESSEL_EXTERN_DENSE template const microkernel<float>& multiply_add_microkernel<In>();         \
    TESSEL_EXTERN_DENSE template const microkernel<float>& microkernel_for_packed<In>();           \
    TESSEL_EXTERN_DENSE template const microkernel<float>& choose_microkernel(                     \
        const gemm_operands<In>&, bool);                                                           \
    TESSEL_EXTERN_DENSE template finish_fn finish_for<float, In>(const any_activation&)
// NOLINTEND(bugprone-macro-parentheses)

TESSEL_SHARE_GEMM(float);
TESSEL_SHARE_GEMM(half);
TESSEL_SHARE_GEMM(bfloat16);
#undef TESSEL_SHARE_GEMM

} // namespace tessel::detail::host::inline TESSEL_BUILD

#endif
