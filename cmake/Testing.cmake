# Registers programs with CTest.

# tessel_add_test(<name> BACKEND <cpu|cuda> COMMAND <target or program> [<argument>...]
#                 [OUTPUT <regex>] [STATUS <n>] [ENVIRONMENT <name=value>...] [LABELS <label>...]
#                 [SIMULATOR_ONLY] [NO_LAUNCHER] [LAUNCH_LAST])
#
# Adds the test <backend>/<name>. It passes if the command exits with STATUS (0) and a line of its
# output matches OUTPUT. A CUDA test runs behind TESSEL_GPU_LAUNCHER, and is skipped where there is
# no nvcc or no GPU; with NO_LAUNCHER it runs bare, GPU or not. With LAUNCH_LAST, the launcher goes
# before the last argument, for a script that starts the program but cannot run behind a simulator.
function(tessel_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg
        "SIMULATOR_ONLY;NO_LAUNCHER;LAUNCH_LAST" "BACKEND;OUTPUT;STATUS"
        "COMMAND;ENVIRONMENT;LABELS")
    if(arg_UNPARSED_ARGUMENTS OR NOT arg_BACKEND OR NOT DEFINED arg_COMMAND)
        message(FATAL_ERROR "tessel_add_test(${name}): expected BACKEND and COMMAND")
    endif()
    set(scripts "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/testing")
    set(test ${arg_BACKEND}/${name})

    list(POP_FRONT arg_COMMAND program)
    if(TARGET "${program}")
        set(program $<TARGET_FILE:${program}>)
    endif()

    string(REGEX MATCHALL "TARGET_FILE:[^>]+" needed "${program};${arg_COMMAND}")
    list(TRANSFORM needed REPLACE ".*:" "")
    if(needed AND arg_BACKEND IN_LIST TESSEL_BACKENDS)
        add_dependencies(${arg_BACKEND}_tests ${needed})
    endif()

    set(launcher ${CMAKE_CROSSCOMPILING_EMULATOR})
    if(arg_NO_LAUNCHER)
        set(launcher "${scripts}/launch" --bare)
    elseif(arg_BACKEND STREQUAL "cuda")
        set(launcher "${scripts}/launch" --probe $<TARGET_FILE:gpu_probe>)
        if(arg_SIMULATOR_ONLY)
            list(APPEND launcher --simulator-only)
            list(APPEND arg_LABELS simulator)
        endif()
        if(arg_LAUNCH_LAST)
            list(APPEND launcher --last)
        endif()
    endif()

    if(NOT arg_BACKEND IN_LIST TESSEL_BACKENDS)
        add_test(NAME ${test} COMMAND sh -c "echo 'skipped: built without CUDA' && exit 77")
    elseif(DEFINED arg_OUTPUT OR DEFINED arg_STATUS)
        if(NOT DEFINED arg_STATUS)
            set(arg_STATUS 0)
        endif()
        add_test(NAME ${test} COMMAND "${scripts}/expect" ${arg_STATUS} "${arg_OUTPUT}"
            ${launcher} "${program}" ${arg_COMMAND})
    else()
        add_test(NAME ${test} COMMAND ${launcher} "${program}" ${arg_COMMAND})
    endif()

    list(APPEND arg_LABELS ${arg_BACKEND})
    set_tests_properties(${test} PROPERTIES
        SKIP_RETURN_CODE 77 ENVIRONMENT "${arg_ENVIRONMENT}" LABELS "${arg_LABELS}")
endfunction()
