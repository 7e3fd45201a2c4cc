# Attention and its gradients against PyTorch's.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR NOT TESSEL_USE_COMPILED)
    message(STATUS "tessel: no comparison of attention with PyTorch: it needs a native python3 and "
        "the compiled library")
    return()
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(attention_calls ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/attention_calls.cpp")
    target_compile_options(attention_calls_${backend} PRIVATE -O0)
endforeach()

set(compare "${TESSEL_PYTHON}" -B "${CMAKE_CURRENT_LIST_DIR}/attention.py")
tessel_add_test(attention/pytorch BACKEND cpu
    COMMAND ${compare} 50 $<TARGET_FILE:attention_calls_cpu>)
tessel_add_test(attention/pytorch BACKEND cuda
    COMMAND ${compare} 4 $<TARGET_FILE:attention_calls_cuda>)
