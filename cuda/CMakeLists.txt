# Makes the object library encore_cuda: the back end if it can be built, and else absent.cpp.
#
# Sets in the parent scope:
#   ENCORE_HAS_CUDA          whether encore_cuda is the back end
#   ENCORE_CUDA_LIBRARIES    what its users link: plain libraries, so they need no CUDA language
#   ENCORE_HAS_CUDA_HEADERS  whether the sources can be built for the host, with
#   ENCORE_CUDA_INCLUDES     as system include folders

option(ENCORE_CUDA_REPORT "Print each kernel's registers and spills" OFF)

set(ENCORE_HAS_CUDA OFF PARENT_SCOPE)
set(ENCORE_HAS_CUDA_HEADERS OFF PARENT_SCOPE)
set(ENCORE_CUDA_LIBRARIES "" PARENT_SCOPE)

macro(leave_cuda_out reason)
  message(STATUS "encore: CUDA is left out: ${reason}")
  add_library(encore_cuda OBJECT absent.cpp)
  return()
endmacro()

macro(require_for_cuda variable reason)
  if(NOT ${variable})
    if(mode STREQUAL "AUTO")
      leave_cuda_out("${reason}")
    endif()
    message(FATAL_ERROR "ENCORE_CUDA is ${ENCORE_CUDA}, but ${reason}")
  endif()
endmacro()

string(TOUPPER "${ENCORE_CUDA}" mode)
if(NOT mode MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "ENCORE_CUDA must be AUTO, ON or OFF, not '${ENCORE_CUDA}'")
elseif(NOT mode)
  leave_cuda_out("ENCORE_CUDA is OFF")
endif()

# FindCUDAToolkit is not used: it needs libraries that are only loaded here, and only at run time.
find_program(ENCORE_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc
             HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
             PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
require_for_cuda(ENCORE_NVCC "nvcc was not found; put it on the PATH or set CUDAToolkit_ROOT")
execute_process(COMMAND ${ENCORE_NVCC} --version OUTPUT_VARIABLE banner ERROR_QUIET)
string(REGEX MATCH "release (1[2-9]|[2-9][0-9])\\.[0-9]+" release "${banner}")
require_for_cuda(release "${ENCORE_NVCC} is not from CUDA 12 or later, which C++20 needs")

file(REAL_PATH ${ENCORE_NVCC} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
file(GLOB toolkit_targets ${toolkit}/targets/*)
set(roots ${toolkit} ${toolkit_targets})
find_path(ENCORE_CUDART_INCLUDE cuda_runtime.h HINTS ${roots} PATH_SUFFIXES include)
find_path(ENCORE_CUBLAS_INCLUDE cublasLt.h HINTS ${roots} PATH_SUFFIXES include)
find_path(ENCORE_CUDNN_INCLUDE cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${roots}
          PATH_SUFFIXES include)
find_library(ENCORE_CUDART cudart_static HINTS ${roots} PATH_SUFFIXES lib64 lib)
require_for_cuda(ENCORE_CUDART_INCLUDE "cuda_runtime.h was not found in ${toolkit}")
require_for_cuda(ENCORE_CUDART "libcudart_static.a was not found in ${toolkit}")
require_for_cuda(ENCORE_CUBLAS_INCLUDE "cuBLAS's cublasLt.h was not found in ${toolkit}")
require_for_cuda(ENCORE_CUDNN_INCLUDE "cuDNN 9's cudnn_graph.h was not found; set CUDNN_ROOT")

set(includes ${ENCORE_CUDART_INCLUDE} ${ENCORE_CUBLAS_INCLUDE} ${ENCORE_CUDNN_INCLUDE})
list(REMOVE_DUPLICATES includes)
set(ENCORE_HAS_CUDA_HEADERS ON PARENT_SCOPE)
set(ENCORE_CUDA_INCLUDES ${includes} PARENT_SCOPE)
if(ENCORE_SANITIZE)
  leave_cuda_out("a sanitizer build runs the kernels on the host-built test device")
endif()

set(CMAKE_CUDA_COMPILER ${ENCORE_NVCC})
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  string(REPLACE "release " "" version "${release}")
  if(version VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 120-real)
  endif()
endif()
include(check_nvcc.cmake)
require_for_cuda(ENCORE_NVCC_WORKS "${ENCORE_NVCC} cannot compile C++20 here: ${nvcc_error}")
enable_language(CUDA)
# CMake learnt this flag in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
if(NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
message(STATUS "encore: CUDA ${release} in ${toolkit}, for ${CMAKE_CUDA_ARCHITECTURES}; "
               "cuBLAS headers in ${ENCORE_CUBLAS_INCLUDE}, cuDNN's in ${ENCORE_CUDNN_INCLUDE}")

file(GLOB sources CONFIGURE_DEPENDS kernels/*.cu libraries/*.cpp)
add_library(encore_cuda OBJECT backend.cpp context.cpp joiner.cpp staging.cpp ${sources})
target_include_directories(encore_cuda SYSTEM PRIVATE ${includes})
# Tools that read compile commands get these files from the host build, whose flags they know.
set_target_properties(encore_cuda PROPERTIES CUDA_STANDARD 20 EXPORT_COMPILE_COMMANDS OFF)

set(nvcc_flags -Xcompiler=-Wall,-Wextra,-ffunction-sections,-fdata-sections)
if(ENCORE_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings -Xcompiler=-Werror -Xptxas=-warn-spills,-Werror)
endif()
if(ENCORE_CUDA_REPORT)
  list(APPEND nvcc_flags -Xptxas=-v)
endif()
target_compile_options(encore_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

# Here, since only this folder has the CUDA language.
if(ENCORE_EXAMPLES)
  add_library(own_kernel_cuda OBJECT ../examples/own_kernel.cu)
  set_target_properties(own_kernel_cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
if(ENCORE_TESTS)
  add_library(encore_cuda_probes OBJECT ../tests/cuda/probes.cu)
  target_include_directories(encore_cuda_probes SYSTEM PRIVATE ${includes})
  set_target_properties(encore_cuda_probes PROPERTIES CUDA_STANDARD 20 EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(encore_cuda_probes PRIVATE ${nvcc_flags})
endif()

cmake_path(GET ENCORE_CUDART PARENT_PATH toolkit_libraries)
cmake_path(GET ENCORE_CUDNN_INCLUDE PARENT_PATH cudnn_root)
set_property(SOURCE libraries/shared_library.cpp PROPERTY COMPILE_DEFINITIONS
             ENCORE_TOOLKIT_FOLDER="${toolkit_libraries}" ENCORE_CUDNN_FOLDER="${cudnn_root}/lib")

set(ENCORE_HAS_CUDA ON PARENT_SCOPE)
set(ENCORE_CUDA_LIBRARIES ${ENCORE_CUDART} ${CMAKE_DL_LIBS} rt PARENT_SCOPE)
