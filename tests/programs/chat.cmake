# Chat templates against Jinja.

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
endif()
