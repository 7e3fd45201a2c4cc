// What shared_kernels.hpp does for float, for the factorisations in double.
#pragma once

#include <tessel/backend/cpu/gemm/shared_kernels.hpp>

#if defined(TESSEL_IMPLEMENTATION) && TESSEL_COMPILES(DENSE) && !defined(TESSEL_BACKEND_CUDA)

namespace tessel::detail::host::inline TESSEL_BUILD {

TESSEL_EXTERN_DENSE template const microkernel<double>& multiply_add_microkernel<double>();

} // namespace tessel::detail::host::inline TESSEL_BUILD

#endif
