# The compiled library, which the consumer's own build makes from the headers.
#
#   tessel::compiled        for the back end of tessel::tessel, or for CUDA beside tessel::cuda
#   tessel::compiled_cpu    for one back end, where a project uses both
#   tessel::compiled_cuda
#
# TESSEL_COMPILED_FAMILIES lists the families of ops to build, and is all of them if it is empty.
# It is read in each directory that has a target which links the library.
#
# The library's rules are written when the project has been read, and only if one of its targets
# links it. A header-only consumer therefore gets no new target.

# Further arguments (GLOBAL) go to add_library.
function(_tessel_add_compiled_targets)
    if(TARGET tessel::compiled)
        return()
    endif()
    foreach(backend cpu cuda)
        if(TARGET tessel::${backend})
            add_library(tessel::compiled_${backend} INTERFACE IMPORTED ${ARGN})
            target_link_libraries(tessel::compiled_${backend} INTERFACE
                tessel_compiled_${backend} tessel::${backend})
        endif()
    endforeach()
    get_target_property(default tessel::tessel TESSEL_BACKEND)
    add_library(tessel::compiled INTERFACE IMPORTED ${ARGN})
    target_link_libraries(tessel::compiled INTERFACE tessel::compiled_${default})

    # This is the outermost directory that can see the targets.
    set(scope "${CMAKE_CURRENT_SOURCE_DIR}")
    if(GLOBAL IN_LIST ARGN)
        set(scope "${CMAKE_SOURCE_DIR}")
    endif()
    cmake_language(DEFER DIRECTORY "${scope}" CALL _tessel_finish_compiled)
endfunction()

function(_tessel_finish_compiled)
    _tessel_find_compiled_users("${CMAKE_CURRENT_SOURCE_DIR}")
    get_property(backends GLOBAL PROPERTY _TESSEL_COMPILED_BACKENDS)
    if(backends AND NOT CMAKE_CXX_COMPILER_LOADED)
        message(FATAL_ERROR "tessel::compiled needs CXX among the top-level project's languages")
    endif()
    foreach(backend IN LISTS backends)
        _tessel_add_compiled_library(${backend})
    endforeach()
endfunction()

# Notes, in global properties, the back ends and the families that the targets in and below
# <directory> ask for.
function(_tessel_find_compiled_users directory)
    get_property(own DIRECTORY "${directory}" PROPERTY BUILDSYSTEM_TARGETS)
    get_property(imported DIRECTORY "${directory}" PROPERTY IMPORTED_TARGETS)
    list(FILTER imported EXCLUDE REGEX "^tessel::")
    get_directory_property(families DIRECTORY "${directory}" DEFINITION TESSEL_COMPILED_FAMILIES)
    if(NOT families)
        set(families all)
    endif()

    foreach(target IN LISTS own imported)
        if(NOT TARGET ${target}) # it was imported in a subdirectory, and is seen only there
            continue()
        endif()
        foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
            _tessel_name_compiled_backend(backends ${target} ${property})
            if(backends)
                set_property(GLOBAL APPEND PROPERTY _TESSEL_COMPILED_BACKENDS ${backends})
                set_property(GLOBAL APPEND PROPERTY _TESSEL_COMPILED_FAMILIES ${families})
            endif()
            if(cuda IN_LIST backends) # see _tessel_configure_cuda_target
                set_property(TARGET ${target} PROPERTY CUDA_RUNTIME_LIBRARY Shared)
            endif()
        endforeach()
    endforeach()

    get_property(subdirectories DIRECTORY "${directory}" PROPERTY SUBDIRECTORIES)
    foreach(subdirectory IN LISTS subdirectories)
        _tessel_find_compiled_users("${subdirectory}")
    endforeach()
endfunction()

# Replaces tessel::compiled, in a list of libraries that <target> links, with the library for the
# target's own back end. Sets <backends> to those whose libraries the list then names.
function(_tessel_name_compiled_backend backends target property)
    get_property(links TARGET ${target} PROPERTY ${property})
    get_target_property(backend tessel::tessel TESSEL_BACKEND)
    if(links MATCHES "tessel::cuda")
        set(backend cuda)
    endif()
    string(REGEX REPLACE "tessel::compiled([^_]|$)" "tessel::compiled_${backend}\\1"
        named "${links}")
    if(NOT named STREQUAL "${links}")
        set_property(TARGET ${target} PROPERTY ${property} "${named}")
    endif()
    string(REGEX MATCHALL "tessel::compiled_(cpu|cuda)" libraries "${named}")
    list(TRANSFORM libraries REPLACE ".*_" "")
    set(${backends} ${libraries} PARENT_SCOPE)
endfunction()

# Turns "dense;softmax" or "dense+softmax" into the sum of those families' macros.
function(_tessel_family_sum result families)
    string(REGEX REPLACE "[+;]" "+TESSEL_FAMILY_" sum "TESSEL_FAMILY_${families}")
    string(TOUPPER "${sum}" sum)
    set(${result} "${sum}" PARENT_SCOPE)
endfunction()

