# How the tests, examples and benchmarks are compiled.

# Compilers hide the warnings of an imported target's headers, and these are the ones we want.
set_target_properties(tessel::cpu PROPERTIES SYSTEM OFF)

add_library(tessel_warnings INTERFACE)
target_compile_options(tessel_warnings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

# All that the tests of one back end need, so that the other's programs need not be compiled.
add_custom_target(cpu_tests)
add_custom_target(cuda_tests)

# The library is made here, and not at the end as for a consumer, so that it gets our warnings.
if(TESSEL_USE_COMPILED)
    foreach(backend IN LISTS TESSEL_BACKENDS)
        set(objects "")
        if(TESSEL_QUICK_BUILD AND backend STREQUAL "cuda") # nvcc takes long to parse each file
            set(objects algorithms+language+quantized+programs
                runtime+elementwise+dense+softmax+training+nn convolution+images fft+linalg+sparse
                arrays modules onnx lm files)
        endif()
        _tessel_add_compiled_library(${backend} ${objects})
        target_link_libraries(tessel_compiled_${backend} PRIVATE tessel_warnings)
        if(TESSEL_QUICK_BUILD AND backend STREQUAL "cuda") # the host only launches the kernels
            target_compile_options(tessel_compiled_${backend} PRIVATE
                $<IF:$<COMPILE_LANGUAGE:CUDA>,-Xcompiler=-O0,-O0>)
        endif()
        if(TESSEL_SANITIZE MATCHES address) # optimised, it would compile for longer than it runs
            target_compile_options(tessel_compiled_${backend} PRIVATE "SHELL:-O0 -g1")
        endif()
    endforeach()
endif()

function(tessel_link_compiled target backend)
    if(TESSEL_USE_COMPILED)
        target_link_libraries(${target} PRIVATE tessel::compiled_${backend})
    endif()
endfunction()

# Links the optional libraries that were found. The linker drops those that a program does not use.
function(tessel_link_optional target backend)
    set(libraries text)
    if(backend STREQUAL "cuda")
        list(APPEND libraries cufft cusolver cusparse)
    endif()
    list(TRANSFORM libraries REPLACE ".+" "$<TARGET_NAME_IF_EXISTS:tessel::\\0>")
    target_link_libraries(${target} PRIVATE ${libraries})
endfunction()

# tessel_add_program(<name> <backend> [HEADER_ONLY | WITHOUT_KERNELS] <source>...)
#
# Adds the target <name>_<backend>, which builds <backend>/<name> in the current binary folder. A
# program WITHOUT_KERNELS takes them all from the compiled library, and so does not need nvcc.
function(tessel_add_program name backend)
    cmake_parse_arguments(PARSE_ARGV 2 arg "HEADER_ONLY;WITHOUT_KERNELS" "" "")
    set(target ${name}_${backend})
    add_executable(${target} ${arg_UNPARSED_ARGUMENTS})
    if(NOT arg_HEADER_ONLY)
        tessel_link_compiled(${target} ${backend})
    endif()
    if(NOT (arg_WITHOUT_KERNELS AND TESSEL_USE_COMPILED))
        tessel_target_backend(${target} ${backend})
    endif()
    tessel_link_optional(${target} ${backend})
    if(NOT name MATCHES "^bench")
        add_dependencies(${backend}_tests ${target})
    endif()
    target_link_libraries(${target} PRIVATE tessel_warnings)
    set_target_properties(${target} PROPERTIES
        OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${backend}")
endfunction()

# Sets <variable> to what a job of several processes links, or to nothing if some of it is missing.
function(tessel_job_libraries variable backend)
    set(${variable} "" PARENT_SCOPE)
    if(TARGET tessel::mpi AND backend STREQUAL "cpu")
        set(${variable} tessel::mpi PARENT_SCOPE)
    elseif(TARGET tessel::mpi AND TARGET tessel::nccl)
        set(${variable} tessel::mpi tessel::nccl PARENT_SCOPE)
    endif()
endfunction()

# tessel_unity_source(<path> <source>...)
#
# Writes a file that includes all the sources, so that the library's headers are parsed, and its
# templates instantiated, once for them all. CMake's own unity builds leave out CUDA.
function(tessel_unity_source path)
    list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\" // NOLINT(bugprone-suspicious-include)\n")
    list(JOIN ARGN "" includes)
    file(CONFIGURE OUTPUT "${path}" CONTENT "@includes@" @ONLY)
endfunction()

if(cuda IN_LIST TESSEL_BACKENDS)
    add_executable(gpu_probe "${CMAKE_CURRENT_LIST_DIR}/testing/gpu_probe.cpp")
    target_link_libraries(gpu_probe PRIVATE CUDA::cudart tessel_warnings)
    add_custom_target(cuda_test_groups)
    add_dependencies(cuda_test_groups gpu_probe)
    add_dependencies(cuda_tests gpu_probe)
endif()
