# Fused networks on each generation of Tensor Cores, and the example that trains one.

# PTX for sm_75 has neither bfloat16 nor cp.async, so these tests get that for sm_80 beside it.
if(TARGET test_network_cuda AND CMAKE_CUDA_ARCHITECTURES STREQUAL "75-virtual")
    set_property(TARGET test_network_cuda APPEND PROPERTY CUDA_ARCHITECTURES 80-virtual)
endif()

set(simulated BACKEND cuda SIMULATOR_ONLY COMMAND test_network_cuda)
tessel_add_test(network/a100 ${simulated} "[product]" ENVIRONMENT GPUSIM_DEVICE=a100)
foreach(device t4 h100)
    tessel_add_test(network/trace-${device} ${simulated} "[trace]" ENVIRONMENT GPUSIM_DEVICE=${device}
        "GPUSIM_TRACE=${CMAKE_CURRENT_BINARY_DIR}/network-${device}.trace")
endforeach()

# The picture's mean colour alone would give 11 dB.
foreach(backend cpu cuda)
    tessel_add_test(fit_image BACKEND ${backend} COMMAND fit_image_${backend}
        "${CMAKE_CURRENT_SOURCE_DIR}/programs/rings.png" "${CMAKE_CURRENT_BINARY_DIR}/rings_${backend}.png"
        --steps 100 --batch 256 --width 32 OUTPUT "^PSNR (2[5-9]|[3-5][0-9])\\.")
endforeach()
