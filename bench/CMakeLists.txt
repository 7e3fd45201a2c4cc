# cpu/bench is built from *_bench.cpp and the peers that are installed, and cuda/bench from
# cuda/*_bench.cu. Peers outside the system's folders are found through CMAKE_PREFIX_PATH.

file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cpp)
add_library(bench_harness STATIC ${harness_sources})
target_include_directories(bench_harness PUBLIC .)
target_link_libraries(bench_harness PRIVATE benchmark::benchmark tessel::cpu tessel_warnings)

file(GLOB cpu_sources CONFIGURE_DEPENDS *_bench.cpp)
tessel_add_program(bench cpu ${cpu_sources})
target_link_libraries(bench_cpu PRIVATE bench_harness)

if(cuda IN_LIST TESSEL_BACKENDS)
    file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*_bench.cu)
    tessel_add_program(bench cuda ${cuda_sources})
    target_link_libraries(bench_cuda PRIVATE bench_harness)
    if(TARGET tessel::cudnn)
        target_link_libraries(bench_cuda PRIVATE tessel::cudnn)
        target_compile_definitions(bench_cuda PRIVATE BENCH_WITH_CUDNN)
    endif()
    tessel_add_program(bench_sparse cuda WITHOUT_KERNELS sparse_bench.cpp)
    target_link_libraries(bench_sparse_cuda PRIVATE bench_harness)
    file(GLOB tile_sources CONFIGURE_DEPENDS cuda/*_tiles.cu)
    tessel_add_program(bench_tiles cuda ${tile_sources})
    target_link_libraries(bench_tiles_cuda PRIVATE bench_harness)
endif()

foreach(backend IN LISTS TESSEL_BACKENDS)
    tessel_add_program(bench_soak ${backend} WITHOUT_KERNELS soak/main.cpp)
    tessel_add_program(bench_arrays ${backend} WITHOUT_KERNELS arrays/main.cpp)
    tessel_add_program(bench_language ${backend} WITHOUT_KERNELS language/speed.cpp)
endforeach()

# The planner's estimates, beside what the library's language models do.
tessel_add_program(bench_plan cpu plan/main.cpp)
if(TESSEL_BUILD_TESTS)
    tessel_add_test(plan/decoding-peak BACKEND cpu ENVIRONMENT TESSEL_NUM_THREADS=2
        COMMAND bench_plan_cpu --only memory --small)
endif()

set(TESSEL_BENCH_MARCH native CACHE STRING "The -march of the peers that are compiled here")

# Builds peers/<name>/*.cpp if all the targets exist. A peer gets the flags that suit it best,
# while tessel's own benchmarks get plain -O2.
function(add_peer name)
    foreach(target IN LISTS ARGN)
        if(NOT TARGET ${target})
            message(NOTICE "tessel: benchmarks without ${name}: ${target} was not found")
            return()
        endif()
    endforeach()
    file(GLOB sources CONFIGURE_DEPENDS peers/${name}/*.cpp)
    if(sources)
        add_library(peer_${name} OBJECT ${sources})
        target_compile_options(peer_${name} PRIVATE -O3 -march=${TESSEL_BENCH_MARCH})
        target_compile_definitions(peer_${name} PRIVATE NDEBUG)
        target_link_libraries(peer_${name} PRIVATE bench_harness tessel_warnings ${ARGN})
        target_link_libraries(bench_cpu PRIVATE peer_${name})
    endif()
endfunction()

# The peers' own CMake packages differ between distributions, and some set global flags.
function(find_peer name header library)
    find_path(include_dir ${header} PATH_SUFFIXES ${ARGN} NO_CACHE)
    find_library(library_path ${library} NO_CACHE)
    if(include_dir AND library_path)
        add_library(peer::${name} INTERFACE IMPORTED)
        target_include_directories(peer::${name} INTERFACE "${include_dir}")
        target_link_libraries(peer::${name} INTERFACE "${library_path}")
        # conda's builds need the newer libstdc++ beside them, which the linker does not look at.
        target_link_options(peer::${name} INTERFACE
            $<$<PLATFORM_ID:Linux>:LINKER:--allow-shlib-undefined>)
    endif()
endfunction()

# The flag and not OpenMP::OpenMP_CXX, which names the compiler's runtime: if the peers bring their
# own, all must share that one.
find_package(OpenMP QUIET COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
    add_library(peer::openmp INTERFACE IMPORTED)
    target_compile_options(peer::openmp INTERFACE "SHELL:${OpenMP_CXX_FLAGS}")
    target_link_options(peer::openmp INTERFACE "SHELL:${OpenMP_CXX_FLAGS}")
endif()
find_package(Eigen3 QUIET NO_MODULE)
find_peer(onednn oneapi/dnnl/dnnl_graph.hpp dnnl) # a header that version 2 lacks
find_peer(openblas openblas_config.h openblas openblas openblas-pthread)
find_peer(mkl mkl.h mkl_rt mkl)
foreach(library fftw3 fftw3f fftw3_omp fftw3f_omp)
    find_peer(${library} fftw3.h ${library})
endforeach()
find_peer(ggml_base ggml.h ggml-base)
find_peer(ggml_cpu ggml-cpu.h ggml-cpu)

add_peer(openmp peer::openmp tessel::cpu) # for the 16-bit element types
add_peer(eigen Eigen3::Eigen peer::openmp)
add_peer(onednn peer::onednn peer::openmp)
add_peer(openblas peer::openblas)
add_peer(fftw peer::fftw3_omp peer::fftw3f_omp peer::fftw3 peer::fftw3f peer::openmp)
# MKL also defines the functions of OpenBLAS and FFTW, and the library that is linked first wins.
add_peer(mkl peer::mkl peer::openmp)
add_peer(ggml peer::ggml_cpu peer::ggml_base)
if(TARGET peer_mkl) # so that the libraries that it loads see peers/mkl's answers
    target_link_options(bench_cpu PRIVATE "LINKER:--export-dynamic-symbol=mkl_serv_*")
endif()

function(add_loop_peer isa)
    add_library(peer_loops_${isa} OBJECT peers/loops/elementwise.cpp)
    target_compile_options(peer_loops_${isa} PRIVATE -O3 ${ARGN})
    target_compile_definitions(peer_loops_${isa} PRIVATE LOOP_ISA=${isa})
    target_link_libraries(peer_loops_${isa} PRIVATE
        bench_harness tessel_warnings tessel::cpu peer::openmp)
    target_link_libraries(bench_cpu PRIVATE peer_loops_${isa})
endfunction()

if(TARGET peer::openmp AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    add_loop_peer(avx2 -march=haswell)
    add_loop_peer(avx512 -march=skylake-avx512 -mprefer-vector-width=512)
endif()

# Thrust's OpenMP back end needs only its headers, which come with the CUDA toolkit.
find_path(thrust_dir thrust/sort.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS /usr/local/cuda/include
    PATH_SUFFIXES cccl NO_CACHE)
if(TARGET peer_openmp AND thrust_dir)
    target_include_directories(peer_openmp SYSTEM PRIVATE "${thrust_dir}")
    target_compile_definitions(peer_openmp PRIVATE
        BENCH_WITH_THRUST THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_OMP)
else()
    message(NOTICE "tessel: benchmarks without Thrust: it or OpenMP was not found")
endif()

if(TARGET peer_eigen AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 warns, wrongly, about its own AVX-512 intrinsics once Eigen has inlined them.
    target_compile_options(peer_eigen PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
endif()

if(TESSEL_BUILD_TESTS)
    foreach(backend IN LISTS TESSEL_BACKENDS)
        tessel_add_test(bench BACKEND ${backend} COMMAND bench_${backend} --small)
    endforeach()
endif()
