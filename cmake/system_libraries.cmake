# Links one of the installed archives to system libraries, each given by its path or its name.
#
# A package may be unpacked where they lie elsewhere. So its targets name stand-ins, which
# encoreConfig.cmake looks for again, and the target's properties say what the package needs:
#   ENCORE_LIBRARY_NAMES    the libraries, as -l takes them
#   ENCORE_LIBRARY_FOLDERS  where this build found them
function(encore_link_system_libraries target)
  foreach(library IN LISTS ARGN)
    set(name ${library})
    if(IS_ABSOLUTE ${library})
      cmake_path(GET library PARENT_PATH folder)
      cmake_path(GET library FILENAME name)
      string(REGEX REPLACE "^lib(.+)\\.(a|so[.0-9]*)$" "\\1" name ${name})
      set_property(TARGET ${target} APPEND PROPERTY ENCORE_LIBRARY_FOLDERS ${folder})
    endif()
    set_property(TARGET ${target} APPEND PROPERTY ENCORE_LIBRARY_NAMES ${name})
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${library}>
                                            $<INSTALL_INTERFACE:encore::lib${name}>)
  endforeach()
endfunction()
