# Hidden cases that need a simulator: for its trace, or for a device with little memory.

foreach(group attention convolution cuda language ndarray nn onnx quantized)
    tessel_add_test(${group}/trace BACKEND cuda SIMULATOR_ONLY COMMAND test_${group}_cuda "[trace]"
        ENVIRONMENT "GPUSIM_TRACE=${CMAKE_CURRENT_BINARY_DIR}/${group}.trace")
endforeach()

# The row kernels choose their grids by the number of multiprocessors, so this takes an H100's.
tessel_add_test(ops/trace BACKEND cuda SIMULATOR_ONLY COMMAND test_ops_cuda "[trace]"
    ENVIRONMENT "GPUSIM_TRACE=${CMAKE_CURRENT_BINARY_DIR}/ops.trace" GPUSIM_SMS=0)

tessel_add_test(runtime/small-device BACKEND cuda SIMULATOR_ONLY
    COMMAND test_runtime_cuda "[small-device]" ENVIRONMENT GPUSIM_MEMORY_MB=4)
