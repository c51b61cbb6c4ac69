# The PTX test device: nvcc's objects of cuda/, with an interpreter and the stand-ins of
# ../cuda_stand_ins in place of CUDA's libraries. See docs/maintainers/ptx-device.md.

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

encore_test_program(encore-tests-cuda-ptx coverage_test.cpp interpreter_test.cpp opcodes_test.cpp
                    ../cuda_host/attention_test.cpp ../cuda_host/instructions_test.cpp
                    ../cuda_host/joined_kernels_test.cpp ../cuda_host/kernels_test.cpp
                    $<TARGET_OBJECTS:encore_suites>
                    $<TARGET_OBJECTS:encore_cuda_probes>)
target_link_libraries(encore-tests-cuda-ptx PRIVATE encore_cuda_ptx encore_cuda_host_headers)
# The order puts the check that every kernel has run after the cases that run them.
encore_test(cuda-ptx COMMAND encore-tests-cuda-ptx --order-by=suite
            "--source-file=*tests/cuda_*,*tests/ops/*,*tests/nn/reference_test.cpp"
            --test-suite-exclude=deep,large ENVIRONMENT ENCORE_TEST_DEVICE=cuda)

list(TRANSFORM ENCORE_CUDA_INCLUDES PREPEND -I OUTPUT_VARIABLE includes)
encore_test(cuda-ptx.planted-faults COMMAND Python3::Interpreter
            ${CMAKE_CURRENT_SOURCE_DIR}/planted_faults.py $<TARGET_FILE:encore-tests-cuda-ptx>
            ${ENCORE_NVCC} -I${ENCORE_INCLUDE} ${includes})

if(ENCORE_EXAMPLES)
  add_executable(own-kernel-cuda-ptx ../../examples/own_kernel.cpp $<TARGET_OBJECTS:own_kernel_cuda>)
  target_link_libraries(own-kernel-cuda-ptx PRIVATE encore_cuda_ptx Eigen3::Eigen)
  target_compile_definitions(own-kernel-cuda-ptx PRIVATE WITH_CUDA_KERNEL)
  encore_test(cuda-ptx.own-kernel COMMAND own-kernel-cuda-ptx)
  set_tests_properties(cuda-ptx.own-kernel PROPERTIES FAIL_REGULAR_EXPRESSION "on cpu")
endif()

if(ENCORE_IO)
  add_executable(encore-cuda-ptx $<TARGET_OBJECTS:encore_cli_objects>
                 $<TARGET_OBJECTS:encore_io_objects> $<TARGET_OBJECTS:encore_mpi_objects>)
  target_link_libraries(encore-cuda-ptx PRIVATE encore_cuda_ptx ${ENCORE_IO_LIBRARIES}
                                                ${ENCORE_MPI_LIBRARIES})
  set_target_properties(encore-cuda-ptx PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  encore_test(cuda-ptx.selftest COMMAND encore-cuda-ptx selftest --device cuda)
endif()
