# The library's targets, for the source tree and the installed package alike. They are defined on
# the consumer's machine, so one installation serves with and without CUDA and zlib.
#
#   tessel::cpu      the headers, with the CPU as the default back end
#   tessel::cuda     CUDA as the default back end; exists where the CUDA toolkit is found
#   tessel::tessel   one of the two, as TESSEL_BACKEND says
#   tessel::zlib     what <tessel/io/zlib.hpp> needs; exists where zlib is found
#   tessel::text     what <tessel/text.hpp> and <tessel/lm.hpp> need; exists where PCRE2 and
#                    utf8proc are found
#   tessel::cufft    what <tessel/fft.hpp> needs on CUDA
#   tessel::cusolver what <tessel/linalg.hpp> needs on CUDA
#   tessel::cusparse what <tessel/sparse.hpp> needs on CUDA
#
# These are looked for only on request, as components of the package or in TESSEL_COMPONENTS:
#
#   tessel::mpi      what <tessel/dist/mpi.hpp> needs; for CUDA it also needs tessel::nccl
#   tessel::nccl     what <tessel/dist/nccl.hpp> needs
#   tessel::cudnn    makes the GPU's convolutions use cuDNN 9

# Few systems ship CMake packages for PCRE2 and utf8proc. Further arguments go to add_library.
function(_tessel_find_library target variable header library)
    if(TARGET ${target})
        return()
    endif()
    find_path(TESSEL_${variable}_INCLUDE ${header})
    find_library(TESSEL_${variable}_LIBRARY ${library})
    if(TESSEL_${variable}_INCLUDE AND TESSEL_${variable}_LIBRARY)
        add_library(${target} UNKNOWN IMPORTED ${ARGN})
        set_target_properties(${target} PROPERTIES
            IMPORTED_LOCATION "${TESSEL_${variable}_LIBRARY}"
            INTERFACE_INCLUDE_DIRECTORIES "${TESSEL_${variable}_INCLUDE}")
    endif()
endfunction()

