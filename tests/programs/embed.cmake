# The example embed, on a tiny encoder that the script writes.

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR NOT TARGET embed_cpu)
    message(STATUS "tessel: tests without embed's: it, or python3, was not found")
    return()
endif()

foreach(backend cpu cuda)
    tessel_add_test(embed BACKEND ${backend} COMMAND "${TESSEL_PYTHON}" -B
        "${CMAKE_CURRENT_LIST_DIR}/embed.py" $<TARGET_FILE:embed_${backend}>)
endforeach()
