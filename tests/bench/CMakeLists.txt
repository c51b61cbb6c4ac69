find_package(benchmark REQUIRED)
add_executable(encore-bench kernels.cpp)
target_link_libraries(encore-bench PRIVATE encore benchmark::benchmark)
set_target_properties(encore-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
