# Every array function against NumPy.

find_program(TESSEL_PYTHON python3)
# The sanitizers' builds are header-only, and this program would compile all the kernels again.
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR NOT TESSEL_USE_COMPILED)
    message(STATUS "tessel: no comparison of arrays with NumPy: it needs a native python3 and the "
        "compiled library")
    return()
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(array_calls ${backend} WITHOUT_KERNELS
        "${CMAKE_CURRENT_LIST_DIR}/array_calls.cpp")
    target_compile_options(array_calls_${backend} PRIVATE -O0)
endforeach()

set(compare "${TESSEL_PYTHON}" -B "${CMAKE_CURRENT_LIST_DIR}/arrays.py")
foreach(isa IN LISTS instruction_sets) # each has its own seed
    tessel_add_test(arrays/numpy/${isa} BACKEND cpu ENVIRONMENT TESSEL_CPU_ISA=${isa}
        COMMAND ${compare} ${isa} 100 $<TARGET_FILE:array_calls_cpu>)
endforeach()
tessel_add_test(arrays/numpy BACKEND cuda COMMAND ${compare} cuda 40 $<TARGET_FILE:array_calls_cuda>)
