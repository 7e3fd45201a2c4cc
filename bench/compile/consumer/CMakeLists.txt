# An application that links the compiled library, to be built with each build type.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

add_subdirectory(../../.. tessel)
set(TESSEL_COMPILED_FAMILIES dense)

add_executable(dense_rate dense_rate.cpp)
target_link_libraries(dense_rate PRIVATE tessel::tessel tessel::compiled)
