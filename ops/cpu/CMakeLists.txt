# The kernels are compiled once per instruction set, and `cpu()` picks a copy at run time.
#
# A linker keeps one copy of each inline function, and might keep an AVX-512 one for every machine.
# So each copy has its own namespaces, and is linked into one object in which every symbol but its
# factory is made local.

add_library(encore_cpu OBJECT device.cpp host_backend.cpp scratch.cpp)

set(baseline_flags "")
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
set(variants baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND variants avx2 avx512)
endif()
foreach(variant ${ENCORE_CPU_KERNELS})
  if(NOT variant IN_LIST variants)
    message(FATAL_ERROR "ENCORE_CPU_KERNELS has '${variant}', which is not one of: ${variants}")
  endif()
endforeach()
if(ENCORE_CPU_KERNELS)
  set(variants ${ENCORE_CPU_KERNELS})
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
# The compiler fuses a product and a sum differently in a loop and in its last, partial turn. An
# update must give an element the same bits wherever a piece, a shard or a run of rows begins.
set_source_files_properties(kernels/adamw.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set(objects "")
foreach(variant ${variants})
  set(target encore_cpu_${variant})
  set(factory encore_make_${variant}_backend)
  add_library(${target} OBJECT ${kernel_sources})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  target_compile_options(${target} PRIVATE ${${variant}_flags} -ffp-contract=fast -fno-lto
    -Wno-ignored-attributes $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique -Wno-maybe-uninitialized -Wno-uninitialized>)
  if(NOT PROJECT_IS_TOP_LEVEL)  # a parent's unoptimised build still needs usable kernels
    target_compile_options(${target} PRIVATE "$<$<OR:$<CONFIG:>,$<CONFIG:Debug>>:-O3;-g1;-DNDEBUG>")
  endif()
  target_compile_definitions(${target} PRIVATE ENCORE_CPU_FACTORY=${factory}
    cpu_kernels=cpu_${variant} Eigen=Eigen_${variant} EIGEN_FAST_MATH=0 EIGEN_DONT_PARALLELIZE
    EIGEN_MPL2_ONLY)
  string(TOUPPER ${variant} upper)
  set_property(SOURCE device.cpp APPEND PROPERTY COMPILE_DEFINITIONS ENCORE_HAS_${upper})
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${variant}.o)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_LINKER} -r -o ${object}.whole $<TARGET_OBJECTS:${target}>
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --keep-global-symbol=${factory}
            ${object}.whole ${object}
    DEPENDS ${target} $<TARGET_OBJECTS:${target}>
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND objects ${object})
endforeach()

add_custom_target(encore_cpu_kernels DEPENDS ${objects})
set(ENCORE_CPU_OBJECTS ${objects} PARENT_SCOPE)
