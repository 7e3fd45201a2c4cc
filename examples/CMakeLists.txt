# An example is NAME.cpp or NAME/*.cpp, and is built for each back end.

file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp */*.cpp)
list(TRANSFORM sources REPLACE "(/.*|\\.cpp)$" "" OUTPUT_VARIABLE examples)
list(REMOVE_DUPLICATES examples)
list(REMOVE_ITEM examples common)

add_library(example_support INTERFACE)
target_include_directories(example_support INTERFACE .)
target_include_directories(example_support SYSTEM INTERFACE "${TESSEL_STB_INCLUDE}")
target_compile_definitions(example_support INTERFACE
    TESSEL_DEFAULT_DATA="${TESSEL_DEFAULT_DATA}"
    TESSEL_DEFAULT_MODEL="${PROJECT_SOURCE_DIR}/tests/data/fashion-mlp.safetensors")
target_link_libraries(example_support INTERFACE tessel::zlib)

foreach(example IN LISTS examples)
    set(own_sources ${sources})
    list(FILTER own_sources INCLUDE REGEX "^${example}(/|\\.cpp$)")
    foreach(backend IN LISTS TESSEL_BACKENDS)
        tessel_add_program(${example} ${backend} ${own_sources})
        target_link_libraries(${example}_${backend} PRIVATE example_support)
    endforeach()
endforeach()
