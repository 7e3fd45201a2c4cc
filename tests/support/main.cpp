// The tests' entry point. Where the hardware is missing, the run is skipped and not passed.

#include "processor.hpp"

#ifdef TESSEL_BACKEND_CUDA
#include <cuda_runtime_api.h>
#endif

#include <cstdio>
#include <cstdlib>

int run_catch_session(int argc, char** argv);

int main(int argc, char** argv) {
    if (lacks_requested_isa()) return exit_skipped;
#ifdef TESSEL_BACKEND_CUDA
    int devices = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&devices); devices == 0) {
        std::printf("skipped: no GPU: %s\n", cudaGetErrorString(status));
        return exit_skipped;
    }
#endif
    // Catch2 2 returns the number of failures, which could be mistaken for a skip.
    return run_catch_session(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
