cmake_minimum_required(VERSION 3.22)
project(encore VERSION 0.1.0 LANGUAGES CXX)

set(ENCORE_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(ENCORE_MPI AUTO CACHE STRING "Build encore::mpi on MPI: AUTO, ON or OFF")
set(ENCORE_CPU_KERNELS "" CACHE STRING "Build only these of baseline, avx2 and avx512; empty for all")
option(ENCORE_IO "Build encore::io and the program" ${PROJECT_IS_TOP_LEVEL})
option(ENCORE_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ENCORE_INSTALL "Give encore install rules" ${PROJECT_IS_TOP_LEVEL})
option(ENCORE_TESTS "Build the tests and benchmarks" OFF)
option(ENCORE_WERROR "Treat warnings as errors" OFF)
option(ENCORE_PRECOMPILE "Precompile the standard headers, which hides missing includes" OFF)
set(ENCORE_SANITIZE "" CACHE STRING "Sanitizers for all host code, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
if(NOT TARGET Eigen3::Eigen)  # a parent project may bring its own
  find_package(Eigen3 REQUIRED NO_MODULE)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.10 REQUIRED)
endif()

# Sources say <encore/core/tensor.h>, as users do, so the build tree has that layout too.
set(ENCORE_INCLUDE ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${ENCORE_INCLUDE}/encore)
foreach(entry core autograd ops nn cuda cli tests nn/encore.h)
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${ENCORE_INCLUDE}/encore/${name} SYMBOLIC)
endforeach()
include_directories(${ENCORE_INCLUDE})

include(cmake/flags.cmake)
include(cmake/system_libraries.cmake)

# All but the back ends' kernels, in two parts. The engine is what a model of one's own needs:
# tensors, autograd, ops, layers and optimizers. The rest is the built-in models, their files and
# the trainer. The tests link both with their own CUDA devices too.
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
     core/*.cpp autograd/*.cpp ops/*.cpp nn/*.cpp)
list(FILTER sources EXCLUDE REGEX "^(ops/cpu|nn/io|nn/mpi)/")
set(engine_sources ${sources})
list(FILTER engine_sources EXCLUDE REGEX "^nn/(.+/|study|recorder|dtype_trace)|selftest|op_cases")
list(APPEND engine_sources nn/internal/packing.cpp nn/train/optimizer.cpp nn/train/internal/update.cpp)
list(REMOVE_ITEM sources ${engine_sources})
add_library(encore_engine OBJECT ${engine_sources})
add_library(encore_models OBJECT ${sources})
target_link_libraries(encore_models PRIVATE nlohmann_json::nlohmann_json)
# g++ lets a small file grow without limit by inlining, which doubles the engine with copies of the
# code that builds messages.
target_compile_options(encore_engine PRIVATE
  $<$<CXX_COMPILER_ID:GNU>:--param=large-unit-insns=0 --param=inline-unit-growth=10>)
encore_precompile(encore_engine)
encore_precompile(encore_models)
encore_uses_regex(nn/models/internal/adapter_folder.cpp)

add_subdirectory(ops/cpu)  # sets ENCORE_CPU_OBJECTS
add_subdirectory(cuda)     # makes encore_cuda; sets ENCORE_HAS_CUDA and ENCORE_CUDA_LIBRARIES

# Makes a static library of the engine, the CPU back end and a CUDA back end's objects.
function(encore_add_library name cuda_objects)
  set_source_files_properties(${ENCORE_CPU_OBJECTS} PROPERTIES EXTERNAL_OBJECT ON GENERATED ON)
  add_library(${name} STATIC $<TARGET_OBJECTS:encore_engine> $<TARGET_OBJECTS:encore_models>
                             $<TARGET_OBJECTS:encore_cpu> ${ENCORE_CPU_OBJECTS}
                             $<TARGET_OBJECTS:${cuda_objects}>)
  add_dependencies(${name} encore_cpu_kernels)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name} ${ENCORE_SYSTEM} PUBLIC $<BUILD_INTERFACE:${ENCORE_INCLUDE}>)
  target_link_libraries(${name} PRIVATE Threads::Threads ${ARGN})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

encore_add_library(encore encore_cuda)
encore_link_system_libraries(encore ${ENCORE_CUDA_LIBRARIES})
add_library(encore::encore ALIAS encore)

add_subdirectory(nn/mpi)  # makes encore::mpi; sets ENCORE_MPI_LIBRARIES, and with MPI ENCORE_MPIRUN

if(ENCORE_IO)
  add_subdirectory(nn/io)  # makes encore_io_objects; sets ENCORE_IO_LIBRARIES
  add_library(encore_io STATIC $<TARGET_OBJECTS:encore_io_objects>)
  target_link_libraries(encore_io PUBLIC encore)
  encore_link_system_libraries(encore_io ${ENCORE_IO_LIBRARIES})
  set_target_properties(encore_io PROPERTIES EXPORT_NAME io)
  add_library(encore::io ALIAS encore_io)
  add_subdirectory(cli)
endif()

if(ENCORE_INSTALL)
  include(cmake/install.cmake)
endif()
if(ENCORE_EXAMPLES)
  add_subdirectory(examples)
  # The toy encoder on the engine alone, which `./dev run` can show before the rest is compiled.
  add_executable(encore_first_run examples/toy_encoder.cpp ${ENCORE_CPU_OBJECTS})
  add_dependencies(encore_first_run encore_cpu_kernels)
  target_link_libraries(encore_first_run PRIVATE encore_engine encore_cpu encore_cuda Threads::Threads
                                                 ${ENCORE_CUDA_LIBRARIES})
endif()
if(ENCORE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
