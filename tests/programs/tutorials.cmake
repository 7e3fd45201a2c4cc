# The program of each tutorial, taken from its page.

# add_tutorial(<name> <expected line> [<argument>...])
function(add_tutorial name expected)
    set(page "${PROJECT_SOURCE_DIR}/docs/tutorials/${name}.md")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page}")
    file(READ "${page}" text)
    string(REGEX MATCH "```cpp\n([^`]|`[^`])*" code "${text}")
    string(REPLACE "```cpp\n" "" code "${code}")
    set(source "${CMAKE_CURRENT_BINARY_DIR}/tutorials/${name}.cpp")
    file(CONFIGURE OUTPUT "${source}" CONTENT "@code@" @ONLY)

    set(mode WITHOUT_KERNELS)
    if(code MATCHES TESSEL_HD)
        set(mode "")
    endif()
    foreach(backend IN LISTS TESSEL_BACKENDS)
        tessel_add_program(tutorial_${name} ${backend} ${mode} "${source}")
        target_compile_options(tutorial_${name}_${backend} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
        target_include_directories(tutorial_${name}_${backend} SYSTEM PRIVATE "${TESSEL_STB_INCLUDE}")
    endforeach()
    foreach(backend cpu cuda)
        tessel_add_test(tutorial/${name} BACKEND ${backend} OUTPUT "${expected}"
            COMMAND tutorial_${name}_${backend} ${ARGN})
    endforeach()
endfunction()

add_tutorial(kernel "^mean 60.2 F$")
add_tutorial(pytorch "^class [0-9]: [0-9.]+%$"
    "${CMAKE_CURRENT_SOURCE_DIR}/data/onnx/resnet.onnx" "${CMAKE_CURRENT_LIST_DIR}/rings.png")
add_tutorial(training "^accuracy 0.9[5-9], error of the distance 0.0")
add_tutorial(numerical "^50 Hz, amplitude 3.0, error of the drift 0.0[0-2]$")