# Sets <families> to those that TESSEL_COMPILED_FAMILIES calls for, and <mask> to TESSEL_COMPILED.
function(_tessel_compiled_families families mask)
    # The slowest come first, so that a parallel build does not end waiting for one of them.
    set(known algorithms training arrays onnx convolution modules linalg fft lm programs nn dense
        images quantized elementwise language sparse softmax files runtime)
    set(${families} ${known} PARENT_SCOPE)
    set(${mask} 1 PARENT_SCOPE)
    get_property(wanted GLOBAL PROPERTY _TESSEL_COMPILED_FAMILIES)
    list(APPEND wanted ${TESSEL_COMPILED_FAMILIES})
    if(NOT wanted OR all IN_LIST wanted)
        return()
    endif()

    foreach(family IN LISTS wanted)
        if(NOT family IN_LIST known)
            list(JOIN known ", " names)
            message(FATAL_ERROR "TESSEL_COMPILED_FAMILIES: '${family}' is not one of ${names}")
        endif()
    endforeach()

    # A family brings in those whose code it calls, as in <tessel/core/compiled.hpp>.
    set(onnx_calls modules fft linalg)
    set(lm_calls modules)
    set(modules_calls arrays nn language quantized convolution images)
    set(fft_calls arrays)
    set(linalg_calls arrays)
    set(sparse_calls arrays)
    set(arrays_calls elementwise dense softmax training algorithms programs)
    set(nn_calls elementwise dense softmax training)
    foreach(family onnx lm modules fft linalg sparse arrays nn)
        if(family IN_LIST wanted)
            list(APPEND wanted ${${family}_calls})
        endif()
    endforeach()
    list(APPEND wanted files runtime)
    list(JOIN wanted "|" pattern)
    list(FILTER known INCLUDE REGEX "^(${pattern})$")
    _tessel_family_sum(sum "${known}")
    set(${families} ${known} PARENT_SCOPE)
    set(${mask} ${sum} PARENT_SCOPE)
endfunction()

# Compiles <source> for <target>, and sets <result> to the object. This is for a project that has
# not enabled the CUDA language, which CMake does not allow once the project has been read.
function(_tessel_compile_with_nvcc result target source)
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS}")
    if(CMAKE_CUDA_HOST_COMPILER)
        list(APPEND flags -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
    endif()
    _tessel_cuda_architectures(architectures)
    foreach(architecture IN LISTS architectures)
        if(NOT architecture MATCHES "^([0-9]+[af]?)(-real|-virtual)?$") # such as native
            list(APPEND flags -arch=${architecture})
            continue()
        endif()
        if(NOT CMAKE_MATCH_2 STREQUAL "-virtual")
            list(APPEND flags -gencode=arch=compute_${CMAKE_MATCH_1},code=sm_${CMAKE_MATCH_1})
        endif()
        if(NOT CMAKE_MATCH_2 STREQUAL "-real")
            list(APPEND flags -gencode=arch=compute_${CMAKE_MATCH_1},code=compute_${CMAKE_MATCH_1})
        endif()
    endforeach()

    set(object "${source}${CMAKE_CXX_OUTPUT_EXTENSION}")
    add_custom_command(OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d"
        COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} "${CUDAToolkit_NVCC_EXECUTABLE}" ${flags}
            -std=c++20 -O2 --extended-lambda -Xcompiler=-fPIC
            "-D$<JOIN:$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>,;-D>"
            "-I$<JOIN:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,;-I>"
            -MD -MF "${object}.d" -c "${source}" -o "${object}"
        COMMAND_EXPAND_LISTS VERBATIM)
    set(${result} "${object}" PARENT_SCOPE)
endfunction()

# Adds the static library tessel_compiled_<backend>, with one object for each family. Further
# arguments, such as dense+softmax, instead say which families share each object.
function(_tessel_add_compiled_library backend)
    set(target tessel_compiled_${backend})
    if(TARGET ${target})
        return()
    endif()
    _tessel_compiled_families(families mask)
    if(ARGN)
        set(families ${ARGN})
    endif()

    set(sources "")
    foreach(family IN LISTS families)
        set(source "${CMAKE_CURRENT_BINARY_DIR}/tessel_compiled/${family}.cpp")
        set(without_kernels files arrays modules onnx lm)
        if(backend STREQUAL "cuda" AND NOT family IN_LIST without_kernels)
            cmake_path(REPLACE_EXTENSION source cu)
        endif()
        _tessel_family_sum(held "${family}")
        file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT
            "#define TESSEL_IMPLEMENTATION (@held@)\n#include <tessel/implementation.hpp>\n")
        if(source MATCHES "cu$" AND NOT CMAKE_CUDA_COMPILER_LOADED)
            _tessel_compile_with_nvcc(source ${target} "${source}")
        endif()
        list(APPEND sources "${source}")
    endforeach()

    add_library(${target} STATIC EXCLUDE_FROM_ALL ${sources})
    # Not target_link_libraries, which would keep what link_libraries() has given the directory.
    set_target_properties(${target} PROPERTIES
        LINK_LIBRARIES tessel::${backend} INTERFACE_LINK_LIBRARIES tessel::${backend})
    string(TOUPPER ${backend} name)
    target_compile_definitions(${target} PUBLIC TESSEL_COMPILED=${mask} TESSEL_COMPILED_FOR_${name})
    # These follow the build type's flags, and so override them. Debug information for the kernels
    # would take about as long again to make.
    # With a section for each function, a linker can drop those that a program never calls.
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O2;-g0;-ffunction-sections>"
        "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O2,-g0>")
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
    if(backend STREQUAL "cuda" AND CMAKE_CUDA_COMPILER_LOADED)
        _tessel_configure_cuda_target(${target})
    endif()
endfunction()
