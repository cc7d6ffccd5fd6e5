find_library(CIVETWEB_LIBRARY civetweb)
find_path(CIVETWEB_INCLUDE_DIR civetweb.h)
if(NOT CIVETWEB_LIBRARY OR NOT CIVETWEB_INCLUDE_DIR)
  message(STATUS "No CivetWeb: building without the monitor")
  return()
endif()

# Each file in web/ becomes an entry of the route table in http_server.c.
set(type.html text/html)
set(type.css text/css)
set(type.js text/javascript)
set(type.svg image/svg+xml)
file(GLOB web_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/web web/*)
foreach(name IN LISTS web_files)
  cmake_path(GET name EXTENSION extension)
  string(REPLACE index.html "" path /${name})
  string(APPEND routes "{\"${path}\", \"${type${extension}}; charset=utf-8\", (const char[]){\n"
                       "#include \"blocks/services/monitor/web/${name}.inc\"\n}},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/blocks/services/monitor/routes.inc CONTENT "${routes}")

file(GLOB sources CONFIGURE_DEPENDS *.c)
bandsaw_module(monitor plugins ${sources})
set(BANDSAW_MODULES ${BANDSAW_MODULES} PARENT_SCOPE)
add_dependencies(monitor embedded_sources)
target_include_directories(monitor PRIVATE ${PROJECT_BINARY_DIR}/embedded ${CIVETWEB_INCLUDE_DIR})
target_link_libraries(monitor PRIVATE block_support bandsaw ${CIVETWEB_LIBRARY} PkgConfig::JANSSON
                      Threads::Threads m)
