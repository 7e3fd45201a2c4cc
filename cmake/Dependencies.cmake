# Finds what the project's own programs need: installed, staged in TESSEL_DEPS by `./dev stage`,
# or, if TESSEL_DOWNLOAD allows, upstream.

option(TESSEL_DOWNLOAD "Download what the tests, examples and benchmarks lack" OFF)
set(TESSEL_DEPS "${PROJECT_SOURCE_DIR}/.deps" CACHE PATH "Staged and downloaded dependencies")

include("${CMAKE_CURRENT_LIST_DIR}/Downloads.cmake")
list(APPEND CMAKE_SYSTEM_PREFIX_PATH "${TESSEL_DEPS}/usr") # searched last

# Sets <name>_SOURCE to the folder of the upstream sources, if they can be had.
function(tessel_find_source name)
    if(TESSEL_DOWNLOAD)
        tessel_download_source(${name})
    endif()
    if(EXISTS "${TESSEL_DEPS}/src/${name}")
        set(${name}_SOURCE "${TESSEL_DEPS}/src/${name}" PARENT_SCOPE)
    endif()
endfunction()

function(tessel_find_project name)
    find_package(${name} ${ARGN} QUIET GLOBAL)
    if(NOT ${name}_FOUND)
        tessel_find_source(${name})
    endif()
    if(${name}_SOURCE)
        set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
        add_subdirectory("${${name}_SOURCE}" deps/${name} EXCLUDE_FROM_ALL SYSTEM)
    endif()
endfunction()

# Without <target>, turns off the part of the build that <option> stands for.
function(tessel_require target option)
    if(${option} AND NOT TARGET ${target})
        message(WARNING "${option} is ignored, as ${target} was not found. "
            "Install it, or configure with -DTESSEL_DOWNLOAD=ON.")
        set(${option} OFF PARENT_SCOPE)
    endif()
endfunction()

# Builds what tessel::text needs, where it is not installed. TesselTargets.cmake finds the rest.
function(tessel_build_text_libraries)
    set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
    find_library(TESSEL_PCRE2_LIBRARY pcre2-8)
    if(NOT TESSEL_PCRE2_LIBRARY)
        tessel_find_source(pcre2)
    endif()
    if(pcre2_SOURCE)
        set(PCRE2_BUILD_PCRE2GREP OFF CACHE BOOL "")
        set(PCRE2_BUILD_TESTS OFF CACHE BOOL "")
        set(PCRE2_SUPPORT_JIT ON CACHE BOOL "")
        add_subdirectory("${pcre2_SOURCE}" deps/pcre2 EXCLUDE_FROM_ALL SYSTEM)
        add_library(PCRE2::8BIT ALIAS pcre2-8-static)
    endif()

    find_library(TESSEL_UTF8PROC_LIBRARY utf8proc)
    if(NOT TESSEL_UTF8PROC_LIBRARY)
        tessel_find_source(utf8proc)
    endif()
    if(utf8proc_SOURCE)
        set(UTF8PROC_INSTALL OFF CACHE BOOL "")
        add_subdirectory("${utf8proc_SOURCE}" deps/utf8proc EXCLUDE_FROM_ALL SYSTEM)
        add_library(utf8proc::utf8proc ALIAS utf8proc)
    endif()
endfunction()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
    tessel_find_source(zlib)
endif()
if(zlib_SOURCE) # zlib's own CMake project rewrites its source folder and exports no target
    enable_language(C)
    file(GLOB zlib_files "${zlib_SOURCE}/*.c")
    add_library(tessel_own_zlib STATIC ${zlib_files})
    target_include_directories(tessel_own_zlib SYSTEM PUBLIC "${zlib_SOURCE}")
    target_compile_definitions(tessel_own_zlib PRIVATE HAVE_UNISTD_H)
    target_compile_options(tessel_own_zlib PRIVATE -O2 -w)
    add_library(ZLIB::ZLIB ALIAS tessel_own_zlib)
endif()
tessel_require(ZLIB::ZLIB TESSEL_BUILD_EXAMPLES)

if(TESSEL_BUILD_TESTS)
    tessel_find_project(Catch2)
    tessel_require(Catch2::Catch2 TESSEL_BUILD_TESTS)
endif()

if(TESSEL_BUILD_BENCHMARKS)
    set(BENCHMARK_ENABLE_TESTING OFF)
    set(BENCHMARK_ENABLE_INSTALL OFF)
    set(BENCHMARK_ENABLE_WERROR OFF)
    tessel_find_project(benchmark 1.7)
    tessel_require(benchmark::benchmark TESSEL_BUILD_BENCHMARKS)
endif()

if(TESSEL_BUILD_EXAMPLES)
    find_path(TESSEL_STB_INCLUDE stb/stb_image.h)
    if(NOT TESSEL_STB_INCLUDE)
        tessel_find_source(stb)
        set(TESSEL_STB_INCLUDE "${TESSEL_DEPS}/src")
    endif()
endif()

tessel_build_text_libraries()

if(TESSEL_BUILD_EXAMPLES OR TESSEL_BUILD_BENCHMARKS)
    tessel_find_project(nlohmann_json 3.9)
endif()

if(TESSEL_BUILD_EXAMPLES OR TESSEL_BUILD_TESTS)
    find_path(TESSEL_DEFAULT_DATA train-labels-idx1-ubyte.gz
        PATH_SUFFIXES share/datasets/fashion-mnist
        PATHS /usr "${TESSEL_DEPS}/usr" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
        DOC "The folder of the four Fashion-MNIST files")
    if(NOT TESSEL_DEFAULT_DATA)
        set(TESSEL_DEFAULT_DATA "${TESSEL_DEPS}/fashion-mnist" CACHE PATH "Fashion-MNIST" FORCE)
        if(TESSEL_DOWNLOAD)
            tessel_download_data()
        endif()
    endif()
endif()
