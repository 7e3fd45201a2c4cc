# The training examples, as a user runs them.

foreach(backend cpu cuda)
    tessel_add_test(finetune_lora BACKEND ${backend}
        COMMAND finetune_lora_${backend} --limit 512 --epochs 1 OUTPUT "^full +accuracy 0.[0-9]+ peak")
endforeach()

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON)
    message(STATUS "tessel: tests without train_mlp's: python3 was not found")
    return()
endif()

set(scenario COMMAND "${TESSEL_PYTHON}" "${CMAKE_CURRENT_LIST_DIR}/train_mlp.py")
set(on_cpu $<TARGET_FILE:train_mlp_cpu>)
tessel_add_test(train_mlp/learns BACKEND cpu ${scenario} learns ${on_cpu})
tessel_add_test(train_mlp/resumes BACKEND cpu ${scenario} resumes ${on_cpu})
tessel_add_test(train_mlp/follows BACKEND cuda ${scenario} follows $<TARGET_FILE:train_mlp_cuda> ${on_cpu})

set(scenario COMMAND "${TESSEL_PYTHON}" -B "${CMAKE_CURRENT_LIST_DIR}/train_steps.py")
foreach(backend cpu cuda)
    set(${backend}_examples "")
    foreach(model cnn gpt vae)
        list(APPEND ${backend}_examples $<TARGET_FILE:train_${model}_${backend}>)
    endforeach()
endforeach()
tessel_add_test(train_steps/learns BACKEND cpu ${scenario} learns ${cpu_examples})
tessel_add_test(train_steps/resumes BACKEND cpu ${scenario} resumes ${cpu_examples})
tessel_add_test(train_steps/pytorch BACKEND cpu ${scenario} pytorch ${cpu_examples} "${TESSEL_DEFAULT_DATA}")
tessel_add_test(train_steps/follows BACKEND cuda ${scenario} follows ${cuda_examples} ${cpu_examples})
