cmake_minimum_required(VERSION 4.4)
project(myops_examples LANGUAGES CXX)

find_package(myops REQUIRED)

foreach(program call_operators run_model)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE myops::myops)
endforeach()
