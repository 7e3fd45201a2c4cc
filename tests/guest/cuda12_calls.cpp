// The calls whose structures changed in CUDA 13, for code from nvcc 12 that is linked with that
// runtime, as a simulator requires. `./dev matrix` renames the calls in its object files.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstring>

extern "C" {

// The members that the library reads come first in both versions, and 13's structure is smaller.
cudaError_t cuda12_device_properties(cudaDeviceProp* properties, int device) {
    return cudaGetDeviceProperties(properties, device);
}

cudaError_t cuda12_pointer_attributes(void* attributes, const void* pointer) {
    cudaPointerAttributes longer{};
    const cudaError_t status = cudaPointerGetAttributes(&longer, pointer);
    std::memcpy(attributes, &longer, offsetof(cudaPointerAttributes, hostPointer) + sizeof(void*));
    return status;
}
}
