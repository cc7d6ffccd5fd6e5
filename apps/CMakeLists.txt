file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS bench/*.c cli/*.c)
add_executable(bandsaw_command ${command_sources})
set_target_properties(bandsaw_command PROPERTIES OUTPUT_NAME bandsaw)
target_include_directories(bandsaw_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bandsaw_command PRIVATE bandsaw PkgConfig::GLIB PkgConfig::JANSSON PkgConfig::ZMQ
                      ${LIQUID_LIBRARY} m)
