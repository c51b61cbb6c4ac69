# Compiles every C++ block of the manual, runs those that are programs, and checks its prose.

encore_test(docs COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_manual.py
            ENVIRONMENT ENCORE=$<TARGET_FILE:encore_program>)

file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${pages} ${PROJECT_SOURCE_DIR}/README.md extract.py pages.py)
set(extract ${CMAKE_CURRENT_SOURCE_DIR}/extract.py)
set(here ${CMAKE_CURRENT_BINARY_DIR})
execute_process(COMMAND ${Python3_EXECUTABLE} -B ${extract} ${here}
                OUTPUT_VARIABLE programs RESULT_VARIABLE failed)
if(failed)
  encore_test(docs.blocks COMMAND Python3::Interpreter -B ${extract} ${here})  # fails, and says why
  return()
endif()

set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
add_compile_options(-O0 -Wno-shadow -Wno-unused-variable -Wno-unused-but-set-variable)

add_library(encore_docs OBJECT ${here}/fragments.cpp)
foreach(name ${programs})
  add_executable(docs_${name} ${here}/${name}.cpp)
  target_link_libraries(docs_${name} PRIVATE encore::io encore::mpi)
  add_dependencies(encore_docs docs_${name})
  encore_test(docs.${name} COMMAND docs_${name} ENVIRONMENT HF_HUB_OFFLINE=1)
endforeach()
