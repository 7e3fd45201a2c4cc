# An application that the C++ compiler builds, with its GPU kernels in one file for nvcc.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX CUDA)

find_package(tessel REQUIRED COMPONENTS cuda)

add_executable(app main.cpp layer.cu)
target_link_libraries(app PRIVATE tessel::cuda)
set_target_properties(app PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
