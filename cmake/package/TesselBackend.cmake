# tessel_target_backend(<target> [cpu|cuda])
#
# Links <target> to a back end, that of tessel::tessel unless one is named, and compiles the C++
# sources it has so far for it: by nvcc for cuda. Sources added afterwards stay plain C++.
#
# A macro, because CMake enables a language only at file scope. To call it from a function, or to
# use the target in a parent directory, enable CUDA in the top-level project first.
macro(tessel_target_backend target)
    set(_tessel_backend ${ARGN})
    if(NOT _tessel_backend)
        get_target_property(_tessel_backend tessel::tessel TESSEL_BACKEND)
    endif()
    _tessel_link_backend(${target} ${_tessel_backend})
    if(_tessel_backend STREQUAL "cuda")
        if(NOT CMAKE_CUDA_COMPILER_LOADED)
            enable_language(CUDA)
        endif()
        _tessel_compile_as_cuda(${target})
    endif()
    unset(_tessel_backend)
endmacro()

function(_tessel_link_backend target backend)
    if(NOT backend MATCHES "^(cpu|cuda)$")
        message(FATAL_ERROR "tessel_target_backend: '${backend}' is neither cpu nor cuda")
    elseif(NOT TARGET tessel::${backend})
        message(FATAL_ERROR "tessel_target_backend: ${target} asks for cuda, but no CUDA toolkit "
            "was found. Put nvcc on PATH or set CUDAToolkit_ROOT.")
    endif()
    # Not target_link_libraries, which would commit the caller to one of its two signatures.
    set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES tessel::${backend})
endfunction()

# A source's LANGUAGE property holds for every target of its directory. Including the source from a
# generated .cu file instead leaves it free to be built for the CPU as well.
function(_tessel_compile_as_cuda target)
    get_target_property(sources ${target} SOURCES)
    get_target_property(source_dir ${target} SOURCE_DIR)
    if(NOT sources)
        message(FATAL_ERROR "tessel_target_backend: give ${target} its sources first")
    endif()

    set(compiled "")
    foreach(source IN LISTS sources)
        if(source MATCHES "\\.(cpp|cc|cxx)$")
            cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${source_dir}" OUTPUT_VARIABLE path)
            cmake_path(GET path STEM name)
            list(LENGTH compiled index)
            set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}.sources/${index}_${name}.cu")
            file(CONFIGURE OUTPUT "${source}" CONTENT "#include \"@path@\"\n" @ONLY)
        endif()
        list(APPEND compiled "${source}")
    endforeach()

    set_property(TARGET ${target} PROPERTY SOURCES "${compiled}")
    _tessel_configure_cuda_target(${target})
endfunction()

function(_tessel_configure_cuda_target target)
    # tessel::cuda links the shared runtime; CMake's default would add the static one beside it.
    set_property(TARGET ${target} PROPERTY CUDA_RUNTIME_LIBRARY Shared)

    # CMake fills this in when it creates a target, but only if CUDA was enabled by then.
    get_target_property(architectures ${target} CUDA_ARCHITECTURES)
    if(architectures MATCHES "NOTFOUND$" OR architectures STREQUAL "${CMAKE_CUDA_ARCHITECTURES}")
        _tessel_cuda_architectures(architectures)
        set_property(TARGET ${target} PROPERTY CUDA_ARCHITECTURES ${architectures})
    endif()
endfunction()

# Sets <result> to the architectures that the user named or, if none, to ones that suit tessel.
#
# nvcc's own default has no bfloat16 Tensor Core instructions, which came with sm_80. The default
# here runs on every supported card, and newer ones compile its sm_80 PTX at their first launch.
function(_tessel_cuda_architectures result)
    set(named "${CMAKE_CUDA_ARCHITECTURES}")
    # CMake keeps nvcc's default, which is 52 or 75, in the cache under this description.
    get_property(description CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY HELPSTRING)
    if(named STREQUAL "" OR (description STREQUAL "CUDA architectures"
        AND named STREQUAL "$CACHE{CMAKE_CUDA_ARCHITECTURES}" AND named MATCHES "^(52|75)$"))
        set(named "$ENV{CUDAARCHS}")
    endif()
    if(named STREQUAL "")
        set(named 75 80)
    endif()
    set(${result} ${named} PARENT_SCOPE)
endfunction()
