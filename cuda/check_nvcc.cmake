# Sets ENCORE_NVCC_WORKS, or nvcc_error. nvcc refuses host compilers newer than itself, and
# enable_language would make that fatal where CUDA is only optional.

if(NOT ENCORE_NVCC_WORKS)
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/probe.cu)
  file(WRITE ${probe} "#include <span>\n__global__ void probe() {}\n")
  set(host_compiler "")
  if(DEFINED ENV{CUDAHOSTCXX})
    set(host_compiler -ccbin $ENV{CUDAHOSTCXX})
  elseif(CMAKE_CUDA_HOST_COMPILER)
    set(host_compiler -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  execute_process(COMMAND ${ENCORE_NVCC} ${host_compiler} -std=c++20 -c ${probe} -o ${probe}.o
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE nvcc_error)
  if(failed)
    # It becomes part of a macro's argument, which CMake parses again.
    string(REGEX REPLACE "[\"\\$;]" "" nvcc_error "${nvcc_error}")
  else()
    set(ENCORE_NVCC_WORKS ON CACHE INTERNAL "")
  endif()
endif()
