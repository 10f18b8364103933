# The one build description. setup.py runs it with the paths of the Python environment.
cmake_minimum_required(VERSION 4.4)
project(myops LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "myops needs GCC 16 or later, and the compiler is ${CMAKE_CXX_COMPILER_ID} "
    "${CMAKE_CXX_COMPILER_VERSION}. CXX names another.")
endif()

set(MYOPS_TORCH_DIR "" CACHE PATH "The torch package to build against")
set(MYOPS_TORCH_VERSION "" CACHE STRING "Its torch.__version__")
set(MYOPS_CUDA_ARCHITECTURES "" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES; empty for a CPU build")
set(MYOPS_CUDNN_DIR "" CACHE PATH "The cuDNN that torch loads, with include/ and lib/")
set(MYOPS_CUDNN_FRONTEND_DIR "" CACHE PATH "The folder that holds cudnn_frontend.h")

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unused-parameter>")
include_directories(csrc csrc/include)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(OpenMP REQUIRED COMPONENTS CXX)

function(myops_sources variable)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# torch's own CMake package is not used: it demands a CUDA toolkit even for a CPU build.
add_library(myops_torch INTERFACE)
target_include_directories(myops_torch SYSTEM INTERFACE
  ${MYOPS_TORCH_DIR}/include ${MYOPS_TORCH_DIR}/include/torch/csrc/api/include)
target_link_directories(myops_torch INTERFACE ${MYOPS_TORCH_DIR}/lib)
target_link_libraries(myops_torch INTERFACE torch_cpu c10)

myops_sources(host_sources csrc/plan/*.cpp csrc/kernels/host/*.cpp)
add_library(myops_host OBJECT ${host_sources})
target_link_libraries(myops_host PRIVATE OpenMP::OpenMP_CXX)

myops_sources(operator_sources csrc/ops/*.cpp)
if(NOT MYOPS_CUDA_ARCHITECTURES)
  list(FILTER operator_sources EXCLUDE REGEX "/csrc/ops/[a-z_]+/cuda[./]")
endif()
add_library(myops SHARED ${operator_sources})
# torch's vmap headers include nlohmann/json.hpp without shipping it; cudnn-frontend does.
target_include_directories(myops SYSTEM PRIVATE ${MYOPS_CUDNN_FRONTEND_DIR}/cudnn_frontend/thirdparty)
target_precompile_headers(myops PRIVATE csrc/ops/common/precompiled.h)
target_link_libraries(myops PRIVATE myops_host myops_torch OpenMP::OpenMP_CXX)
target_link_options(myops PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/exports.map)
set_target_properties(myops PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib")

if(MYOPS_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${MYOPS_CUDA_ARCHITECTURES})
  # nvcc 13.0 stops at C++20 and GCC 15, and crashes on the headers of GCC 16 if made to read them.
  set(CMAKE_CUDA_STANDARD 20)
  function(myops_check_with_nvcc accepted compiler)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${compiler} -E -x cu /dev/null
      RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(failed)
      set(${accepted} FALSE PARENT_SCOPE)
    endif()
  endfunction()
  find_program(CMAKE_CUDA_HOST_COMPILER VALIDATOR myops_check_with_nvcc
    NAMES $ENV{CUDAHOSTCXX} ${CMAKE_CXX_COMPILER} g++-15 g++-14 g++-13 g++-12)
  if(NOT CMAKE_CUDA_HOST_COMPILER)
    message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} accepts none of the GCCs that were found. Install a "
      "newer CUDA toolkit, or an older GCC beside this one and name it in CUDAHOSTCXX.")
  endif()
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  # Linked by soname, so that the process has only the copy that torch loaded.
  find_library(MYOPS_CUDNN NAMES libcudnn.so.9 HINTS ${MYOPS_CUDNN_DIR}/lib REQUIRED)
  add_library(myops_cudnn INTERFACE)
  target_include_directories(myops_cudnn SYSTEM INTERFACE ${MYOPS_CUDNN_DIR}/include)
  target_link_libraries(myops_cudnn INTERFACE ${MYOPS_CUDNN} CUDA::cudart)

  myops_sources(kernel_sources csrc/kernels/*.cu csrc/kernels/*.cpp csrc/cudnn/*.cpp)
  list(REMOVE_ITEM kernel_sources ${host_sources})
  add_library(myops_kernels OBJECT ${kernel_sources})
  target_include_directories(myops_kernels SYSTEM PRIVATE ${MYOPS_CUDNN_FRONTEND_DIR})
  target_compile_definitions(myops_kernels PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_link_libraries(myops_kernels PUBLIC myops_cudnn)

  if("90a-real" IN_LIST MYOPS_CUDA_ARCHITECTURES)
    target_compile_definitions(myops_kernels PRIVATE MYOPS_WITH_SM90A)
  endif()

  target_compile_definitions(myops PUBLIC MYOPS_WITH_CUDA)
  target_link_libraries(myops PRIVATE myops_kernels torch_cuda c10_cuda)
endif()

Python_add_library(_C MODULE WITH_SOABI csrc/python/module.cpp)
target_link_libraries(_C PRIVATE myops myops_torch torch_python)
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/lib")

file(CONFIGURE OUTPUT torch_version.txt CONTENT "${MYOPS_TORCH_VERSION}\n")
set(MYOPS_TORCH_LIBRARIES torch_cpu c10)
if(MYOPS_CUDA_ARCHITECTURES)
  list(PREPEND MYOPS_TORCH_LIBRARIES torch_cuda)
endif()
configure_file(cmake/myopsConfig.cmake.in package/myopsConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/myopsConfig.cmake DESTINATION lib/cmake/myops)
install(DIRECTORY csrc/include DESTINATION .)
install(TARGETS _C DESTINATION .)
install(TARGETS myops DESTINATION lib)
install(FILES ${PROJECT_BINARY_DIR}/torch_version.txt DESTINATION lib)
