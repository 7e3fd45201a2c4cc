# Solves, factorisations and norms against NumPy and SciPy.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR TESSEL_SANITIZE OR NOT TESSEL_USE_COMPILED)
    return()
endif()

# The rounds, and the largest extent.
set(linalg_sizes_cpu 30 200)
set(linalg_sizes_cuda 6 24)

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(linalg_calls ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/linalg_calls.cpp")
    target_compile_options(linalg_calls_${backend} PRIVATE -O0)
    tessel_add_test(linalg/scipy BACKEND ${backend} COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/linalg_peer.py" ${linalg_sizes_${backend}}
        $<TARGET_FILE:linalg_calls_${backend}>)
endforeach()
