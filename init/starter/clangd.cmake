# Writes what clangd needs into the build folder: each file's command, and the flags that .clangd adds to it.

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# clangd cannot read nvcc's --options-file.
set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF)

set(clangd_flags "-std=c++${CMAKE_CUDA_STANDARD}\n\"--cuda-path=${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}\"\n")
foreach(folder IN LISTS CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES)
    string(APPEND clangd_flags "-isystem \"${folder}\" -isystem \"${folder}/cccl\"\n")
endforeach()

# clang includes these in every CUDA file, but not every toolkit has them. The real ones are found first.
set(clangd_headers "${CMAKE_BINARY_DIR}/clangd-headers")
file(WRITE "${clangd_headers}/curand_mtgp32_kernel.h" "")
file(WRITE "${clangd_headers}/texture_fetch_functions.h" "")
file(WRITE "${CMAKE_BINARY_DIR}/clangd.cfg" "${clangd_flags}-idirafter \"${clangd_headers}\"\n")
