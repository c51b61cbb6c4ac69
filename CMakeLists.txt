cmake_minimum_required(VERSION 3.22)
project(encore VERSION 0.1.0 LANGUAGES CXX)

set(ENCORE_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
option(ENCORE_IO "Build encore::io and the program" ${PROJECT_IS_TOP_LEVEL})
option(ENCORE_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ENCORE_TESTS "Build the tests and benchmarks" OFF)
option(ENCORE_WERROR "Treat warnings as errors" OFF)
set(ENCORE_SANITIZE "" CACHE STRING "Sanitizers for all host code, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)

# Sources say <encore/core/tensor.h>, as users do, so the build tree has that layout too.
set(ENCORE_INCLUDE ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${ENCORE_INCLUDE}/encore)
foreach(entry core autograd ops nn cuda cli tests nn/encore.h)
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${ENCORE_INCLUDE}/encore/${name} SYMBOLIC)
endforeach()

# How the project's own code is compiled. None of it reaches users' code.
set(ENCORE_FLAGS -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -ffunction-sections
                 -fdata-sections -fno-math-errno)
if(ENCORE_WERROR)
  list(APPEND ENCORE_FLAGS -Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # g++ 12 reports impossible overlaps inside std::string (its bug 105651).
  list(APPEND ENCORE_FLAGS -Wno-restrict -Wno-missing-field-initializers)
endif()
if(ENCORE_SANITIZE)
  list(APPEND ENCORE_FLAGS -fsanitize=${ENCORE_SANITIZE} -fno-sanitize-recover=all
                           -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ENCORE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ENCORE_FLAGS}>")
include_directories(${ENCORE_INCLUDE})

# Everything but the back ends' kernels. The tests link it with the host-built CUDA device too.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS core/*.cpp autograd/*.cpp ops/*.cpp nn/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/(ops/cpu|nn/io)/")
add_library(encore_engine OBJECT ${engine_sources})
target_link_libraries(encore_engine PRIVATE nlohmann_json::nlohmann_json)

add_subdirectory(ops/cpu)  # sets ENCORE_CPU_OBJECTS
add_subdirectory(cuda)     # makes encore_cuda; sets ENCORE_HAS_CUDA and ENCORE_CUDA_LIBRARIES

# Makes a static library of the engine, the CPU back end and a CUDA back end's objects.
function(encore_add_library name cuda_objects)
  set_source_files_properties(${ENCORE_CPU_OBJECTS} PROPERTIES EXTERNAL_OBJECT ON GENERATED ON)
  add_library(${name} STATIC $<TARGET_OBJECTS:encore_engine> $<TARGET_OBJECTS:encore_cpu>
                             ${ENCORE_CPU_OBJECTS} $<TARGET_OBJECTS:${cuda_objects}>)
  add_dependencies(${name} encore_cpu_kernels)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${ENCORE_INCLUDE}>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${name} PRIVATE Threads::Threads ${ARGN})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

encore_add_library(encore encore_cuda ${ENCORE_CUDA_LIBRARIES})
add_library(encore::encore ALIAS encore)

if(ENCORE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
