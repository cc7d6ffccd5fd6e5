# The library does not export the functions under test, so their sources are compiled in.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/blocks/formats/vita49/*.c)
add_executable(test_vita49_order test_vita49_order.c ${sources})
set_target_properties(test_vita49_order PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(test_vita49_order PRIVATE ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_vita49_order PRIVATE PkgConfig::CMOCKA m)
add_test(NAME test_vita49_order COMMAND test_vita49_order)
