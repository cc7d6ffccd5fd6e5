if(BANDSAW_SANITIZE MATCHES "fuzzer-no-link")
  add_subdirectory(fuzz)
  return()
endif()

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Sanitizers cannot see into the slab allocator of GLib before 2.76.
if(BANDSAW_SANITIZE)
  set(allocator_setting G_SLICE=always-malloc)
endif()

# Each C file in engine/ is a cmocka program.
file(GLOB programs CONFIGURE_DEPENDS engine/*.c)
foreach(source IN LISTS programs)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE bandsaw PkgConfig::CMOCKA PkgConfig::GLIB PkgConfig::JANSSON
                        Threads::Threads m)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${allocator_setting}")
endforeach()

# Fixtures, such as plugins, and tests that need their own link options have a directory each.
file(GLOB list_files CONFIGURE_DEPENDS */CMakeLists.txt */*/CMakeLists.txt)
if(BANDSAW_SANITIZE)
  list(FILTER list_files EXCLUDE REGEX "/radios/simulation/") # a simulated week takes too long
endif()
if(BANDSAW_SANITIZE MATCHES "thread")
  list(FILTER list_files EXCLUDE REGEX "/radios/vita49_order/") # it has one thread
endif()
foreach(list_file IN LISTS list_files)
  get_filename_component(directory ${list_file} DIRECTORY)
  add_subdirectory(${directory})
endforeach()

set(environment BANDSAW_BUILD=${PROJECT_BINARY_DIR} ${allocator_setting})
if(BANDSAW_SANITIZE MATCHES "address")
  # The runtime must come first in a process, and must find C++'s exceptions for SciPy's sake.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND environment BANDSAW_PRELOAD=${runtime}:libstdc++.so.6)
endif()
set(python_tests tests)
if(BANDSAW_SANITIZE MATCHES "address")
  # SoapySDR 0.8 and SoapyRemote leak with a remote radio. The rest repeats other tests' code paths.
  list(APPEND python_tests -k "not remote and not shards_join")
  foreach(file radios/test_radio_docs radios/test_usb_mocks system/test_manual
               dsp/test_qualification dsp/test_channelizer_comparison dsp/test_corrections)
    list(APPEND python_tests --ignore tests/${file}.py)
  endforeach()
elseif(BANDSAW_SANITIZE MATCHES "thread")
  # Only tests that run the command: Python cannot load a library with this sanitizer.
  set(python_tests tests/engine/test_random_graphs.py tests/engine/test_large_positions.py
                   tests/formats/test_file_faults.py tests/io/test_control.py
                   tests/io/test_monitor.py tests/io/test_zmq_sink.py
                   -k "not audio_contains") # it needs real-time speed
  list(APPEND environment TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/tsan_suppressions.txt)
endif()
add_test(NAME pytest COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run_pytest ${python_tests}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(pytest PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 1800)
