cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tessel REQUIRED COMPONENTS mpi)
add_executable(app app.cpp)
target_link_libraries(app PRIVATE tessel::tessel tessel::mpi) # collectives need no nvcc

if(TESSEL_BACKEND STREQUAL "cuda")
    find_package(tessel REQUIRED COMPONENTS nccl)
    target_link_libraries(app PRIVATE tessel::nccl)
    find_package(tessel REQUIRED OPTIONAL_COMPONENTS cudnn)
    target_link_libraries(app PRIVATE $<TARGET_NAME_IF_EXISTS:tessel::cudnn>)
endif()
