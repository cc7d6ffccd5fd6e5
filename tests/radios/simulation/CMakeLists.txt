# The radio sources' common code on a simulated clock, with its calls to the engine intercepted.
add_executable(test_radio_simulation test_radio_simulation.c)
set_target_properties(test_radio_simulation PROPERTIES C_VISIBILITY_PRESET default
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(test_radio_simulation PRIVATE block_support bandsaw PkgConfig::CMOCKA)
foreach(function clock_gettime saw_is_param_set saw_post_gap saw_post_retune saw_post_time saw_increment_counter
                 saw_is_overrun saw_is_stopping)
  target_link_options(test_radio_simulation PRIVATE LINKER:--wrap=${function})
endforeach()
add_test(NAME test_radio_simulation COMMAND test_radio_simulation)
