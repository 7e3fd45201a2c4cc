# A folder of *_test.cpp files is a group: one translation unit and one program for each back end.

set(cpu_only_groups cpu io text)
set(cuda_only_groups cuda)
# These groups test no kernel, so they need little optimisation and only one instruction set.
set(groups_without_kernels io lm nn plan text)
# These also run with each extension for products of int8 and bfloat16.
# A sanitizer is slow, so it takes only the groups that test those kernels directly.
set(groups_with_products cpu quantized)
if(NOT TESSEL_SANITIZE)
    list(APPEND groups_with_products attention convolution language network ops)
endif()
# These use only the compiled library's kernels, so even for CUDA the C++ compiler builds them.
set(library_only_groups attention convolution fft images language linalg lm modules ndarray onnx plan
    sparse text threads)
# The fused networks are compiled for one more architecture than the library is, and the tests of
# plain C++ files are about what they can do without it.
set(header_only_groups cuda/network cuda/cuda)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    set(instruction_sets baseline avx2 avx512)
    set(product_instruction_sets avx512-vnni avx512-bf16 amx)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    set(instruction_sets neon)
    set(product_instruction_sets neon-dot neon-mmla)
else()
    set(instruction_sets baseline)
endif()

add_library(catch_session STATIC ../cmake/testing/catch_session.cpp)
target_link_libraries(catch_session PUBLIC Catch2::Catch2)
target_compile_options(catch_session PRIVATE -O0 -g0) # a third of the time to compile

add_library(reference_product STATIC support/product.cpp)
target_include_directories(reference_product PRIVATE .)
target_compile_options(reference_product PRIVATE -O2 -fno-sanitize=all)

foreach(backend IN LISTS TESSEL_BACKENDS)
    set(main test_main_${backend})
    add_library(${main} OBJECT support/main.cpp)
    target_include_directories(${main} PUBLIC .)
    target_compile_definitions(${main} PUBLIC
        TESSEL_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data"
        TESSEL_DEFAULT_DATA="${TESSEL_DEFAULT_DATA}")
    target_link_libraries(${main} PUBLIC catch_session reference_product
        tessel::${backend} $<TARGET_NAME_IF_EXISTS:tessel::zlib> tessel_warnings)
endforeach()

function(add_group_program group backend sources)
    set(unity "${CMAKE_CURRENT_BINARY_DIR}/unity/${group}")
    set(host_sources "")
    if(group IN_LIST cuda_only_groups) # its .cpp files show what works without nvcc
        set(host_sources ${sources})
        list(FILTER host_sources INCLUDE REGEX "\\.cpp$")
        list(FILTER sources EXCLUDE REGEX "\\.cpp$")
    endif()

    tessel_unity_source("${unity}.cpp" ${sources})
    set(mode "")
    if(${backend}/${group} IN_LIST header_only_groups)
        set(mode HEADER_ONLY)
    elseif(group IN_LIST library_only_groups)
        set(mode WITHOUT_KERNELS)
    endif()
    tessel_add_program(test_${group} ${backend} ${mode} "${unity}.cpp")
    if(backend STREQUAL "cuda")
        add_dependencies(cuda_test_groups test_${group}_cuda)
    endif()
    target_link_libraries(test_${group}_${backend} PRIVATE test_main_${backend})
    if(group IN_LIST library_only_groups AND TESSEL_USE_COMPILED)
        target_compile_options(test_${group}_${backend} PRIVATE -O0)
    elseif(group IN_LIST groups_without_kernels)
        target_compile_options(test_${group}_${backend} PRIVATE "${TESSEL_QUICK_FLAGS}")
    endif()
    if(host_sources)
        tessel_unity_source("${unity}_host.cpp" ${host_sources})
        target_sources(test_${group}_${backend} PRIVATE "${unity}_host.cpp")
    endif()
endfunction()

# Sets `tags` to those that get runs of their own and that the sources use.
function(find_tags sources)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
    set(tags "")
    foreach(source IN LISTS sources)
        file(READ "${source}" text)
        foreach(tag large product)
            if(text MATCHES "[]\"]\\[${tag}\\]")
                list(APPEND tags ${tag})
            endif()
        endforeach()
    endforeach()
    set(tags ${tags} PARENT_SCOPE)
endfunction()

