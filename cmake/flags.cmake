# How the project's own code is compiled. None of it reaches users' code.

set(flags "")
set(ENCORE_SYSTEM "")
if(PROJECT_IS_TOP_LEVEL OR ENCORE_WERROR)
  list(APPEND flags -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion)
else()
  # A parent project's warnings are for its own code.
  list(APPEND flags -w)
  set(ENCORE_SYSTEM SYSTEM)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  # The parent's options may be ones that nvcc does not know.
  get_directory_property(inherited COMPILE_OPTIONS)
  set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:${inherited}>")
  set(CMAKE_UNITY_BUILD OFF)         # private names repeat from file to file
  list(APPEND flags -fno-fast-math)  # masks and loss scaling need infinities and NaN
endif()

list(APPEND flags -ffunction-sections -fdata-sections -fno-math-errno -fno-semantic-interposition)
if(ENCORE_WERROR)
  list(APPEND flags -Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # g++ 12 reports impossible overlaps inside std::string (its bug 105651).
  list(APPEND flags -Wno-restrict)
endif()
list(APPEND flags -Wno-missing-field-initializers)
if(ENCORE_SANITIZE)
  list(APPEND flags -fsanitize=${ENCORE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ENCORE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

set(ENCORE_COMMON_HEADERS <algorithm> <array> <atomic> <chrono> <cmath> <filesystem> <fstream>
    <functional> <map> <memory> <mutex> <optional> <random> <ranges> <span> <string> <thread>
    <unordered_map> <vector>)
function(encore_precompile target)
  if(ENCORE_PRECOMPILE)
    target_precompile_headers(${target} PRIVATE ${ENCORE_COMMON_HEADERS} ${ARGN})
  endif()
endfunction()

# Under the sanitizers, g++ 12 reports uninitialised values inside <regex>.
function(encore_uses_regex source)
  if(ENCORE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -Wno-maybe-uninitialized)
  endif()
endfunction()
