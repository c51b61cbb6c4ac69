find_package(doctest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# A test that exits with 77 says why it cannot run here, and is listed as skipped.
function(encore_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "LABEL" "COMMAND;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200 LABELS "${test_LABEL}"
                                          ENVIRONMENT "${test_ENVIRONMENT}")
endfunction()

function(encore_test_program name)
  add_executable(${name} ${ARGN} $<TARGET_OBJECTS:encore_test_support>)
  target_link_libraries(${name} PRIVATE encore_doctest)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

add_library(encore_doctest INTERFACE)
target_link_libraries(encore_doctest INTERFACE doctest::doctest)
target_compile_definitions(encore_doctest INTERFACE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# The time goes in the library, so optimising the tests would only slow the build.
target_compile_options(encore_doctest INTERFACE -O0)
# They write tensor({0.1}), without the f.
target_compile_options(encore_doctest INTERFACE $<$<CXX_COMPILER_ID:Clang>:-Wno-implicit-float-conversion>)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(encore_test_support OBJECT ${support})
target_link_libraries(encore_test_support PRIVATE encore_doctest)
set_source_files_properties(support/support.cpp PROPERTIES
  COMPILE_DEFINITIONS ENCORE_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

file(GLOB suites CONFIGURE_DEPENDS core/*.cpp autograd/*.cpp ops/*.cpp nn/*.cpp threads/*.cpp)
add_library(encore_suites OBJECT ${suites})
target_link_libraries(encore_suites PRIVATE encore_doctest Eigen3::Eigen)
target_precompile_headers(encore_suites PRIVATE ${ENCORE_COMMON_HEADERS} <doctest/doctest.h>)
encore_test_program(encore-tests $<TARGET_OBJECTS:encore_suites>)
target_link_libraries(encore-tests PRIVATE encore)

# `deep` is the same on every device, and `large` needs 9 GB.
set(usual --test-suite-exclude=deep,large)
encore_test(cpu COMMAND encore-tests ${usual})
encore_test(cpu.baseline COMMAND encore-tests ${usual} ENVIRONMENT ENCORE_CPU=baseline)
encore_test(cpu.bf16-pairs COMMAND encore-tests --source-file=*bf16_product*,*attention_test*,*reference_test*
            ENVIRONMENT ENCORE_CPU_BF16=emulate)
file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512vl LIMIT_COUNT 1)
if(has_avx512)  # else it is what `cpu` tests
  encore_test(cpu.avx2 COMMAND encore-tests ${usual} ENVIRONMENT ENCORE_CPU=avx2)
endif()
if(ENCORE_SANITIZE)  # their sweeps take minutes there, and the usual tests run the same code
  set(sweeps --source-file-exclude=*zoo_test*,*bound_test*)
endif()
encore_test(cpu.deep COMMAND encore-tests --test-suite=deep ${sweeps})
encore_test(cpu.large COMMAND encore-tests --test-suite=large LABEL large)
if(ENCORE_HAS_CUDA)
  encore_test(gpu COMMAND encore-tests ${usual} ENVIRONMENT ENCORE_TEST_DEVICE=cuda)
  add_subdirectory(cuda)
endif()

if(ENCORE_HAS_CUDA_HEADERS)
  add_subdirectory(cuda_stand_ins)
  add_subdirectory(cuda_host)
  file(GLOB host_suites CONFIGURE_DEPENDS cuda_host/*_test.cpp)
  encore_test_program(encore-tests-cuda-host ${host_suites} $<TARGET_OBJECTS:encore_suites>)
  target_precompile_headers(encore-tests-cuda-host PRIVATE ${ENCORE_COMMON_HEADERS} <doctest/doctest.h>)
  target_link_libraries(encore-tests-cuda-host PRIVATE encore_cuda_host encore_cuda_host_headers
                                                       nlohmann_json::nlohmann_json)
  encore_test(cuda-host COMMAND encore-tests-cuda-host ${usual} ENVIRONMENT ENCORE_TEST_DEVICE=cuda)
endif()
if(ENCORE_HAS_CUDA)
  add_subdirectory(cuda_ptx)
endif()

if(ENCORE_MPIRUN)
  # For Open MPI as root, in a container, with more replicas than cores. It leaks by design.
  set(ENCORE_MPI_ENVIRONMENT OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
      OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
      OMPI_MCA_btl_vader_single_copy_mechanism=none ASAN_OPTIONS=detect_leaks=0)
  add_subdirectory(mpi)
endif()

if(ENCORE_EXAMPLES)
  set(classifier ${CMAKE_CURRENT_BINARY_DIR}/classifier)
  file(COPY reference/text/tokenizers/v3/spm.model reference/text/models/classifier/
       DESTINATION ${classifier})
  set(fine_tune_deberta_arguments ${classifier} ${classifier}-tuned)
  encore_test(example.first-run COMMAND encore_first_run)
  file(GLOB examples CONFIGURE_DEPENDS ../examples/*.cpp)
  foreach(example ${examples})
    get_filename_component(name ${example} NAME_WE)
    if(TARGET ${name})
      encore_test(example.${name} COMMAND ${name} ${${name}_arguments})
    endif()
  endforeach()
endif()

if(NOT ENCORE_SANITIZE)
  add_subdirectory(bench)
  add_subdirectory(opinfo)
endif()
if(NOT ENCORE_IO)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
file(GLOB io_suites CONFIGURE_DEPENDS io/*.cpp)
add_library(encore_io_suites OBJECT ${io_suites})
target_link_libraries(encore_io_suites PUBLIC encore_doctest ${ENCORE_IO_LIBRARIES}
                                              nlohmann_json::nlohmann_json PkgConfig::httplib)
target_precompile_headers(encore_io_suites PRIVATE ${ENCORE_COMMON_HEADERS} <doctest/doctest.h>)
encore_test_program(encore-tests-io)
target_link_libraries(encore-tests-io PRIVATE encore_io_suites encore::io)
encore_test(io COMMAND encore-tests-io)
add_subdirectory(fuzz)
add_subdirectory(docs)
if(ENCORE_HAS_CUDA)
  add_subdirectory(bundle)
endif()

set(scripts ${CMAKE_CURRENT_SOURCE_DIR}/cli)
set(program ENCORE=$<TARGET_FILE:encore_program>)
set(all_scripts -B -m unittest discover --start-directory ${scripts} --pattern *_test.py)
if(ENCORE_MPIRUN)
  set(with_mpi MPIRUN=${ENCORE_MPIRUN} ${ENCORE_MPI_ENVIRONMENT})
endif()
encore_test(program COMMAND Python3::Interpreter ${all_scripts} ENVIRONMENT ${program} ${with_mpi})
if(ENCORE_HAS_CUDA_HEADERS)
  add_executable(encore-cuda-host $<TARGET_OBJECTS:encore_cli_objects>
                                  $<TARGET_OBJECTS:encore_io_objects>
                                  $<TARGET_OBJECTS:encore_mpi_objects>)
  target_link_libraries(encore-cuda-host PRIVATE encore_cuda_host ${ENCORE_IO_LIBRARIES}
                                                 ${ENCORE_MPI_LIBRARIES})
  set_target_properties(encore-cuda-host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  encore_test(program.cuda-host COMMAND Python3::Interpreter ${all_scripts}
              ENVIRONMENT ENCORE=$<TARGET_FILE:encore-cuda-host> ENCORE_TEST_DEVICE=cuda ${with_mpi})
  encore_test(program.older-gpu COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/cuda_host/older_gpu_test.py
              ENVIRONMENT ENCORE=$<TARGET_FILE:encore-cuda-host> PYTHONPATH=${scripts})
  encore_test_program(encore-tests-io-cuda-host $<TARGET_OBJECTS:encore_io_objects>)
  target_link_libraries(encore-tests-io-cuda-host PRIVATE encore_io_suites encore_cuda_host)
  encore_test(io.cuda-host COMMAND encore-tests-io-cuda-host --source-file=*nemo*,*parakeet*,*conformer*
              ENVIRONMENT ENCORE_TEST_DEVICE=cuda)
endif()

if(NOT ENCORE_SANITIZE)
  encore_test(published-model COMMAND Python3::Interpreter ${scripts}/published_test.py
              ENVIRONMENT ${program})
  encore_test(LK1.LK2.packaged COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/link/packaged.sh
              ${PROJECT_BINARY_DIR} ${ENCORE_HAS_CUDA} ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
  encore_test(released COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/released/released_test.py
              ENVIRONMENT BUILD=${PROJECT_BINARY_DIR} CXX=${CMAKE_CXX_COMPILER} PYTHONPATH=${scripts})
  find_program(ENCORE_QEMU qemu-x86_64)
  if(ENCORE_QEMU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    encore_test(cpu.without-avx COMMAND ${ENCORE_QEMU} -cpu Nehalem $<TARGET_FILE:encore_program>
                selftest --device cpu)
  endif()
  if(ENCORE_MPIRUN)  # some of the cases need replicas
    get_directory_property(names TESTS)
    encore_test(failure-cases COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/failure_cases.py
                --names ${names} --programs $<TARGET_FILE:encore-tests> $<TARGET_FILE:encore-tests-io>
                                            $<TARGET_FILE:encore-tests-mpi>)
  endif()
endif()
