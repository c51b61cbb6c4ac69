# The host-built test device: the sources of cuda/, compiled as C++ against the stand-ins in
# ../cuda_stand_ins. See docs/maintainers/host-device.md.

find_package(Boost CONFIG REQUIRED COMPONENTS context)

cmake_path(SET cuda NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../cuda)
file(GLOB kernels CONFIGURE_DEPENDS ${cuda}/kernels/*.cu ../cuda/*.cu)
file(GLOB sources CONFIGURE_DEPENDS ${cuda}/*.cpp ${cuda}/libraries/*.cpp *.cpp)
list(FILTER sources EXCLUDE REGEX "(/absent|/shared_library|/libraries/nvtx|_test)\\.cpp$")
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-include;${ENCORE_INCLUDE}/encore/tests/cuda_host/platform.h")

# Checking the scheduler's own accesses would take a third of the time, and says nothing of kernels.
set_source_files_properties(scheduler.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-O2;-fno-sanitize=address,undefined;-U_GLIBCXX_ASSERTIONS")

add_library(encore_cuda_host_objects OBJECT ${kernels} ${sources})
target_link_libraries(encore_cuda_host_objects PRIVATE encore_cuda_host_headers Boost::context)
encore_precompile(encore_cuda_host_objects)

encore_add_library(encore_cuda_host encore_cuda_host_objects Boost::context)
target_sources(encore_cuda_host PRIVATE $<TARGET_OBJECTS:encore_cuda_stand_ins>)
