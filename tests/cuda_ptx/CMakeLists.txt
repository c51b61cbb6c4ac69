# The PTX test device: nvcc's objects of cuda/, with an interpreter and the stand-ins of
# ../cuda_stand_ins in place of CUDA's libraries. See docs/ptx-device.md.

find_package(PkgConfig REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
add_library(encore_cuda_ptx_objects OBJECT ${sources})
target_link_libraries(encore_cuda_ptx_objects PRIVATE encore_cuda_host_headers PkgConfig::zstd)
# Each instruction rounds by itself. Vectors over a warp's lanes need the other flags.
target_compile_options(encore_cuda_ptx_objects PRIVATE -ffp-contract=off -fno-trapping-math)
file(STRINGS /proc/cpuinfo has_avx2 REGEX " fma .* avx2 " LIMIT_COUNT 1)
if(has_avx2)
  target_compile_options(encore_cuda_ptx_objects PRIVATE -mavx2 -mfma)
endif()

encore_add_library(encore_cuda_ptx encore_cuda_ptx_objects PkgConfig::zstd)
target_sources(encore_cuda_ptx PRIVATE $<TARGET_OBJECTS:encore_cuda_stand_ins>
  "$<FILTER:$<TARGET_OBJECTS:encore_cuda>,EXCLUDE,/(shared_library|nvtx)\\.cpp>")

encore_test_program(encore-tests-ptx-counts attention_counts_test.cpp)
target_link_libraries(encore-tests-ptx-counts PRIVATE encore_cuda_ptx)
encore_test(cuda-ptx.counts COMMAND encore-tests-ptx-counts)
