# The example plan.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR NOT TARGET plan_cpu)
    message(STATUS "tessel: tests without plan's: it, or python3, was not found")
    return()
endif()

set(scenario COMMAND "${TESSEL_PYTHON}" -B "${CMAKE_CURRENT_LIST_DIR}/plan.py")
foreach(name answers reads_sizes reads_configs refuses plots probes_cpu)
    tessel_add_test(plan/${name} BACKEND cpu ${scenario} ${name} $<TARGET_FILE:plan_cpu>)
endforeach()
tessel_add_test(plan/probes_gpu BACKEND cuda ${scenario} probes_gpu $<TARGET_FILE:plan_cuda>)
