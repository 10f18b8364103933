cmake_minimum_required(VERSION 4.4)
project(myops_benchmarks LANGUAGES CXX)

find_package(myops REQUIRED)

add_executable(time_calls time_calls.cpp)
target_link_libraries(time_calls PRIVATE myops::myops)
