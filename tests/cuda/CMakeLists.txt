# Tests of the nvcc build, with the real runtime and libraries. Only cuda-kernels needs a GPU.

add_executable(encore-tests-cuda main.cpp cudnn_plans.cpp start.cpp ../cuda_host/attention_test.cpp
               ../cuda_host/instructions_test.cpp ../cuda_host/joined_kernels_test.cpp
               ../cuda_host/kernels_test.cpp
               ../support/support.cpp $<TARGET_OBJECTS:encore_cuda_probes>)
set_source_files_properties(../support/support.cpp PROPERTIES
  COMPILE_DEFINITIONS ENCORE_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
target_include_directories(encore-tests-cuda SYSTEM PRIVATE ${ENCORE_CUDA_INCLUDES})
target_link_libraries(encore-tests-cuda PRIVATE encore encore_doctest)

add_executable(encore-kernel-times ../bundle/kernel_times.cpp)
target_link_libraries(encore-kernel-times PRIVATE encore)
target_compile_options(encore-kernel-times PRIVATE -O0)
set_target_properties(encore-tests-cuda encore-kernel-times PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINKER_LANGUAGE CXX)

encore_test(cuda-libraries COMMAND encore-tests-cuda "--test-case=cuda libraries:*")
encore_test(cuda-kernels COMMAND encore-tests-cuda --needs-gpu
            "--test-case=cuda instructions:*,cuda kernels:*")
encore_test(cuda-kernel-times COMMAND encore-kernel-times cpu)

cmake_path(GET ENCORE_NVCC PARENT_PATH toolkit_programs)
find_program(ENCORE_CUOBJDUMP cuobjdump HINTS ${toolkit_programs})
add_test(NAME cuda-machine-code COMMAND_EXPAND_LISTS
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.py ${ENCORE_CUOBJDUMP}
                 $<TARGET_OBJECTS:encore_cuda>)
set_tests_properties(cuda-machine-code PROPERTIES SKIP_RETURN_CODE 77)
