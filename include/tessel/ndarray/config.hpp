// How the arrays are built. Their code is not templates: the headers of this folder declare it, and
// those of impl/ define it, either inline or once in the compiled library.
#pragma once

#include <tessel/core/config.hpp>

// Arrays work on the default back end. The namespace lets files with different defaults be linked.
#ifdef TESSEL_BACKEND_CUDA
#define TESSEL_ARRAYS cuda_arrays
#else
#define TESSEL_ARRAYS cpu_arrays
#endif
