# For `./dev opinfo`.
add_library(encore_opinfo_bridge MODULE EXCLUDE_FROM_ALL bridge.cpp)
target_link_libraries(encore_opinfo_bridge PRIVATE encore nlohmann_json::nlohmann_json)
target_compile_options(encore_opinfo_bridge PRIVATE -O0)
set_target_properties(encore_opinfo_bridge PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
