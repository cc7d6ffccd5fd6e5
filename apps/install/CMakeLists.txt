# The rules for `cmake --install` and `cpack`. All paths between components are relative, so an
# installation is relocatable.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH library_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(bandsaw_command PROPERTIES INSTALL_RPATH $ORIGIN/${library_from_command})
install(TARGETS bandsaw_command)
install(TARGETS bandsaw EXPORT bandsaw INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/bandsaw TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/bandsaw)
install(EXPORT bandsaw NAMESPACE bandsaw:: FILE bandsawConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(bandsawConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bandsawConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(bandsaw.pc.in bandsaw.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bandsaw.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Plugins add flags, so they are built first.
add_custom_command(OUTPUT bandsaw.1 DEPENDS bandsaw_command bandsaw ${BANDSAW_MODULES}
  COMMAND ${CMAKE_COMMAND} -E env --unset=BANDSAW_PLUGIN_PATH $<TARGET_FILE:bandsaw_command> --man
          > bandsaw.1)
add_custom_target(man_page ALL DEPENDS bandsaw.1)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bandsaw.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES completion.bash RENAME bandsaw
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

# The layout matches the checkout, so that the manual's relative links resolve.
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC PATTERN *.py EXCLUDE PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/flowgraphs/examples
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/flowgraphs PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The bandsaw project" CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION "The command, the library with its headers and plugins, and examples.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION hamradio)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS fonts-dejavu-core) # for the spectrogram's labels
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
include(CPack)