function(add_cpu_runs group)
    if(group IN_LIST groups_with_products)
        list(APPEND instruction_sets ${product_instruction_sets})
    endif()
    # The arrays' kernels are the same plain loops for each instruction set, and those of modules
    # and ONNX have groups of their own.
    if(TESSEL_SANITIZE
        AND (group IN_LIST groups_without_kernels OR group MATCHES "^(modules|ndarray|onnx)$"))
        list(GET instruction_sets 0 instruction_sets)
    endif()
    foreach(isa IN LISTS instruction_sets)
        tessel_add_test(${group}/${isa} BACKEND cpu COMMAND test_${group}_cpu "~[large]~[.]"
            ENVIRONMENT TESSEL_CPU_ISA=${isa})
    endforeach()
endfunction()

function(add_cuda_runs group tags)
    tessel_add_test(${group}/default BACKEND cuda COMMAND test_${group}_cuda "~[large]~[.]")

    set(simulated BACKEND cuda SIMULATOR_ONLY COMMAND test_${group}_cuda)
    tessel_add_test(${group}/eager-reversed ${simulated} "~[large]~[.]"
        ENVIRONMENT GPUSIM_SCHEDULE=eager GPUSIM_WARP_ORDER=reverse GPUSIM_BLOCK_ORDER=reverse)
    if(product IN_LIST tags)
        list(APPEND simulated "[product]~[large]")
        tessel_add_test(${group}/no-epilogue ${simulated} ENVIRONMENT GPUSIM_LT=no-epilogue)
        tessel_add_test(${group}/no-algorithm ${simulated} ENVIRONMENT GPUSIM_LT=none)
        tessel_add_test(${group}/t4 ${simulated} ENVIRONMENT GPUSIM_DEVICE=t4)
    endif()
endfunction()

function(add_large_run group backend)
    tessel_add_test(${group}/large BACKEND ${backend} COMMAND test_${group}_${backend} "[large]"
        LABELS large)
    set_tests_properties(${backend}/${group}/large PROPERTIES RESOURCE_LOCK memory)
endfunction()

function(add_group group)
    file(GLOB sources ${group}/*_test.cpp ${group}/*_test.cu)
    find_tags("${sources}")

    foreach(backend cpu cuda)
        if((backend STREQUAL "cpu" AND group IN_LIST cuda_only_groups)
            OR (backend STREQUAL "cuda" AND group IN_LIST cpu_only_groups))
            continue()
        endif()
        if(backend IN_LIST TESSEL_BACKENDS)
            add_group_program(${group} ${backend} "${sources}")
        endif()
        if(backend STREQUAL "cpu")
            add_cpu_runs(${group})
        else()
            add_cuda_runs(${group} "${tags}")
        endif()
        if(large IN_LIST tags AND NOT TESSEL_SANITIZE)
            add_large_run(${group} ${backend})
        endif()
    endforeach()
endfunction()

file(GLOB groups CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.cpp */*_test.cu)
list(TRANSFORM groups REPLACE "/.*" "")
list(REMOVE_DUPLICATES groups)
if(NOT TARGET tessel::zlib)
    message(STATUS "tessel: without zlib, the groups io and nn are left out")
    list(REMOVE_ITEM groups io nn)
endif()
if(NOT TARGET tessel::text)
    message(STATUS "tessel: without PCRE2 and utf8proc, the groups lm and text are left out")
    list(REMOVE_ITEM groups lm text)
endif()
if(TESSEL_SANITIZE STREQUAL "thread")
    list(FILTER groups INCLUDE REGEX "^threads$")
endif()
foreach(group IN LISTS groups)
    if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${group}/group.cmake") # it has needs of its own
        include(${group}/group.cmake)
    else()
        add_group(${group})
    endif()
endforeach()

if(TARGET test_io_cpu) # the cases for Eigen and mdspan are skipped without these
    find_package(Eigen3 QUIET NO_MODULE)
    target_link_libraries(test_io_cpu PRIVATE $<TARGET_NAME_IF_EXISTS:Eigen3::Eigen>)
    find_package(CUDAToolkit 12 QUIET)
    foreach(folder IN LISTS CUDAToolkit_INCLUDE_DIRS)
        target_include_directories(test_io_cpu SYSTEM PRIVATE "${folder}" "${folder}/cccl")
    endforeach()
endif()

if(TESSEL_BUILD_EXAMPLES)
    add_subdirectory(guest)
    file(GLOB program_tests CONFIGURE_DEPENDS programs/*.cmake)
    foreach(file IN LISTS program_tests)
        include("${file}")
    endforeach()
endif()
