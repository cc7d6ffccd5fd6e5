cmake_minimum_required(VERSION 3.22)
project(bandsaw VERSION 0.1.0 DESCRIPTION "Software-defined radio on CPUs and GPUs" LANGUAGES C)

if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "gcc ${CMAKE_C_COMPILER_VERSION} is too old; set -DCMAKE_C_COMPILER=gcc-12, "
                      "a later gcc, or clang")
endif()

option(BANDSAW_CUDA "Build the CUDA back end if the toolkit is found" ON)
option(BANDSAW_WERROR "Treat warnings as errors" OFF)
set(BANDSAW_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(GNUInstallDirs)

# The build tree is laid out like an installation, so the library finds its modules next to itself.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(BANDSAW_MODULE_DIR ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/bandsaw)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wvla
                    -Wno-missing-field-initializers -ffp-contract=fast -fno-math-errno
                    -fno-trapping-math $<$<BOOL:${BANDSAW_WERROR}>:-Werror>)
# SAW_INDEPENDENT only permits vectorising, but clang warns if a loop is not vectorised.
add_compile_options($<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
if(BANDSAW_SANITIZE)
  add_compile_options(-fsanitize=${BANDSAW_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${BANDSAW_SANITIZE})
  # GCC warns of every fence, which ThreadSanitizer does not follow.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(CAIRO REQUIRED IMPORTED_TARGET cairo-png)
pkg_check_modules(FFTW REQUIRED IMPORTED_TARGET fftw3f)
pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET glib-2.0>=2.68)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
find_library(FFTW_THREADS_LIBRARY fftw3f_threads HINTS ${FFTW_LIBRARY_DIRS} REQUIRED)
find_library(LIQUID_LIBRARY liquid REQUIRED)

# Text that is embedded for use at run time, such as CUDA sources: #include "kernels/cuda/NAME.cu.inc"
file(GLOB embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     kernels/cuda/*.cu kernels/portable/*.h include/bandsaw/sample.h include/bandsaw/packet.h
     blocks/services/monitor/web/*)
foreach(source IN LISTS embedded)
  set(output ${PROJECT_BINARY_DIR}/embedded/${source}.inc)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} flowgraphs/engine/embed.cmake
    COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/${source} -DOUTPUT=${output}
            -P ${PROJECT_SOURCE_DIR}/flowgraphs/engine/embed.cmake)
  list(APPEND embedded_outputs ${output})
endforeach()
add_custom_target(embedded_sources DEPENDS ${embedded_outputs})

# Code that built-in blocks and plugins share. It is static, since the library does not export it.
file(GLOB support_sources CONFIGURE_DEPENDS blocks/util/*.c blocks/util/live/*.c
     blocks/formats/filename_metadata.c blocks/ops/detections.c)
add_library(block_support STATIC ${support_sources})
set_target_properties(block_support PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(block_support PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include
                           PRIVATE ${ARCHIVE_INCLUDE_DIRS})
target_link_libraries(block_support PUBLIC PkgConfig::GLIB Threads::Threads m)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS flowgraphs/engine/*.c blocks/*.c kernels/*.c)
list(FILTER library_sources EXCLUDE REGEX "/(device/cuda|io/soapy|io/spectrogram|services/monitor)/[^/]*$")
list(REMOVE_ITEM library_sources ${support_sources})
add_library(bandsaw SHARED ${library_sources})
add_dependencies(bandsaw embedded_sources)
set_target_properties(bandsaw PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_compile_definitions(bandsaw PRIVATE SAW_BUILT_IN SAW_VERSION="${PROJECT_VERSION}")
target_include_directories(bandsaw PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/embedded)
target_link_libraries(bandsaw PRIVATE
  block_support
  ${FFTW_THREADS_LIBRARY}
  PkgConfig::ARCHIVE
  PkgConfig::FFTW
  PkgConfig::GLIB
  PkgConfig::JANSSON
  PkgConfig::YAML
  PkgConfig::ZLIB
  PkgConfig::ZMQ
  ${LIQUID_LIBRARY}
  Threads::Threads ${CMAKE_DL_LIBS} PUBLIC m)
target_link_options(bandsaw PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/apps/install/exports.map)

# A shared object that the library loads at run time, from `directory` below its module directory.
function(bandsaw_module name directory)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" INSTALL_RPATH_USE_LINK_PATH ON
                        LIBRARY_OUTPUT_DIRECTORY ${BANDSAW_MODULE_DIR}/${directory})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE PkgConfig::GLIB)
  install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/bandsaw/${directory})
  set(BANDSAW_MODULES ${BANDSAW_MODULES} ${name} PARENT_SCOPE)
endfunction()

if(BANDSAW_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  file(GLOB cuda_sources CONFIGURE_DEPENDS flowgraphs/engine/device/cuda/*.c)
  bandsaw_module(cuda . ${cuda_sources})
  target_link_libraries(cuda PRIVATE CUDA::cudart CUDA::nvrtc CUDA::cufft Threads::Threads)
  target_compile_definitions(cuda PRIVATE SAW_VERSION="${PROJECT_VERSION}")
else()
  message(STATUS "No CUDA toolkit (12 or later): building for the CPU only")
endif()

file(GLOB spectrogram_sources CONFIGURE_DEPENDS blocks/io/spectrogram/*.c)
bandsaw_module(spectrogram plugins ${spectrogram_sources})
target_link_libraries(spectrogram PRIVATE block_support bandsaw PkgConfig::CAIRO)

pkg_check_modules(SOAPY QUIET IMPORTED_TARGET SoapySDR>=0.8)
if(SOAPY_FOUND)
  file(GLOB soapy_sources CONFIGURE_DEPENDS blocks/io/soapy/*.c)
  bandsaw_module(soapy plugins ${soapy_sources})
  target_link_libraries(soapy PRIVATE block_support bandsaw PkgConfig::JANSSON PkgConfig::SOAPY
                        Threads::Threads)
else()
  message(STATUS "No SoapySDR (0.8 or later): building without soapy_source")
endif()

add_subdirectory(apps)
add_subdirectory(blocks/services/monitor)
add_subdirectory(apps/install)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