# Further arguments (GLOBAL) go to add_library.
function(_tessel_add_targets include_dir)
    if(TARGET tessel::tessel)
        return()
    endif()
    if(NOT TESSEL_BACKEND)
        set(TESSEL_BACKEND cpu)
    endif()
    if(NOT TESSEL_BACKEND MATCHES "^(cpu|cuda)$")
        message(FATAL_ERROR "TESSEL_BACKEND is '${TESSEL_BACKEND}'; it must be cpu or cuda")
    endif()

    find_package(Threads REQUIRED)
    add_library(tessel::cpu INTERFACE IMPORTED ${ARGN})
    target_include_directories(tessel::cpu INTERFACE "${include_dir}")
    target_link_libraries(tessel::cpu INTERFACE Threads::Threads)
    target_compile_features(tessel::cpu INTERFACE cxx_std_20)
    if(CMAKE_VERSION VERSION_LESS 3.25.2) # the first to know nvcc's flag for C++20
        target_compile_options(tessel::cpu INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
    else()
        target_compile_features(tessel::cpu INTERFACE cuda_std_20)
    endif()

    find_package(CUDAToolkit 12 QUIET)
    if(CUDAToolkit_FOUND AND TARGET CUDA::cublas AND TARGET CUDA::cublasLt)
        add_library(tessel::cuda INTERFACE IMPORTED ${ARGN})
        target_compile_definitions(tessel::cuda INTERFACE TESSEL_BACKEND_CUDA)
        target_compile_options(tessel::cuda INTERFACE
            $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--extended-lambda>)
        target_link_libraries(tessel::cuda INTERFACE
            tessel::cpu CUDA::cublasLt CUDA::cublas CUDA::cudart)
        foreach(library cufft cusolver cusparse)
            if(TARGET CUDA::${library})
                add_library(tessel::${library} INTERFACE IMPORTED ${ARGN})
                target_link_libraries(tessel::${library} INTERFACE tessel::cpu CUDA::${library})
            endif()
        endforeach()
    elseif(TESSEL_BACKEND STREQUAL "cuda")
        message(FATAL_ERROR "TESSEL_BACKEND is cuda, but no CUDA toolkit (12 or later, with "
            "cuBLAS) was found. Put nvcc on PATH or set CUDAToolkit_ROOT.")
    endif()

    add_library(tessel::tessel INTERFACE IMPORTED ${ARGN})
    target_link_libraries(tessel::tessel INTERFACE tessel::${TESSEL_BACKEND})
    set_target_properties(tessel::tessel PROPERTIES TESSEL_BACKEND ${TESSEL_BACKEND})

    if(NOT TARGET ZLIB::ZLIB)
        find_package(ZLIB QUIET)
    endif()
    if(TARGET ZLIB::ZLIB)
        add_library(tessel::zlib INTERFACE IMPORTED ${ARGN})
        target_link_libraries(tessel::zlib INTERFACE tessel::cpu ZLIB::ZLIB)
    endif()

    _tessel_find_library(PCRE2::8BIT PCRE2 pcre2.h pcre2-8 ${ARGN})
    _tessel_find_library(utf8proc::utf8proc UTF8PROC utf8proc.h utf8proc ${ARGN})
    if(TARGET PCRE2::8BIT AND TARGET utf8proc::utf8proc)
        add_library(tessel::text INTERFACE IMPORTED ${ARGN})
        target_link_libraries(tessel::text INTERFACE tessel::cpu PCRE2::8BIT utf8proc::utf8proc)
    endif()
endfunction()

# Adds the targets of those `components` that are optional and can be found.
function(_tessel_add_components components)
    if(mpi IN_LIST components AND NOT TARGET tessel::mpi)
        set(MPI_CXX_SKIP_MPICXX ON)
        find_package(MPI 3 QUIET COMPONENTS CXX ${ARGN})
        if(MPI_CXX_FOUND)
            add_library(tessel::mpi INTERFACE IMPORTED ${ARGN})
            target_link_libraries(tessel::mpi INTERFACE tessel::cpu MPI::MPI_CXX)
        endif()
    endif()

    if(nccl IN_LIST components AND TARGET tessel::cuda AND NOT TARGET tessel::nccl)
        find_package(CUDAToolkit 12 QUIET)
        set(hints ${NCCL_ROOT} $ENV{NCCL_ROOT} $ENV{NCCL_HOME})
        find_path(TESSEL_NCCL_INCLUDE nccl.h HINTS ${hints} ${CUDAToolkit_INCLUDE_DIRS}
            PATH_SUFFIXES include)
        find_library(TESSEL_NCCL_LIBRARY NAMES nccl libnccl.so.2
            HINTS ${hints} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
        if(TESSEL_NCCL_INCLUDE AND TESSEL_NCCL_LIBRARY)
            add_library(tessel::nccl INTERFACE IMPORTED ${ARGN})
            target_include_directories(tessel::nccl INTERFACE "${TESSEL_NCCL_INCLUDE}")
            target_link_libraries(tessel::nccl INTERFACE tessel::cpu "${TESSEL_NCCL_LIBRARY}")
        endif()
    endif()

    if(cudnn IN_LIST components AND TARGET tessel::cuda AND NOT TARGET tessel::cudnn)
        find_package(CUDAToolkit 12 QUIET)
        set(hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} $ENV{CUDNN_HOME})
        find_path(TESSEL_CUDNN_INCLUDE cudnn_graph.h # a header that is new in version 9
            HINTS ${hints} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
        find_library(TESSEL_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9
            HINTS ${hints} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
        if(TESSEL_CUDNN_INCLUDE AND TESSEL_CUDNN_LIBRARY)
            # Including the header is what switches cuDNN on, so linking the target must do that.
            set(source "${CMAKE_CURRENT_BINARY_DIR}/tessel_cudnn.cpp")
            file(CONFIGURE OUTPUT "${source}" CONTENT "#include <tessel/cudnn.hpp>\n")
            add_library(tessel::cudnn INTERFACE IMPORTED ${ARGN})
            target_sources(tessel::cudnn INTERFACE "${source}")
            target_include_directories(tessel::cudnn INTERFACE "${TESSEL_CUDNN_INCLUDE}")
            target_link_libraries(tessel::cudnn INTERFACE tessel::cuda "${TESSEL_CUDNN_LIBRARY}")
        endif()
    endif()
endfunction()

# Sets <result> to a sentence that says why there is no target for <component>.
function(_tessel_explain_missing result component)
    set(needs_cuda "CUDA 12 or later, with cuBLAS. Put nvcc on PATH, or set CUDAToolkit_ROOT")
    set(needs_cufft "the CUDA toolkit's cuFFT, with its headers")
    set(needs_cusolver "the CUDA toolkit's cuSOLVER, with its headers")
    set(needs_cusparse "the CUDA toolkit's cuSPARSE, with its headers")
    set(needs_cudnn "cuDNN 9. Set CUDNN_ROOT to the folder that holds its include and lib")
    set(needs_nccl "NCCL. Set NCCL_ROOT to the folder that holds its include and lib")
    set(needs_mpi "an MPI library of version 3 or later, such as Debian's libopenmpi-dev")
    set(needs_text "PCRE2 and utf8proc, such as Debian's libpcre2-dev and libutf8proc-dev")
    set(needs_zlib "zlib, such as Debian's zlib1g-dev")
    set(needs_compiled_cuda "${needs_cuda}")

    set(needs "${needs_${component}}")
    if(NOT needs)
        set(${result} "there is no component called ${component}" PARENT_SCOPE)
        return()
    elseif(component MATCHES "^(cu|nccl)" AND NOT TARGET tessel::cuda)
        set(needs "${needs_cuda}")
    endif()
    set(${result} "the component ${component} needs ${needs}." PARENT_SCOPE)
endfunction()
