cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tessel REQUIRED)

add_executable(app ../round_trip.cpp)
target_link_libraries(app PRIVATE tessel::tessel)
