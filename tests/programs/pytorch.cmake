# Ops and their gradients against PyTorch's. Each script is skipped if python3 lacks it.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR NOT TESSEL_USE_COMPILED)
    message(STATUS "tessel: no comparisons with PyTorch: they need a native python3 and the "
        "compiled library")
    return()
endif()

function(compare_with_pytorch name script program rounds_cpu rounds_cuda)
    foreach(backend IN LISTS TESSEL_BACKENDS)
        tessel_add_program(${program} ${backend} WITHOUT_KERNELS
            "${CMAKE_CURRENT_LIST_DIR}/${program}.cpp")
        target_compile_options(${program}_${backend} PRIVATE -O0)
        tessel_add_test(${name}/pytorch BACKEND ${backend} LAUNCH_LAST
            COMMAND "${TESSEL_PYTHON}" -B "${CMAKE_CURRENT_LIST_DIR}/${script}"
                ${rounds_${backend}} $<TARGET_FILE:${program}_${backend}>)
    endforeach()
endfunction()

compare_with_pytorch(attention attention.py attention_calls 50 4)
compare_with_pytorch(convolution conv.py conv_calls 60 60)
compare_with_pytorch(images images.py image_calls 200 200)
