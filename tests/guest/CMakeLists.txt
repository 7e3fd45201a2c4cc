# What an application does to a library. `./dev matrix` builds the jobs and older_cpu.cpp in more ways.

tessel_add_program(fast_math cpu HEADER_ONLY job.cpp)
target_compile_options(fast_math_cpu PRIVATE -ffast-math -fno-rtti -funsigned-char)
target_link_options(fast_math_cpu PRIVATE -ffast-math) # which flushes subnormals in the process
tessel_add_test(guest/fast-math BACKEND cpu COMMAND fast_math_cpu OUTPUT "^0 faults")

if(cuda IN_LIST TESSEL_BACKENDS)
    add_executable(no_gpu no_gpu.cpp)
    target_compile_options(no_gpu PRIVATE -O0)
    target_link_libraries(no_gpu PRIVATE tessel::cuda tessel_warnings)
endif()
tessel_add_test(guest/no-gpu BACKEND cuda NO_LAUNCHER COMMAND no_gpu
    OUTPUT "^3 on the CPU, as there is no GPU: ." ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    set(newer_processor "")
    if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64") # which switches on TESSEL_PER_ISA
        set(newer_processor -mavx2)
    endif()
    tessel_add_test(guest/macros BACKEND cpu NO_LAUNCHER
        COMMAND "${CMAKE_CXX_COMPILER}" -std=gnu++20 -fsyntax-only ${newer_processor}
            "-I${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_SOURCE_DIR}/common_macros.cpp")

    add_library(plugin MODULE plugin.cpp)
    set_target_properties(plugin PROPERTIES CXX_VISIBILITY_PRESET hidden)
    target_link_libraries(plugin PRIVATE tessel::cpu tessel_warnings)
    # The standard library's unique symbols would keep it from ever being unloaded.
    target_compile_options(plugin PRIVATE -O0 $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)

    tessel_add_program(plugin_host cpu HEADER_ONLY plugin_host.cpp)
    target_compile_options(plugin_host_cpu PRIVATE -O0)
    target_link_libraries(plugin_host_cpu PRIVATE ${CMAKE_DL_LIBS})
    add_dependencies(plugin_host_cpu plugin)
    tessel_add_test(guest/plugin BACKEND cpu COMMAND plugin_host_cpu $<TARGET_FILE:plugin>
        OUTPUT "^unloaded$")
endif()

tessel_add_program(array_job cpu WITHOUT_KERNELS array_job.cpp)
target_compile_options(array_job_cpu PRIVATE -O0)
tessel_add_test(guest/arrays BACKEND cpu COMMAND array_job_cpu "${PROJECT_SOURCE_DIR}/tests/data"
    OUTPUT "^0 faults")
