# The example inspect, and files and tensors exchanged with NumPy, safetensors and PyTorch.

tessel_add_program(file_tool cpu "${CMAKE_CURRENT_LIST_DIR}/file_tool.cpp")
target_link_libraries(file_tool_cpu PRIVATE example_support)

find_program(TESSEL_PYTHON python3)
if(NOT TESSEL_PYTHON OR CMAKE_CROSSCOMPILING)
    message(STATUS "tessel: tests without inspect's and PyTorch's: they need a native python3")
    return()
endif()

set(scenarios inspects survives_a_full_disk meets_numpy meets_safetensors meets_pytorch)
if(NOT TESSEL_SANITIZE) # a sanitizer takes memory of its own, and Python does not load its runtime
    list(APPEND scenarios holds_one_copy)
    add_library(dlpack_bridge MODULE "${CMAKE_CURRENT_LIST_DIR}/dlpack_bridge.cpp")
    target_include_directories(dlpack_bridge PRIVATE .)
    target_link_libraries(dlpack_bridge PRIVATE tessel::cpu tessel_warnings)
    tessel_add_test(dlpack/pytorch BACKEND cpu COMMAND "${TESSEL_PYTHON}"
        "${CMAKE_CURRENT_LIST_DIR}/dlpack.py" $<TARGET_FILE:dlpack_bridge>)
endif()
foreach(name IN LISTS scenarios)
    tessel_add_test(files/${name} BACKEND cpu COMMAND "${TESSEL_PYTHON}"
        "${CMAKE_CURRENT_LIST_DIR}/files.py" ${name}
        $<TARGET_FILE:inspect_cpu> $<TARGET_FILE:file_tool_cpu>)
endforeach()
