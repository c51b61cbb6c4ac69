# Part of encore's build, or a project by itself against an installed copy:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET encore::encore)
  project(encore_examples LANGUAGES CXX)
  find_package(encore REQUIRED)
endif()

add_custom_target(encore_examples)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE encore::encore)
  add_dependencies(encore_examples ${name})
endforeach()
