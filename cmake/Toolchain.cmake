# Compilers and flags for the project's own programs. None of this reaches a consumer.

set(TESSEL_CUDA AUTO CACHE STRING "Also build for CUDA: ON, OFF, or AUTO (where nvcc is found)")
set(TESSEL_SANITIZE "" CACHE STRING "The value of -fsanitize=, for a CPU build")
option(TESSEL_USE_COMPILED "Link tessel::compiled into the examples and most tests" ON)
option(TESSEL_QUICK_BUILD "Optimise less where no kernel is under test" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)

set(with_cuda ${TESSEL_CUDA})
if(TESSEL_CUDA STREQUAL "AUTO")
    find_package(CUDAToolkit 12 QUIET)
    set(with_cuda OFF)
    if(CUDAToolkit_NVCC_EXECUTABLE AND TARGET CUDA::cublasLt)
        set(with_cuda ON)
        if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
            set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
        endif()
    endif()
endif()

set(TESSEL_BACKENDS cpu)
if(with_cuda)
    enable_language(CUDA)
    list(APPEND TESSEL_BACKENDS cuda)
endif()
set(TESSEL_BACKENDS "${TESSEL_BACKENDS}" CACHE INTERNAL "Read by ./dev")
message(STATUS "tessel: back ends: ${TESSEL_BACKENDS}")

find_program(TESSEL_CCACHE ccache)
foreach(language CXX CUDA)
    if(TESSEL_CCACHE AND NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER)
        set(CMAKE_${language}_COMPILER_LAUNCHER "${TESSEL_CCACHE}")
    endif()
    # Plain -O2 is what the library promises its speed at.
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        string(PREPEND CMAKE_${language}_FLAGS "-O2 ")
    endif()
endforeach()

if(TESSEL_SANITIZE)
    add_compile_options(-fsanitize=${TESSEL_SANITIZE} -fno-sanitize-recover=all
        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${TESSEL_SANITIZE})
    if(TESSEL_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
        add_compile_options(-fsanitize-address-outline-instrumentation) # much less to compile
    endif()
endif()

set(TESSEL_QUICK_FLAGS "")
if(TESSEL_QUICK_BUILD) # at -O1, GCC's guesses about uninitialised values are wrong
    set(TESSEL_QUICK_FLAGS "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-O1;-Wno-maybe-uninitialized>")
endif()
