// Prints the first GPU's name, or fails with the reason.

#include <cuda_runtime_api.h>

#include <cstdio>

int main() {
    cudaDeviceProp device{};
    if (const cudaError_t status = cudaGetDeviceProperties(&device, 0); status != cudaSuccess) {
        std::fprintf(stderr, "no GPU: %s\n", cudaGetErrorString(status));
        return 1;
    }
    std::printf("%s, sm_%d%d\n", device.name, device.major, device.minor);
}
