# An outside project, built by packaged.sh against an unpacked archive.
cmake_minimum_required(VERSION 3.22)
project(outsider LANGUAGES CXX)
find_package(encore 0.1 QUIET COMPONENTS absent)
if(encore_FOUND)
  message(FATAL_ERROR "a component that does not exist was found")
endif()
find_package(encore 0.1 REQUIRED COMPONENTS io mpi)
find_package(nlohmann_json REQUIRED)

foreach(target encore::encore encore::io encore::mpi)
  foreach(property INTERFACE_COMPILE_DEFINITIONS INTERFACE_COMPILE_OPTIONS INTERFACE_LINK_OPTIONS)
    get_target_property(value ${target} ${property})
    if(value)
      message(FATAL_ERROR "LK2: ${target} imposes ${property} ${value}")
    endif()
  endforeach()
endforeach()

add_executable(outsider outsider.cpp)
target_link_libraries(outsider PRIVATE encore::io encore::mpi nlohmann_json::nlohmann_json)
target_link_options(outsider PRIVATE -Wl,--gc-sections)
# It changes the layout of every JSON value, so sharing one function with encore's copy would crash.
target_compile_definitions(outsider PRIVATE JSON_DIAGNOSTICS=1)

# No installed header needs one that is not installed.
get_target_property(folder encore::encore INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB_RECURSE headers ${folder}/*.h)
foreach(header ${headers})
  file(STRINGS ${header} private REGEX "#include <(.*/internal/|Eigen|nlohmann|cuda|.*intrin)")
  if(private)
    message(FATAL_ERROR "${header} has ${private}")
  endif()
endforeach()
