# Tests of the nvcc build, with the real runtime and libraries. Only cuda-kernels needs a GPU.

add_executable(encore-tests-cuda main.cpp cudnn_plans.cpp start.cpp ../cuda_host/kernels_test.cpp)
target_include_directories(encore-tests-cuda SYSTEM PRIVATE ${ENCORE_CUDA_INCLUDES})
target_link_libraries(encore-tests-cuda PRIVATE encore)
set_target_properties(encore-tests-cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_test(NAME cuda-libraries COMMAND encore-tests-cuda "--test-case=cuda libraries:*")
add_test(NAME cuda-kernels COMMAND encore-tests-cuda --needs-gpu "--test-case=cuda kernels:*")
set_tests_properties(cuda-kernels PROPERTIES SKIP_RETURN_CODE 77)
