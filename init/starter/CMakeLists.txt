cmake_minimum_required(VERSION 3.20)

set(CMAKE_BUILD_TYPE Debug CACHE STRING "Debug, RelWithDebInfo or Release")
# Machine code for sm_75 and its PTX, which the driver compiles for any later GPU. Building needs no GPU, and cudap
# needs the PTX to test conditions and check memory on the GPU. Set your own number to use newer features.
if(NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "GPU architectures")
endif()

project(app LANGUAGES CXX CUDA)

set(CMAKE_CUDA_STANDARD 17)
include(clangd.cmake)

add_executable(app main.cu)
# -G gives device code its variables, and turns its optimisation off. CMake adds -g for the host.
target_compile_options(app PRIVATE
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<CONFIG:Debug>>:-G>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<CONFIG:RelWithDebInfo>>:-lineinfo>")
