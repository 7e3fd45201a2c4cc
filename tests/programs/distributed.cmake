# The examples for several devices and processes, as a user runs them.

foreach(backend cpu cuda)
    set(on BACKEND ${backend} COMMAND)
    tessel_add_test(pipeline_stages ${on} pipeline_stages_${backend} --batch 30 --steps 4
        OUTPUT "at most (0|.*e-0[6-9])$")
endforeach()
tessel_add_test(pipeline_stages/many-parts BACKEND cpu
    COMMAND pipeline_stages_cpu --micro-batches 513 --steps 1 OUTPUT "^step 1 loss 2")
tessel_add_test(pipeline_stages/no-peers BACKEND cuda SIMULATOR_ONLY
    COMMAND pipeline_stages_cuda --batch 30 --steps 4 OUTPUT "at most (0|.*e-0[6-9])$"
    ENVIRONMENT GPUSIM_DEVICES=4 GPUSIM_PEER=0)

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON)
    return()
endif()
set(scenario COMMAND "${TESSEL_PYTHON}" "${CMAKE_CURRENT_LIST_DIR}/several_ranks.py")

tessel_add_test(sweep BACKEND cpu ${scenario} sweeps $<TARGET_FILE:sweep_cpu>)
tessel_add_test(sweep BACKEND cuda ${scenario} sweeps $<TARGET_FILE:sweep_cuda>)

foreach(backend cpu cuda)
    if(NOT TARGET train_distributed_${backend})
        continue()
    endif()
    set(on BACKEND ${backend})
    set(names follows survives disagrees)
    if(backend STREQUAL "cuda")
        list(APPEND on SIMULATOR_ONLY ENVIRONMENT GPUSIM_DEVICES=4)
    else()
        list(APPEND names stops)
    endif()
    foreach(name IN LISTS names)
        tessel_add_test(train_distributed/${name} ${on} ${scenario} ${name}
            $<TARGET_FILE:train_distributed_${backend}> $<TARGET_FILE:train_mlp_cpu>)
    endforeach()
endforeach()
