# Convolutions and their gradients against PyTorch.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR TESSEL_SANITIZE OR NOT TESSEL_USE_COMPILED)
    return()
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(conv_calls ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/conv_calls.cpp")
    target_compile_options(conv_calls_${backend} PRIVATE -O0)
    tessel_add_test(convolution/pytorch BACKEND ${backend} COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/conv.py" 60 $<TARGET_FILE:conv_calls_${backend}>)
endforeach()
