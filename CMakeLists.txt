cmake_minimum_required(VERSION 3.22)
project(encore VERSION 0.1.0 LANGUAGES CXX)

set(ENCORE_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(ENCORE_MPI AUTO CACHE STRING "Build encore::mpi on MPI: AUTO, ON or OFF")
option(ENCORE_IO "Build encore::io and the program" ${PROJECT_IS_TOP_LEVEL})
option(ENCORE_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ENCORE_TESTS "Build the tests and benchmarks" OFF)
option(ENCORE_WERROR "Treat warnings as errors" OFF)
option(ENCORE_PRECOMPILE "Precompile the standard headers, which hides missing includes" OFF)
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
                 -fdata-sections -fno-math-errno -fno-semantic-interposition)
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

set(ENCORE_COMMON_HEADERS <algorithm> <array> <atomic> <chrono> <cmath> <filesystem> <fstream>
    <functional> <map> <memory> <mutex> <optional> <random> <ranges> <span> <string> <thread>
    <unordered_map> <vector>)
function(encore_precompile target)
  if(ENCORE_PRECOMPILE)
    target_precompile_headers(${target} PRIVATE ${ENCORE_COMMON_HEADERS} ${ARGN})
  endif()
endfunction()

# Everything but the back ends' kernels. The tests link it with the host-built CUDA device too.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS core/*.cpp autograd/*.cpp ops/*.cpp nn/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/(ops/cpu|nn/io|nn/mpi)/")
add_library(encore_engine OBJECT ${engine_sources})
target_link_libraries(encore_engine PRIVATE nlohmann_json::nlohmann_json)
encore_precompile(encore_engine)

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
install(TARGETS encore EXPORT encore)

add_subdirectory(nn/mpi)  # makes encore::mpi; sets ENCORE_MPI_LIBRARIES, and with MPI ENCORE_MPIRUN

if(ENCORE_IO)
  add_subdirectory(nn/io)  # makes encore_io_objects; sets ENCORE_IO_LIBRARIES
  add_library(encore_io STATIC $<TARGET_OBJECTS:encore_io_objects>)
  target_link_libraries(encore_io PUBLIC encore PRIVATE ${ENCORE_IO_LIBRARIES})
  set_target_properties(encore_io PROPERTIES EXPORT_NAME io)
  add_library(encore::io ALIAS encore_io)
  install(TARGETS encore_io EXPORT encore)
  add_subdirectory(cli)
else()
  set(left_out PATTERN io EXCLUDE)
endif()

install(DIRECTORY core autograd ops nn DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/encore
        FILES_MATCHING PATTERN *.h PATTERN encore.h EXCLUDE PATTERN internal EXCLUDE
                       PATTERN cpu EXCLUDE ${left_out})
install(FILES nn/encore.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/encore)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/encore)
file(CONFIGURE OUTPUT encoreConfig.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/encoreTargets.cmake)
]])
write_basic_package_version_file(encoreConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT encore NAMESPACE encore:: FILE encoreTargets.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/encoreConfig.cmake ${PROJECT_BINARY_DIR}/encoreConfigVersion.cmake
        DESTINATION ${package_folder})

if(ENCORE_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ENCORE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
