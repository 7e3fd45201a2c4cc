# Pooling, resizing and the norms over channels against PyTorch.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR TESSEL_SANITIZE OR NOT TESSEL_USE_COMPILED)
    return()
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(image_calls ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/image_calls.cpp")
    target_compile_options(image_calls_${backend} PRIVATE -O0)
    tessel_add_test(images/pytorch BACKEND ${backend} COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/images.py" 200 $<TARGET_FILE:image_calls_${backend}>)
endforeach()
