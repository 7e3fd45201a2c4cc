# ONNX's conformance cases, which are not part of the project, and the examples for ONNX models.

set(models "${CMAKE_CURRENT_SOURCE_DIR}/data/onnx")

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(onnx_conformance ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/onnx_conformance.cpp")
    target_compile_options(onnx_conformance_${backend} PRIVATE -O0)
endforeach()

foreach(backend cpu cuda)
    set(on BACKEND ${backend} COMMAND)
    tessel_add_test(onnx/conformance ${on} onnx_conformance_${backend})
    tessel_add_test(run_onnx/describe ${on} run_onnx_${backend} "${models}/encoder.onnx"
        OUTPUT "^input  mask: bool .mask0, mask1.$")
    set(written "${CMAKE_CURRENT_BINARY_DIR}/run_onnx_${backend}")
    tessel_add_test(run_onnx ${on} run_onnx_${backend} "${models}/resnet.onnx"
        --inputs "${models}/image.safetensors" --outputs "${written}_outputs.npz"
        --gradients "${written}_gradients.safetensors" --repeat 2 --profile OUTPUT "^median .* ms$")
    tessel_add_test(label_image ${on} label_image_${backend} "${models}/resnet.onnx"
        "${CMAKE_CURRENT_LIST_DIR}/rings.png" --size 16 OUTPUT "^ *[0-9.]+%  class [0-9]$")
endforeach()

tessel_add_test(run_onnx/wrong-input BACKEND cpu STATUS 1 OUTPUT "expected the input x: float32"
    COMMAND run_onnx_cpu "${models}/recurrent.onnx" --inputs "${models}/image.safetensors")
