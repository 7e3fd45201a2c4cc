set(TESSEL_COMPILED_FAMILIES softmax)

# It reaches tessel as it would through another project's installed library.
add_library(other::library INTERFACE IMPORTED GLOBAL)
target_link_libraries(other::library INTERFACE
    tessel::tessel $<IF:$<CONFIG:Release>,tessel::tessel,tessel::compiled>)

add_executable(app main.cpp)
target_link_libraries(app PRIVATE other::library)
