# An application that knows only the C++ compiler, with one family of the compiled library.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tessel REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_subdirectory(program)
