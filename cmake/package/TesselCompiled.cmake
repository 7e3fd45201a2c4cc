# The compiled library, which the consumer's own build makes from the headers.
#
#   tessel::compiled        for the back end of tessel::tessel, or for CUDA beside tessel::cuda
#   tessel::compiled_cpu    for one back end, where a project uses both
#   tessel::compiled_cuda
#
# TESSEL_COMPILED_FAMILIES lists the families of ops to build, and is all of them if it is empty.
#
# The library's rules are written when the project has been read, and only if one of its targets
# links it. A header-only consumer therefore gets no new target, and does not have CUDA enabled.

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

# A macro, because CMake enables a language only at file scope.
macro(_tessel_finish_compiled)
    set(_tessel_wanted "")
    _tessel_find_compiled_users(_tessel_wanted "${CMAKE_CURRENT_SOURCE_DIR}")
    if("cuda" IN_LIST _tessel_wanted)
        _tessel_enable_cuda()
    endif()
    foreach(_tessel_backend IN LISTS _tessel_wanted)
        _tessel_add_compiled_library(${_tessel_backend})
    endforeach()
endmacro()

# Adds to the list <result> each back end whose library a target in or below <directory> links.
function(_tessel_find_compiled_users result directory)
    set(found ${${result}})
    get_target_property(default tessel::tessel TESSEL_BACKEND)
    get_property(targets DIRECTORY "${directory}" PROPERTY BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
        foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
            get_property(links TARGET ${target} PROPERTY ${property})
            set(backend ${default})
            if(links MATCHES "tessel::cuda")
                set(backend cuda)
            endif()
            string(REGEX REPLACE "tessel::compiled([;>]|$)" "tessel::compiled_${backend}\\1"
                named "${links}")
            if(NOT named STREQUAL "${links}")
                set_property(TARGET ${target} PROPERTY ${property} "${named}")
            endif()
            string(REGEX MATCHALL "tessel::compiled_(cpu|cuda)" libraries "${named}")
            list(TRANSFORM libraries REPLACE ".*_" "")
            list(APPEND found ${libraries})
            if(cuda IN_LIST libraries) # see _tessel_configure_cuda_target
                set_property(TARGET ${target} PROPERTY CUDA_RUNTIME_LIBRARY Shared)
            endif()
        endforeach()
    endforeach()

    get_property(subdirectories DIRECTORY "${directory}" PROPERTY SUBDIRECTORIES)
    foreach(subdirectory IN LISTS subdirectories)
        _tessel_find_compiled_users(found "${subdirectory}")
    endforeach()
    list(REMOVE_DUPLICATES found)
    set(${result} ${found} PARENT_SCOPE)
endfunction()

# Sets <result> to the value of TESSEL_COMPILED that stands for TESSEL_COMPILED_FAMILIES.
function(_tessel_compiled_mask result all_families)
    set(terms "")
    foreach(family IN LISTS TESSEL_COMPILED_FAMILIES)
        if(NOT family IN_LIST all_families)
            list(JOIN all_families ", " names)
            message(FATAL_ERROR "TESSEL_COMPILED_FAMILIES: '${family}' is not one of ${names}")
        endif()
        string(TOUPPER "TESSEL_FAMILY_${family}" term)
        list(APPEND terms ${term})
    endforeach()
    if(NOT terms)
        set(terms 1)
    endif()
    list(REMOVE_DUPLICATES terms)
    list(JOIN terms + mask)
    set(${result} ${mask} PARENT_SCOPE)
endfunction()

# Adds the static library tessel_compiled_<backend>, with one object for each family. The objects of
# the families that were not asked for are empty.
function(_tessel_add_compiled_library backend)
    set(target tessel_compiled_${backend})
    if(TARGET ${target})
        return()
    endif()
    # The slowest come first, so that a parallel build does not end waiting for one of them.
    set(families algorithms nn dense training quantized language elementwise softmax files runtime)
    _tessel_compiled_mask(mask "${families}")

    set(sources "")
    foreach(family IN LISTS families)
        set(source "${CMAKE_CURRENT_BINARY_DIR}/tessel_compiled/${family}.cpp")
        if(backend STREQUAL "cuda" AND NOT family STREQUAL "files") # which has no kernels
            cmake_path(REPLACE_EXTENSION source cu)
        endif()
        string(TOUPPER ${family} name)
        file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT
            "#define TESSEL_IMPLEMENTATION TESSEL_FAMILY_@name@\n#include <tessel/implementation.hpp>\n")
        list(APPEND sources "${source}")
    endforeach()

    add_library(${target} STATIC EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(${target} PRIVATE tessel::${backend})
    string(TOUPPER ${backend} name)
    target_compile_definitions(${target} PUBLIC TESSEL_COMPILED=${mask} TESSEL_COMPILED_FOR_${name})
    # These follow the build type's flags, and so override them. Debug information for the kernels
    # would take about as long again to make.
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O2;-g0>"
        "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O2,-g0>")
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
    if(backend STREQUAL "cuda")
        _tessel_configure_cuda_target(${target})
    endif()
endfunction()
