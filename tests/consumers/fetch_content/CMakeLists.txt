cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(tessel GIT_REPOSITORY "${TESSEL_URL}" GIT_TAG main)
FetchContent_MakeAvailable(tessel)

add_executable(app ../../../examples/sample.cpp)
tessel_target_backend(app)
