# Makes encore_io_objects, and sets ENCORE_IO_LIBRARIES to the paths of the libraries that they need.
add_library(encore_io_objects OBJECT)
file(GLOB_RECURSE io_sources CONFIGURE_DEPENDS *.cpp)
target_sources(encore_io_objects PRIVATE ${io_sources})
target_link_libraries(encore_io_objects PRIVATE nlohmann_json::nlohmann_json Eigen3::Eigen)

set(io_libraries "")
function(encore_io_find library header package)
  find_path(ENCORE_${library}_INCLUDE ${header})
  find_library(ENCORE_${library}_LIBRARY ${library})
  if(NOT ENCORE_${library}_INCLUDE OR NOT ENCORE_${library}_LIBRARY)
    message(FATAL_ERROR "encore::io needs lib${library}: install ${package} (its name on Debian "
                        "and Ubuntu), or configure with -DENCORE_IO=OFF")
  endif()
  target_include_directories(encore_io_objects SYSTEM PRIVATE ${ENCORE_${library}_INCLUDE})
  set(io_libraries ${io_libraries} ${ENCORE_${library}_LIBRARY} PARENT_SCOPE)
endfunction()

encore_io_find(sndfile sndfile.h libsndfile1-dev)
encore_io_find(mpg123 mpg123.h libmpg123-dev)
encore_io_find(soxr soxr.h libsoxr-dev)
encore_io_find(curl curl/curl.h libcurl4-openssl-dev)
encore_io_find(crypto openssl/evp.h libssl-dev)
encore_io_find(unistring unicase.h libunistring-dev)
encore_io_find(pcre2-32 pcre2.h libpcre2-dev)
encore_io_find(archive archive.h libarchive-dev)
encore_io_find(yaml-cpp yaml-cpp/yaml.h libyaml-cpp-dev)

find_path(ENCORE_protozero_INCLUDE protozero/pbf_reader.hpp)  # it is only headers
if(NOT ENCORE_protozero_INCLUDE)
  message(FATAL_ERROR "encore::io needs protozero: install libprotozero-dev (its name on Debian "
                      "and Ubuntu), or configure with -DENCORE_IO=OFF")
endif()
target_include_directories(encore_io_objects SYSTEM PRIVATE ${ENCORE_protozero_INCLUDE})

encore_precompile(encore_io_objects <nlohmann/json.hpp>)
set(ENCORE_IO_LIBRARIES ${io_libraries} PARENT_SCOPE)
encore_uses_regex(hub/internal/hub_client.cpp)
