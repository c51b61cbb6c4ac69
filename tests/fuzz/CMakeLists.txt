# The target encore_fuzz, which is not part of `all`. Only the parsers are compiled by clang, with
# coverage and sanitizers. They are linked first, so they replace their copies in the archives.
find_program(ENCORE_FUZZ_COMPILER NAMES clang++-14 clang++)
add_library(encore_fuzz_driver OBJECT EXCLUDE_FROM_ALL targets.cpp mutator.cpp)
target_link_libraries(encore_fuzz_driver PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(encore_fuzz_driver PRIVATE -O0)
if(NOT ENCORE_FUZZ_COMPILER)
  add_custom_target(encore_fuzz COMMAND echo "fuzzing needs clang: install it, and configure again"
                                COMMAND false)
  return()
endif()

set(nn ${PROJECT_SOURCE_DIR}/nn)
file(GLOB parsers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/core/shape.cpp ${nn}/internal/json.cpp ${nn}/weights/internal/pickle.cpp
     ${nn}/weights/internal/torch_*.cpp ${nn}/weights/internal/zip.cpp ${nn}/weights/safetensors.cpp
     ${nn}/weights/torch_file.cpp ${nn}/io/tables/table.cpp ${nn}/io/tables/internal/table_file.cpp
     ${nn}/io/tables/internal/records.cpp ${nn}/io/internal/text.cpp ${nn}/io/text/tokenizer.cpp
     ${nn}/io/tables/internal/list_cells.cpp ${nn}/io/tables/internal/tagged_sentences.cpp
     ${nn}/io/text/internal/sentencepiece.cpp ${nn}/io/text/internal/tokenizer/*.cpp)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
# The stack's depth and the check of vtables depend on addresses, so they would vary the coverage.
set(flags -std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers}
          -fno-sanitize-coverage=stack-depth -fno-sanitize=vptr)
set(objects "")
foreach(source ${parsers})
  string(MAKE_C_IDENTIFIER ${source} name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(
    OUTPUT ${object} DEPENDS ${PROJECT_SOURCE_DIR}/${source} DEPFILE ${object}.d
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${ENCORE_FUZZ_COMPILER} ${flags} -I${ENCORE_INCLUDE}
            -MD -MF ${object}.d -MT ${object} -c ${PROJECT_SOURCE_DIR}/${source} -o ${object}
    COMMENT "Building ${source} for fuzzing" VERBATIM)
  list(APPEND objects ${object})
endforeach()

list(TRANSFORM ENCORE_CUDA_LIBRARIES PREPEND -l REGEX "^[^/-]")  # those that are plain names
set(program ${PROJECT_BINARY_DIR}/encore-fuzz)
add_custom_command(
  OUTPUT ${program} DEPENDS ${objects} encore_fuzz_driver $<TARGET_OBJECTS:encore_fuzz_driver>
                            encore_io encore
  COMMAND ${ENCORE_FUZZ_COMPILER} ${sanitizers} -Wl,--gc-sections ${objects}
          $<TARGET_OBJECTS:encore_fuzz_driver> $<TARGET_FILE:encore_io> $<TARGET_FILE:encore>
          ${ENCORE_IO_LIBRARIES} ${ENCORE_CUDA_LIBRARIES} -o ${program}
  COMMENT "Linking encore-fuzz" COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(encore_fuzz DEPENDS ${program})
