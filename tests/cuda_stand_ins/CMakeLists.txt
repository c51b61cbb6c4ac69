# What both test devices have in place of CUDA's runtime, cuBLASLt, cuDNN, NCCL and NVTX.

add_library(encore_cuda_host_headers INTERFACE)
target_include_directories(encore_cuda_host_headers SYSTEM INTERFACE ${ENCORE_CUDA_INCLUDES})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(encore_cuda_stand_ins OBJECT ${sources})
target_link_libraries(encore_cuda_stand_ins PRIVATE encore_cuda_host_headers)
encore_precompile(encore_cuda_stand_ins)
