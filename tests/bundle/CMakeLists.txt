# What pack.py needs built, as the target encore_bundle_parts.

add_custom_target(encore_bundle_parts)
add_dependencies(encore_bundle_parts encore_program encore-tests encore-tests-cuda encore-kernel-times)

list(TRANSFORM ENCORE_CUDA_INCLUDES APPEND /.. OUTPUT_VARIABLE toolkits)
find_path(ENCORE_CUPTI_INCLUDE cupti.h HINTS ${toolkits} PATH_SUFFIXES include extras/CUPTI/include)
find_library(ENCORE_CUPTI cupti HINTS ${toolkits} PATH_SUFFIXES lib64 lib extras/CUPTI/lib64)
if(ENCORE_CUPTI_INCLUDE AND ENCORE_CUPTI)
  add_library(encore_kernel_trace MODULE kernel_trace.cpp)
  target_include_directories(encore_kernel_trace SYSTEM PRIVATE ${ENCORE_CUPTI_INCLUDE}
                                                                ${ENCORE_CUDA_INCLUDES})
  target_link_libraries(encore_kernel_trace PRIVATE ${ENCORE_CUPTI})
  set_target_properties(encore_kernel_trace PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(encore_bundle_parts encore_kernel_trace)
endif()

encore_test(bundle-scripts COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/scripts_test.py)
