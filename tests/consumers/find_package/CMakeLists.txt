cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tessel 1.0 REQUIRED)
find_package(tessel REQUIRED COMPONENTS cpu zlib) # again, as a dependency of ours might

add_executable(app ../../../examples/sample.cpp)
target_link_libraries(app PRIVATE tessel::tessel)
tessel_target_backend(app)
