find_package(CLI11 REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.cpp)
add_library(encore_cli_objects OBJECT ${cli_sources})
target_link_libraries(encore_cli_objects PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
encore_precompile(encore_cli_objects)
set_source_files_properties(syntax.cpp PROPERTIES COMPILE_DEFINITIONS ENCORE_VERSION="${PROJECT_VERSION}")

add_executable(encore_program $<TARGET_OBJECTS:encore_cli_objects>)
target_link_libraries(encore_program PRIVATE encore::io encore::mpi)
set_target_properties(encore_program PROPERTIES OUTPUT_NAME encore
                                                RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
encore_uses_regex(output.cpp)
