# Chat templates against Jinja, adapters against PEFT, and the example finetune_chat.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING OR TESSEL_SANITIZE OR NOT TESSEL_USE_COMPILED)
    return()
endif()

if(cpu IN_LIST TESSEL_BACKENDS)
    tessel_add_program(chat_render cpu WITHOUT_KERNELS "${CMAKE_CURRENT_LIST_DIR}/chat_render.cpp")
    target_compile_options(chat_render_cpu PRIVATE -O0)
    tessel_add_test(chat/jinja BACKEND cpu COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/chat_templates.py" 150 $<TARGET_FILE:chat_render_cpu>
        "${PROJECT_SOURCE_DIR}/tests/data/templates/tools.jinja")

    # CI has no PyTorch, so this program is built only where it can be used.
    execute_process(RESULT_VARIABLE lacks_peft COMMAND "${TESSEL_PYTHON}" -c
        "import importlib.util as u, sys; sys.exit(u.find_spec('peft') is None)")
    if(NOT lacks_peft)
        tessel_add_program(peft_calls cpu WITHOUT_KERNELS "${CMAKE_CURRENT_LIST_DIR}/peft_calls.cpp")
        target_compile_options(peft_calls_cpu PRIVATE -O0)
        tessel_add_test(adapters/peft BACKEND cpu COMMAND "${TESSEL_PYTHON}" -B
            "${CMAKE_CURRENT_LIST_DIR}/compare_peft.py" $<TARGET_FILE:peft_calls_cpu>)
    endif()
endif()

if(TARGET finetune_chat_cpu)
    tessel_add_test(finetune_chat BACKEND cpu COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/finetune_chat.py" $<TARGET_FILE:finetune_chat_cpu>)
endif()
