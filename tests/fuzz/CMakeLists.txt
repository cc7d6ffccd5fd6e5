# Every build compiles the targets. One with libFuzzer's instrumentation links them too, to the
# library's objects, since most parsers are not exported.
file(GLOB targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} fuzz_*.c)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
link_libraries(PkgConfig::GLIB)
add_library(fuzz_support OBJECT support.c)
if(NOT BANDSAW_SANITIZE MATCHES "fuzzer-no-link")
  add_library(fuzz_targets OBJECT ${targets})
  return()
endif()

# The vector loops parse nothing, and instrumenting them takes minutes.
file(GLOB loops ${PROJECT_SOURCE_DIR}/kernels/cpu/simd_avx*.c ${PROJECT_SOURCE_DIR}/kernels/cpu/simd_generic.c)
set_source_files_properties(${loops} TARGET_DIRECTORY bandsaw
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(source IN LISTS targets)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} $<TARGET_OBJECTS:bandsaw>)
  target_link_libraries(${name} PRIVATE fuzz_support $<TARGET_PROPERTY:bandsaw,LINK_LIBRARIES>)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
